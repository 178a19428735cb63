//go:build e2e

package e2e

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const deniedWarning = `
components:
  - name: backup
    identity: {user: backup}
    rules: [{apiGroups: [""], resources: [pods], verbs: [list], severity: warning}]
`

func TestProgram(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})

	t.Run("exit status", func(t *testing.T) {
		warning := writeFile(t, "config.yaml", deniedWarning)
		c.check(t, "--config.file", warning).requireExit(t, 1)
		c.check(t, "--config.file", warning, "--fail-on=failing").requireExit(t, 0)
		c.check(t, "--valid-for=30d").requireExit(t, 0)
		c.check(t, "--valid-for=2y").requireExit(t, 2)

		accepted := c.check(t, "--config.file", writeFile(t, "config.yaml", deniedWarning+"accept: [{component: backup, why: Not yet.}]"))
		accepted.requireSilent(t)
		accepted.require(t, want{component: "backup", status: report.Accepted, says: []string{"Not yet."}})
	})

	t.Run("text without a terminal is plain", func(t *testing.T) {
		done := run(t, "check", "--kubeconfig", c.Kubeconfig, "--config.file", writeFile(t, "config.yaml", deniedWarning))
		if !strings.Contains(done.stdout, "list pods") || strings.Contains(done.stdout, "\x1b") || done.stderr != "" {
			t.Errorf("got %+v", done)
		}
	})

	t.Run("a resource that the cluster lacks is a warning", func(t *testing.T) {
		misspelt := c.check(t, "--config.file", writeFile(t, "config.yaml", `
components:
  - name: admin
    identity: {user: admin, groups: ["system:masters"]}
    rules: [{apiGroups: [apps], resources: [deployments, deploymnets], verbs: [get]}]
`))
		misspelt.requireProblems(t, want{status: report.Warning, reason: report.ReasonMisspelt, says: []string{"deploymnets"}})
	})

	t.Run("required objects", func(t *testing.T) {
		c.kubectl(t, "create", "secret", "generic", "half", "--from-literal=tls.crt=x")
		c.kubectl(t, "create", "configmap", "hollow", "--from-literal=ca.crt=")
		c.kubectl(t, "create", "serviceaccount", "signer")
		c.check(t, "--host.root", c.HostRoot, "--config.file", writeFile(t, "config.yaml", `
components:
  - name: signer
    impact: Nothing is signed.
    required:
      - {secret: {namespace: default, name: half}, keys: [tls.crt, tls.key]}
      - {configMap: {namespace: default, name: hollow}, keys: [ca.crt]}
      - serviceAccount: {namespace: default, name: signer}
      - serviceAccount: {namespace: default, name: gone}
      - file: /etc/kubernetes/pki/sa.pub
      - file: /etc/kubernetes/pki/gone.pub
`)).requireProblems(t,
			want{target: "secret/default/half", reason: report.ReasonMissing, says: []string{"no key tls.key", "Nothing is signed."}},
			want{target: "configmap/default/hollow", reason: report.ReasonEmpty},
			want{target: "serviceaccount/default/gone", reason: report.ReasonMissing},
			want{target: "gone.pub", reason: report.ReasonMissing},
		)
	})

	t.Run("reload and shutdown", func(t *testing.T) {
		config := writeFile(t, "config.yaml", "")
		e := c.serve(t, "--config.file", config, "--interval=1h")
		e.awaitSilence(t)

		must(t, os.WriteFile(config, []byte(deniedWarning), 0o600))
		must(t, e.Signal(syscall.SIGHUP))
		e.await(t, 1, "kubeauth_problem", "component", "backup")

		must(t, os.WriteFile(config, []byte("componets: []"), 0o600))
		if _, err := e.request(t.Context(), http.MethodPost, "/-/reload"); err == nil || !strings.Contains(err.Error(), "config.yaml:1") {
			t.Errorf("want the file and line, got %v", err)
		}
		e.await(t, 0, "kubeauth_config_last_reload_successful")
		e.await(t, 1, "kubeauth_problem", "component", "backup")

		must(t, os.WriteFile(config, nil, 0o600))
		_, err := e.request(t.Context(), http.MethodPost, "/-/reload")
		must(t, err)
		e.awaitSilence(t)

		must(t, e.Signal(syscall.SIGTERM))
		select {
		case <-e.Done():
		case <-time.After(patience):
		}
		if e.ExitCode() != 0 {
			t.Errorf("exit status %d after SIGTERM", e.ExitCode())
		}
	})

	t.Run("status page", c.statusPageFollowsAnOutage)
}

func TestUsage(t *testing.T) {
	t.Parallel()
	good, bad := writeFile(t, "good.yaml", deniedWarning), writeFile(t, "bad.yaml", strings.Replace(deniedWarning, "pods", "Pods", 1))
	for _, test := range []struct {
		args     []string
		exitCode int
		says     string
	}{
		{[]string{"--version"}, 0, "kube-auth-exporter, version"},
		{[]string{"check", "--help"}, 0, "--valid-for"},
		{[]string{"--config.check", "--config.file", good}, 0, "is valid"},
		{[]string{"--config.check", "--config.file", bad}, 3, "bad.yaml:5"},
		{[]string{"check", "--no-such-flag"}, 3, "no-such-flag"},
		{[]string{"check", "--interval=0s"}, 3, "--interval"},
		{[]string{"check"}, 3, "no cluster to check"},
	} {
		done := run(t, test.args...)
		if done.exitCode != test.exitCode || !strings.Contains(done.stdout+done.stderr, test.says) {
			t.Errorf("%v: want exit status %d and %q, got %+v", test.args, test.exitCode, test.says, done)
		}
	}
}
