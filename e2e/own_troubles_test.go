//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestOurOwnTroubles(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	t.Run("a gateway quotes our token", c.gatewayQuotesOurToken)
	t.Run("a reload of the same config", c.reloadStartsNothing)
	t.Run("our client certificate has expired", c.ourCertificateHasExpired)
	t.Run("our login plugin fails", c.ourPluginFails)
	t.Run("our rate limit", c.ourRateLimit)
	t.Run("our CA is replaced", c.ourCAIsReplaced)
	t.Run("a mount is dead", c.mountIsDead)
	c.tryHostFaults(t)
}

func (c cluster) gatewayQuotesOurToken(t *testing.T) {
	unpinned(t) // Which checks have met the gateway by then is a race.
	p := c.behindProxy(t, c.powerfulAccount(t, "quoted"), 2*time.Second)
	e := p.serveCluster(t)
	p.proxy.Set(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Error(w, "Bad gateway. Authorization: "+r.Header.Get("Authorization"), http.StatusBadGateway)
	})
	e.awaitNoAnswers(t)
	e.await(t, 1, "kubeauth_problem", "reason", "server_error")
	eventually(t, "the page is logged", func() error {
		if !strings.Contains(e.Log(), "Bad gateway") {
			return errors.New("it is not")
		}
		return nil
	})
	checked := run(t, "check", "-v", "--kubeconfig", writeFile(t, "kubeconfig", p.redirected(t, p.account)))

	config, err := clientcmd.BuildConfigFromFlags("", p.account)
	must(t, err)
	signature := config.BearerToken[strings.LastIndex(config.BearerToken, ".")+1:]
	for place, text := range map[string]string{"check": checked.stdout + checked.stderr, "log": e.Log(), "page": e.get(t, "/status"), "JSON": e.get(t, "/status.json")} {
		if strings.Contains(text, signature[:20]) || !strings.Contains(text, "Authorization: Bearer ***") {
			t.Errorf("want the gateway's words without the token in the %s, got:\n%.2000s", place, text)
		}
	}
}

func (c cluster) reloadStartsNothing(t *testing.T) {
	config := writeFile(t, "config.yaml", "disable: [anonymous]")
	e := c.serve(t, "--interval=1h", "--config.file", config)
	discovered := func() float64 {
		return e.scrape(t).series("kubeauth_check_last_run_timestamp_seconds", "check", "discovery").sum()
	}
	reload := func() {
		_, err := e.request(t.Context(), http.MethodPost, "/-/reload")
		must(t, err)
	}
	first := discovered()
	for range 10 {
		reload()
		time.Sleep(100 * time.Millisecond)
	}
	if discovered() != first {
		t.Error("a reload of the same config started a discovery")
	}
	must(t, os.WriteFile(config, []byte("disable: []"), 0o600))
	reload()
	e.await(t, 0, "kubeauth_forbidden_permission_allowed", "component", "anonymous")
}

func (c cluster) ourCertificateHasExpired(t *testing.T) {
	expired := pkitest.NewCA(t, "any").Issue(t, "operator", pkitest.Life(-pkitest.Year, -time.Hour))
	kubeconfig := editedKubeconfig(t, c.Kubeconfig, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		*user = clientcmdapi.AuthInfo{ClientCertificateData: expired.PEM(), ClientKeyData: expired.KeyPEM(t)}
	})
	runCheck(t, "--kubeconfig", kubeconfig).requireProblems(t,
		want{component: "exporter", reason: report.ReasonExpired, says: []string{"own client certificate has expired", "Renew the client certificate"}})
}

func (c cluster) ourPluginFails(t *testing.T) {
	runs := writeFile(t, "runs", "")
	kubeconfig := editedKubeconfig(t, c.Kubeconfig, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		*user = execUser("/bin/sh")
		user.Exec.Args = []string{"-c", "echo run >>" + runs + "; exit 1"}
	})
	runCheck(t, "--kubeconfig", kubeconfig).requireProblems(t,
		want{component: "exporter", reason: report.ReasonExecPlugin, says: []string{"login plugin", "exit code 1", "by hand"}})
	if log, _ := os.ReadFile(runs); string(log) != "run\n" {
		t.Errorf("want the plugin run once, got %q", log)
	}
}

// ourRateLimit has 100 seconds' worth of requests, more than any wait here allows.
func (c cluster) ourRateLimit(t *testing.T) {
	unpinned(t) // How much of the backlog is left depends on the time.
	var names []string
	for i := range 3000 {
		names = append(names, fmt.Sprint("n", i))
	}
	config := writeFile(t, "config.yaml", withoutBuiltIn(t)+`
components:
  - name: busy
    identity: {user: busy, method: subject}
    rules:
      - {apiGroups: [""], resources: [configmaps], verbs: [get], severity: warning, resourceNames: [`+strings.Join(names, ", ")+`]}
      - {apiGroups: [""], resources: [pods], verbs: [list]}`)
	c.kubectl(t, "create", "clusterrole", "busy", "--verb=get,list", "--resource=configmaps,pods")
	c.kubectl(t, "create", "clusterrolebinding", "busy", "--clusterrole=busy", "--user=busy")
	e := c.serve(t, "--kube.qps=30", "--config.file", config)
	scraped := e.await(t, 1, "kubeauth_permission_allowed", "component", "busy", "resource", "pods")
	if problems := scraped.series("kubeauth_problem"); len(problems) != 1 || problems[0].Metric["component"] != "exporter" || problems[0].Metric["reason"] != "throttled" {
		t.Errorf("want the backlog called our own, got %v", problems)
	}

	c.dropResource(t, "busy", "pods")
	scraped = e.await(t, 0, "kubeauth_permission_allowed", "component", "busy", "resource", "pods")
	if waiting := scraped.series("kubeauth_results", "check", "permission", "status", "unknown").sum(); waiting < 1500 {
		t.Errorf("want the denial shown ahead of the backlog, but only %v requests still wait", waiting)
	}
}

func (c cluster) ourCAIsReplaced(t *testing.T) {
	unpinned(t) // Which checks have run by then is a race.
	current, err := os.ReadFile(c.Kubeconfig)
	must(t, err)
	for _, interval := range []string{"1s", "1h"} { // The next discovery takes it up, and so does a reload.
		kubeconfig := editedKubeconfig(t, c.Kubeconfig, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			server.CertificateAuthorityData = pkitest.NewCA(t, "former").PEM()
		})
		e := startExporter(t, "--kubeconfig", kubeconfig, "--interval="+interval, "--config.file", writeFile(t, "config.yaml", withFewReviews))
		e.await(t, 1, "kubeauth_problem", "reason", "unknown_authority")
		must(t, os.WriteFile(kubeconfig, current, 0o600))
		if interval == "1h" {
			_, err := e.request(t.Context(), http.MethodPost, "/-/reload")
			must(t, err)
		}
		e.awaitSilence(t)
		e.Kill()
	}
}

// mountIsDead mounts a FUSE file system that no program serves, in a namespace of its own.
func (c cluster) mountIsDead(t *testing.T) {
	h := c.copyHost(t)
	const script = `exec 3<>/dev/fuse && mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead "$0" && exec "$@"`
	args := append([]string{"--user", "--map-root-user", "--mount", "sh", "-c", script, h.path("/var/lib/kubelet"), binary, "check", "--output=json"}, h.flags()...)
	got := outcomeOf(t, runProgram(t, "", "unshare", args...))
	got.requireExit(t, 3)
	got.require(t, want{status: report.Unknown, reason: report.ReasonTimeout, says: []string{"does not answer", "findmnt"}})
	got.require(t, want{check: report.CheckCredential, component: "kube-scheduler", status: report.OK})
}
