//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func (c cluster) unknownOperatorLosesEach(t *testing.T) {
	o := c.installOperator(t, "widgets")
	defer o.uninstall(t)
	o.losesEachInTurn(t, "services", func(*testing.T) {})
}

// losesEachInTurn takes a resource of o's role, its binding, its role and its
// account. Each must be one problem whose fix restores it. Every other loss happens while the exporter is
// down, and package scenario has each both ways. works is called after each fix.
func (o operator) losesEachInTurn(t *testing.T, resource string, works func(*testing.T)) {
	unpinned(t) // A series keeps its labels if the kill comes before its end is stored.
	args := []string{
		"--interval=1h", "--state.file=" + filepath.Join(t.TempDir(), "state.json"),
		"--config.file=" + writeFile(t, "config.yaml", "workloads: {watch: ["+o.namespace+"]}"),
	}
	e := o.serve(t, args...)
	e.awaitWatched(t, o.component())
	before := o.grantsOf(t, o.user())
	for i, loss := range []struct {
		fault func()
		cause want
	}{
		{func() { o.dropResource(t, o.name, resource) }, want{target: "ClusterRole " + o.name, status: report.Warning, says: []string{" " + resource, "as of 20", `field manager is "kubectl`}}},
		{func() { o.kubectl(t, "delete", "clusterrolebinding", o.name) }, want{target: "ClusterRoleBinding " + o.name, reason: report.ReasonDenied, says: []string{"is gone"}}},
		{func() { o.kubectl(t, "delete", "clusterrole", o.name) }, want{target: "ClusterRoleBinding " + o.name, reason: report.ReasonRoleMissing, says: []string{"as it was seen"}}},
		{func() { o.kubectl(t, "delete", "serviceaccount", o.name, "--namespace="+o.namespace) }, want{target: "serviceaccount/" + o.component(), status: report.Failing}},
	} {
		loss.cause.component = o.component()
		whileDown := i%2 == 1
		if whileDown {
			e.Kill()
		}
		if loss.fault(); !whileDown {
			e.awaitProblem(t, loss.cause)
			e.Kill()
		}
		e = o.serve(t, args...)
		o.paste(t, e.awaitProblem(t, loss.cause).Fix)
		e.awaitSilence(t)
		if diff := cmp.Diff(before, o.grantsOf(t, o.user())); diff != "" {
			t.Fatalf("the fix of %+v has not restored the grants (-before +after):\n%s", loss.cause, diff)
		}
		works(t)
		o.setReady(t, 1)
		e.awaitSilence(t)
	}
}

func (c cluster) harmMakesItFailing(t *testing.T) {
	o := c.installOperator(t, "harmed")
	defer o.uninstall(t)
	e := c.serve(t, "--interval=1s", configFlag(t, withoutControlPlane+"workloads: {warnFor: 4s}"))
	e.awaitWatched(t, o.component())
	loss := func(status report.Status) want {
		return want{component: o.component(), status: status, says: []string{"list services"}}
	}

	c.dropResource(t, o.name, "services")
	e.awaitProblem(t, loss(report.Warning))
	e.awaitSilence(t)
	e.results(t).require(t, want{target: "past losses", status: report.Skipped, says: []string{"list services"}})

	o.setReady(t, 0)
	e.awaitProblem(t, loss(report.Failing))
	o.setReady(t, 1)
	e.awaitSilence(t)

	c.apply(t, `{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: harmed-ns, labels: {app: harmed}}, spec: {serviceAccountName: harmed, automountServiceAccountToken: false, containers: [{name: main, image: x}]}}`)
	crashed := `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"app": "harmed"}}, "status": {"containerStatuses": [{"name": "main", "restartCount": 1, "lastState": {"terminated": {"exitCode": 1, "finishedAt": "` +
		time.Now().UTC().Format(time.RFC3339) + `"}}}]}}`
	_, err := c.Kubectl(t.Context(), crashed, "replace", "--raw", "/api/v1/namespaces/harmed-ns/pods/p/status", "-f", "-")
	must(t, err)
	e.awaitProblem(t, loss(report.Failing))
}

// aggregatedRoleLosesAPart fills the role by hand, since no controller-manager runs here.
func (c cluster) aggregatedRoleLosesAPart(t *testing.T) {
	o := c.installOperator(t, "summed")
	defer o.uninstall(t)
	const part = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: summed-part, labels: {into: summed}}, rules: ` + operatorRules + `}`
	fill := func(rules string) {
		patch, err := yaml.YAMLToJSON([]byte("rules: " + rules))
		must(t, err)
		c.kubectl(t, "patch", "clusterrole", "summed", "--type=merge", "-p", string(patch))
	}
	c.apply(t, part)
	c.kubectl(t, "patch", "clusterrole", "summed", "--type=merge", "-p",
		`{"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"into": "summed"}}]}}`)
	e := c.serve(t, "--interval=1h")
	e.awaitWatched(t, o.component())

	fill("[]")
	e.requireQuiet(t)
	fill(operatorRules)
	e.requireQuiet(t)
	c.kubectl(t, "delete", "clusterrole", "summed-part")
	fill("[]")
	c.paste(t, e.awaitProblem(t, want{component: o.component(), target: "ClusterRole summed-part"}).Fix)
	if labels := c.kubectl(t, "get", "clusterrole", "summed-part", "-o=jsonpath={.metadata.labels.into}"); labels != "summed" {
		t.Errorf("the part is back without the label that aggregates it: %q", labels)
	}
	fill(operatorRules)
	e.awaitSilence(t)
}

func (c cluster) helmRaisesNothing(t *testing.T) {
	chart := filepath.Dir(writeFile(t, "Chart.yaml", "{apiVersion: v2, name: gadgets, version: 1.0.0}"))
	must(t, os.Mkdir(filepath.Join(chart, "templates"), 0o755))
	rules := `[{apiGroups: [""], resources: [pods, {{ .Values.also }}], verbs: [list, watch]}]`
	_, workload, _ := strings.Cut(deployment("gadgets-ns", "gadgets", "gadgets", `image: "example.org/gadgets:{{ .Values.version }}"`), "}}\n")
	must(t, os.WriteFile(filepath.Join(chart, "templates", "all.yaml"), []byte(clusterGrant(`"gadgets-v{{ .Values.version }}"`, "gadgets-ns", "gadgets", rules)+workload), 0o600))
	tool, err := lab.Tool("helm")
	must(t, err)
	o := operator{c, "gadgets-ns", "gadgets"}
	e := c.serve(t, "--interval=1h")

	for _, step := range [][]string{
		{"install", "gadgets", chart, "--create-namespace", "--set=version=1,also=services"},
		{"upgrade", "gadgets", chart, "--set=version=2,also=nodes"}, // It deletes its role, and makes another with other rules.
		{"rollback", "gadgets", "1"},
		{"uninstall", "gadgets"},
	} {
		if done := runProgram(t, "", tool, append(step, "--namespace=gadgets-ns", "--kubeconfig="+c.Kubeconfig)...); done.exitCode != 0 {
			t.Fatalf("helm %s: %s", step[0], done.stderr)
		}
		if step[0] != "uninstall" {
			o.setReady(t, 1)
			e.awaitWatched(t, o.component())
		}
		e.requireQuiet(t)
	}
}

// Package scenario has the other reasons not to use a file.
func (c cluster) stateFileIsSetAside(t *testing.T) {
	const content = `{"kind": "kube-auth-exporter state file", "version": 1, "cluster": "other"}`
	path := writeFile(t, "state.json", content)
	c.serve(t, "--state.file", path).results(t).require(t,
		want{component: "exporter", status: report.Skipped, says: []string{"another cluster", "set aside as " + path}})
	aside, _ := filepath.Glob(path + ".set-aside-*")
	if kept, _ := os.ReadFile(strings.Join(aside, "")); string(kept) != content {
		t.Errorf("want the file kept as it was, got %q in %v", kept, aside)
	}
}
