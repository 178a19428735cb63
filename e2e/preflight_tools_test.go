//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// recipe returns the first commands under a heading of the manual.
func recipe(t *testing.T, heading string) string {
	t.Helper()
	_, rest, _ := strings.Cut(readFile(t, "../docs/preflight.md"), "\n## "+heading+"\n\n```sh\n")
	commands, _, found := strings.Cut(rest, "```")
	if !found {
		t.Fatalf("the manual has no commands under %s", heading)
	}
	return commands
}

// shell runs a script in dir, with the exporter, the lab's tools and its admin's kubeconfig.
func (c cluster) shell(t *testing.T, dir, script string) (output string, status int) {
	t.Helper()
	helm, err := lab.Tool("helm")
	must(t, err)
	command := exec.CommandContext(t.Context(), "bash", "-c", script)
	path := strings.Join([]string{filepath.Dir(binary), filepath.Dir(helm), os.Getenv("PATH")}, ":")
	command.Dir, command.Env = dir, []string{"PATH=" + path, "KUBECONFIG=" + c.Kubeconfig, "HOME=" + t.TempDir(), "GOGC=off"}
	text, _ := command.CombinedOutput()
	return string(text), command.ProcessState.ExitCode()
}

func (c cluster) requireShell(t *testing.T, dir, script string, status int, says ...string) {
	t.Helper()
	output, got := c.shell(t, dir, script)
	if got != status || slices.ContainsFunc(says, func(words string) bool { return !strings.Contains(output, words) }) {
		t.Fatalf("%s\nwant exit status %d and %q, got %d:\n%s", script, status, says, got, output)
	}
}

func writeTree(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

const (
	toolWorkload = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: NAME}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: NAME}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {serviceAccountName: NAME, containers: [{name: main, image: tool}]}}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NAME}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
`
	toolBinding = `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAME, annotations: {ANNOTATIONS}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAME}
subjects: [{kind: ServiceAccount, name: NAME, namespace: default}]
`
)

// toolChart is a chart whose binding is the given template.
func toolChart(t *testing.T, binding string) string {
	t.Helper()
	return chartOf(t, toolNamed(`"{{ .Release.Name }}"`, binding))
}

func toolNamed(name, binding string) string {
	return strings.NewReplacer("NAME", name, "ANNOTATIONS", "").Replace(toolWorkload + "---\n" + binding + "\n---\n")
}

func chartOf(t *testing.T, template string) string {
	t.Helper()
	return writeTree(t, t.TempDir(), map[string]string{"Chart.yaml": "{apiVersion: v2, name: tool, version: 1.0.0}", "templates/all.yaml": template})
}

const (
	// unvalidatedFlag spares Helm the API's schema, which is most of what a call costs.
	unvalidatedFlag = "--disable-openapi-validation"
	unvalidated     = " " + unvalidatedFlag + " "
)

// hooksAreAsHelmRunsThem holds each prediction against the upgrade itself.
func (c cluster) hooksAreAsHelmRunsThem(t *testing.T) {
	unpinned(t)
	const policy = ", helm.sh/hook-delete-policy: "
	with := func(annotations string) string { return strings.Replace(toolBinding, "ANNOTATIONS", annotations, 1) }
	cases := []struct{ old, between, next string }{
		{toolBinding, "", with("helm.sh/hook: pre-install")},
		{toolBinding, "", with("helm.sh/hook: pre-upgrade")},
		{toolBinding, "", with("helm.sh/hook: pre-upgrade, helm.sh/resource-policy: keep")},
		{toolBinding, "", with("helm.sh/hook: post-upgrade")},
		{toolBinding, "", with("helm.sh/hook: post-upgrade" + policy + "hook-succeeded")},
		{with("helm.sh/hook: pre-install"), "", ""},
		{with("helm.sh/resource-policy: keep"), "", ""},
		{with("helm.sh/resource-policy: keep"), "helm.sh/resource-policy-", ""},
		{toolBinding, "helm.sh/resource-policy=keep", ""},
		{with("argocd.argoproj.io/sync-options: Prune=false"), "", ""},
	}
	// One release has a workload for each case.
	var old, next string
	for i, change := range cases {
		old, next = old+toolNamed(fmt.Sprint("hook", i), change.old), next+toolNamed(fmt.Sprint("hook", i), change.next)
	}
	c.requireShell(t, "", "helm install hooks"+unvalidated+chartOf(t, old), 0)
	for i, change := range cases {
		if change.between != "" {
			c.kubectl(t, "annotate", "clusterrolebinding", fmt.Sprint("hook", i), change.between)
		}
	}

	// This hook stays, so Helm cannot make it, and the whole upgrade fails.
	blocked := unvalidated + chartOf(t, toolNamed("hook0", with("helm.sh/hook: pre-upgrade"+policy+"hook-failed")))
	const inJSON = `kube-auth-exporter() { command kube-auth-exporter "$@" --output=json; }` + "\n"
	predict := func(chart string) outcome {
		output, status := c.shell(t, "", inJSON+recipe(t, "Helm")+"safe_upgrade default hooks"+chart)
		predicted := outcomeOf(t, invocation{exitCode: status, stdout: output})
		predicted.requireExit(t, 2)
		return predicted
	}
	predict(blocked).root(t, want{target: "hook ClusterRoleBinding hook0", status: report.Failing})
	c.requireShell(t, "", "helm upgrade hooks"+blocked, 1, "already exists")

	upgrade := unvalidated + chartOf(t, next)
	predicted := predict(upgrade)
	c.requireShell(t, "", "helm upgrade hooks"+upgrade, 0)
	left := c.kubectl(t, "get", "clusterrolebindings", "--output=name")
	var broken []want
	for i := range cases {
		if name := fmt.Sprint("hook", i); !strings.Contains(left, "/"+name+"\n") {
			broken = append(broken, want{target: "ClusterRoleBinding " + name, status: report.Failing})
		}
	}
	if predicted.requireProblems(t, broken...); len(broken) == 0 || len(broken) == len(cases) {
		t.Errorf("%d of %d are broken", len(broken), len(cases))
	}
	first := "helm install first" + unvalidated + toolChart(t, with("helm.sh/hook: pre-upgrade"))
	c.requireShell(t, "", first+" --dry-run=server --output=json | kube-auth-exporter preflight -", 1, "would have no binding")
}

func (c cluster) safeUpgradeGatesWhatHelmApplies(t *testing.T) {
	when := func(condition string) string { return toolChart(t, "{{ if "+condition+" }}\n"+toolBinding+"{{ end }}") }
	upgrade := recipe(t, "Helm") + "safe_upgrade default gated" + unvalidated
	c.requireShell(t, "", "helm install gated --set bound=true"+unvalidated+when(".Values.bound"), 0)
	c.requireShell(t, "", upgrade+when(`and .Values.bound (.Capabilities.APIVersions.Has "v1/Secret")`), 0, "REVISION: 2")
	c.requireShell(t, "", upgrade+when(".Values.bound")+" --reuse-values --set other=1", 0, "REVISION: 3")
	c.requireShell(t, "", upgrade+when(".Values.bound")+" --set other=1", 2, "ClusterRoleBinding gated would be removed")
	c.requireShell(t, "", upgrade+when(`fail "no good"`), 1, "no good")

	// A failed revision has no binding, and the deployed one still has.
	invalid := toolChart(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: "Not valid", annotations: {helm.sh/hook: pre-upgrade}}}`)
	c.requireShell(t, "", "helm upgrade gated"+unvalidated+invalid, 1)
	c.requireShell(t, "", upgrade+when(`not (lookup "v1" "Namespace" "" "default")`), 2, "ClusterRoleBinding gated would be removed")
	c.kubectl(t, "get", "--raw", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/gated")
}

// repository has files on origin/main, and changes on top.
func (c cluster) repository(t *testing.T, files, changes map[string]string) string {
	t.Helper()
	dir := writeTree(t, filepath.Join(t.TempDir(), "repository"), files)
	c.requireShell(t, dir, "git init -q && git add . && git -c user.name=t -c user.email=t@example.org commit -qm t && git update-ref refs/remotes/origin/main HEAD", 0)
	return writeTree(t, dir, changes)
}

func (c cluster) kustomizeRecipe(t *testing.T) {
	named := strings.NewReplacer("NAME", "shop", "ANNOTATIONS", "").Replace
	files := map[string]string{
		"deploy/kustomization.yaml": "{namespace: default, resources: [workload.yaml, binding.yaml]}",
		"deploy/workload.yaml":      named(toolWorkload), "deploy/binding.yaml": named(toolBinding),
	}
	c.requireShell(t, c.repository(t, files, nil), recipe(t, "Kustomize"), 0)
	dir := c.repository(t, files, map[string]string{"deploy/kustomization.yaml": "{namespace: default, resources: [workload.yaml]}"})
	c.requireShell(t, dir, recipe(t, "Kustomize"), 2)
	c.requireShell(t, dir, "cat comment.md", 0, "## Preflight: FAILING", "`ClusterRoleBinding shop`")
}

func (c cluster) argoRecipe(t *testing.T) {
	named := strings.NewReplacer("NAME", "synced", "ANNOTATIONS", "").Replace
	c.kubectl(t, "create", "clusterrole", "made-elsewhere", "--verb=get", "--resource=secrets")
	files := map[string]string{"apps/workload.yaml": named(toolWorkload), "apps/binding.yaml": named(toolBinding)}
	second := strings.NewReplacer("metadata: {name: synced", "metadata: {name: second", "ClusterRole, name: synced", "ClusterRole, name: made-elsewhere").Replace(named(toolBinding))
	c.requireShell(t, c.repository(t, files, map[string]string{"apps/second.yaml": second}), recipe(t, "Argo CD or Flux"), 0,
		"::notice file=apps/second.yaml,line=1,", "get secrets")
	c.requireShell(t, c.repository(t, files, map[string]string{"apps/binding.yaml": strings.Replace(named(toolBinding), "namespace: default", "namespace: other", 1)}),
		recipe(t, "Argo CD or Flux"), 2, "::error file=apps/binding.yaml,line=1,")
}

func (c cluster) labelsOfOthersSurvive(t *testing.T) {
	unpinned(t)
	const label = "rbac.authorization.k8s.io/aggregate-to-view"
	things := func(name, labels string) string {
		return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s, labels: {%[2]s}},
  rules: [{apiGroups: [example.org], resources: [%[1]s], verbs: [list]}]}`, name, labels)
	}
	c.apply(t, deployment("kube-system", "viewer", "viewer", "image: viewer")+"---\n"+things("theirs", "")+"\n---\n"+things("ours", label+`: "true"`))
	c.kubectl(t, "create", "clusterrolebinding", "viewer", "--clusterrole=view", "--serviceaccount=kube-system:viewer")
	c.kubectl(t, "label", "clusterrole", "theirs", label+"=true")
	next := things("theirs", "") + "\n---\n" + things("ours", "")
	c.preflight(t, "", next).requireProblems(t, want{target: "ClusterRole ours"})
	c.apply(t, next)
	if got := c.kubectl(t, "get", "clusterrole", "--selector="+label, "--output=name"); !strings.Contains(got, "theirs") || strings.Contains(got, "/ours") {
		t.Errorf("kubectl has done otherwise:\n%s", got)
	}
}
