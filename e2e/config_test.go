//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestConfiguredComponents(t *testing.T) {
	t.Parallel()
	auditLog := filepath.Join(t.TempDir(), "audit.log")
	policy := "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [exporter]}]"
	c := startCluster(t, lab.Options{APIServerFlags: []string{
		"--audit-log-path=" + auditLog, "--audit-policy-file=" + writeFile(t, "audit.yaml", policy),
	}})
	t.Run("the methods agree with real requests", c.methodsAgreeWithRealRequests)
	t.Run("auto never tries a refused impersonation", func(t *testing.T) { c.autoNeverTriesARefusedImpersonation(t, auditLog) })
	t.Run("suggested grants end the denial", c.suggestedGrantsEndTheDenial)

	c.installOperator(t, "widgets")
	t.Run("misspelt names", c.misspeltNames)
	t.Run("accept", c.unneededAcceptances)
	t.Run("teams share an exporter", c.teamsShareAnExporter)
	t.Run("as a kubectl plugin", c.asAPlugin)
	t.Run("many rules that were never granted", c.manyRulesAreGranted)
}

// withoutControlPlane starts a configuration that spares most reviews, for a scenario that is about something else.
const withoutControlPlane = "disable: [kube-scheduler, kube-controller-manager, kubelet, node-join]\n"

func configFlag(t *testing.T, content string) string {
	t.Helper()
	return "--config.file=" + writeFile(t, "config.yaml", content)
}

func (c cluster) misspeltNames(t *testing.T) {
	const pods = `rules: [{apiGroups: [""], resources: [pods, services], verbs: [list, watch]}]`
	got := c.check(t, configFlag(t, `components:
  - {name: image, workload: {containers: [{image: example.org/widgts}]}, `+pods+`}
  - {name: account, identity: {serviceAccount: widgets-ns/widget}, `+pods+`}
  - {name: needed, identity: {user: u}, rules: [{apiGroups: [apps], resources: [statefulset], verbs: [get]}]}
  - {name: forbidden, identity: {user: v}, rules: [{apiGroups: [apps], resources: [daemonset], verbs: [get], expect: denied}]}`))
	misspelt := func(component string, says ...string) want {
		return want{check: report.CheckConfig, component: component, reason: report.ReasonMisspelt, says: says}
	}
	got.requireProblems(t,
		misspelt("image", "config.yaml:2", "no running workload", `"example.org/widgets"`),
		misspelt("account", "config.yaml:3", "no such account", `"widgets-ns/widgets"`),
		misspelt("needed", "config.yaml:4", "serves no resource", `"statefulsets"`),
		misspelt("forbidden", "config.yaml:5", `"daemonsets"`),
	)
	if strings.Contains(got.String(), "kubectl") {
		t.Errorf("a grant is offered:\n%s", got)
	}
	done := run(t, "check", "--kubeconfig", c.Kubeconfig, configFlag(t, withoutControlPlane+
		"components: [{name: later, workload: {containers: [{image: not-yet-installed}]}, "+pods+"}]"))
	if requireSays(t, done.stdout, "no running workload fits the image not-yet-installed"); done.exitCode != 0 {
		t.Errorf("an add-on that is not installed is a problem: %+v", done)
	}
}

func (c cluster) unneededAcceptances(t *testing.T) {
	ending := writeFile(t, "tls.crt", string(pkitest.SelfSigned(t, "mine", pkitest.Life(-certYear, 20*certDay)).PEM()))
	component := withoutControlPlane + "components: [{name: mine, certificates: [{file: " + ending + "}]}]\n"
	text := func(accept string, args ...string) invocation {
		return run(t, append([]string{"check", "--kubeconfig", c.Kubeconfig, configFlag(t, component+"accept:\n  "+accept)}, args...)...)
	}
	requireSays(t, text("- {component: mien}\n  - {component: mine, until: 2020-01-31}").stdout,
		"config.yaml:4", "matches no result", `Did you mean "mine"?`, "lapsed after 2020-01-31")
	requireSays(t, text("- {component: mine}").stdout, "hides expired as well", "Verdict: OK")

	_, entry, _ := strings.Cut(text("", "-v").stdout, "Accept: ")
	entry, _, _ = strings.Cut(entry, "\n")
	if done := text(entry); done.exitCode != 0 || strings.Contains(done.stdout, "accept:") {
		t.Errorf("with the printed entry %s: %+v", entry, done)
	}

	h := c.copyHost(t)
	h.write(t, "/mine.crt", []byte(readFile(t, ending)))
	onNodes := func(pattern string) string {
		return configFlag(t, "components: [{name: mine, certificates: [{file: /mine.crt}]}]\naccept: [{component: mine, reason: expiring, node: '"+pattern+"'}]")
	}
	h.check(t, onNodes("node-*")).requireSilent(t)
	h.check(t, onNodes("other")).requireProblems(t, want{component: "mine"})
}

func (c cluster) teamsShareAnExporter(t *testing.T) {
	dir, certificate := t.TempDir(), writeFile(t, "tls.crt", string(pkitest.SelfSigned(t, "both", pkitest.Life(-certYear, 50*certDay)).PEM()))
	write := func(team, more string) {
		must(t, os.WriteFile(filepath.Join(dir, team+".yaml"), []byte("components: [{name: "+team+", owner: team-"+team+", certificates: [{file: "+certificate+"}]"+more+"}]"), 0o600))
	}
	write("a", "")
	e := c.serve(t, "--interval=1s", "--cluster.name=production", "--config.file="+dir, configFlag(t, withoutControlPlane+"components: [{name: widgets-ns/widgets, owner: team-w}]"))
	e.await(t, 1, "kubeauth_component_info", "component", "widgets-ns/widgets", "owner", "team-w")
	e.awaitSilence(t)
	write("b", ", expiry: {warning: {leaf: 60d}}")
	e.awaitProblem(t, want{component: "b", reason: report.ReasonExpiring})
	e.await(t, 1, "kubeauth_component_info", "component", "a", "owner", "team-a")
	var document struct{ Cluster string }
	if must(t, json.Unmarshal([]byte(e.get(t, "/status.json")), &document)); document.Cluster != "production" {
		t.Errorf("the report names the cluster %q", document.Cluster)
	}
}

func (c cluster) asAPlugin(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Symlink(binary, filepath.Join(dir, "kubectl-auth_exporter")))
	must(t, os.Symlink(binary, filepath.Join(dir, "kube-auth-exporter")))
	kubectl, err := lab.Tool("kubectl")
	must(t, err)
	shell := func(script string) string {
		done := runProgram(t, "", "/bin/bash", "-c", "export PATH="+dir+":"+filepath.Dir(kubectl)+" KUBECONFIG="+c.Kubeconfig+"; "+script)
		return done.stdout + done.stderr
	}
	requireSays(t, shell("kubectl auth-exporter"), "Verdict: OK")
	for _, command := range []string{"serve", "check", "explain", "snapshot", "diff", "preflight", "completion"} {
		if help := shell("kubectl auth-exporter " + command + " --help"); strings.Count(help, "kubectl auth-exporter "+command) != 2 {
			t.Errorf("want the usage and an example under the plugin's name, got:\n%s", help)
		}
	}
	requireSays(t, shell(`source <(kube-auth-exporter completion bash); COMP_WORDS=(kube-auth-exporter pre) COMP_CWORD=1; _kube-auth-exporter_bash_autocomplete; echo "<$COMPREPLY>"`), "<preflight>")
	requireSays(t, shell("kube-auth-exporter completion zsh"), "#compdef kube-auth-exporter")
}
