package scenario

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/compare"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// offline returns what preflight says with no cluster.
func (f *fixture) offline(namespace, applied, replaced string) outcome {
	f.t.Helper()
	return f.offlineBy("", namespace, applied, replaced)
}

func (f *fixture) offlineBy(tool manifest.Tool, namespace, applied, replaced string) outcome {
	f.t.Helper()
	c := compare.Change{
		Applied: manifest.NewSet(namespace), Replaced: manifest.NewSet(namespace),
		Today: f.objects(), Minor: f.minor, Watch: f.settings.Watch(), Plan: f.planner.Predict, Now: f.now,
	}
	c.Applied.Tool, c.Replaced.Tool = tool, tool
	must(f.t, c.Applied.Read("new.yaml", strings.NewReader(applied)))
	must(f.t, c.Replaced.Read("old.yaml", strings.NewReader(replaced)))
	found, err := c.Preflight(context.Background())
	must(f.t, err)
	return outcome{found, f.t}
}

func all(yaml ...string) string { return strings.Join(yaml, "\n---\n") }

// chart is an operator with a second, small grant.
func chart(namespace, image string, requests ...string) []string {
	account := namespace + "/op"
	return []string{
		app(account, image), role("op", requests...), bind("op", "op", account),
		role(namespace+"/lock", "update leases.coordination.k8s.io"), bind(namespace+"/lock", namespace+"/lock", account),
	}
}

func without(objects []string, indexes ...int) string {
	var kept []string
	for i, object := range objects {
		if !slices.Contains(indexes, i) {
			kept = append(kept, object)
		}
	}
	return all(kept...)
}

func annotated(object, annotations string) string {
	return strings.ReplaceAll(object, ", }", ", annotations: {"+annotations+"}}")
}

func TestALossIsMeantOnlyWithANewImage(t *testing.T) {
	f, old := newFixture(t, configure(t, "")), all(chart("ops", "op:1", "list pods", "list services")...)
	meant := f.offline("", all(chart("ops", "op:2", "list pods")...), old)
	meant.require()
	listed := report.ByKey(meant.Results)[report.Key{Check: report.CheckGrant, Component: "service account ops/op", Target: "list services"}]
	requireSays(t, listed.Message, "new.yaml:5: ClusterRole op", "new image")
	f.offline("", all(chart("ops", "op:1", "list pods")...), old).require("warning ops/op: ClusterRole op")

	for _, same := range []string{"mirror.example.org/op:1", "op:1@sha256:00"} {
		f.offline("", all(chart("ops", same, "list pods")...), old).require("warning ops/op: ClusterRole op")
	}
	f.offline("", all(chart("ops", "op:2")...), old).require("failing ops/op: ClusterRole op")

	// The pods of an operator go with its image, and nodes do not.
	operand := func(requests ...string) string {
		return all("{apiVersion: v1, kind: ServiceAccount, metadata: {name: db, namespace: ops}}", role("db", requests...), bind("db", "db", "ops/db"))
	}
	next := all(chart("ops", "op:2", "list pods", "list services")...)
	f.offline("", all(next, operand("get pods")), all(old, operand("get pods", "get nodes"))).require()
	f.offline("", all(next, operand()), all(old, operand("get pods"))).require("warning rbac: ClusterRole db")
	f.offline("", next, all(old, bind("nodes", "op", "user system:node"))).require("warning rbac: ClusterRoleBinding nodes")
}

func TestADroppedBindingIsFailingWhateverTheImage(t *testing.T) {
	f, old, next := newFixture(t, configure(t, "")), chart("ops", "op:1", "list pods"), chart("ops", "op:2", "list pods")
	const lost = "failing ops/op: ClusterRoleBinding op"
	f.offline("", without(next, 2), all(old...)).require(lost)
	f.offline("", without(next, 1, 2), all(old...)).require(lost)
	f.offline("", without(next, 1, 2, 3, 4), all(old...)).require(lost, "failing ops/op: RoleBinding ops/lock")
	f.offline("", all(next...), all(append(old, bind("root", "cluster-admin", "ops/op"))...)).require("failing ops/op: ClusterRoleBinding root")

	f.offline("", all(without(next, 2), bind("other/op", "op", "ops/op")), all(old...)).require(lost)

	// A maker may narrow a grant, or drop a sidecar with its one stock role.
	f.offline("", all(next...), all(without(old, 1, 2), bind("root", "cluster-admin", "ops/op"))).require()
	f.offline("", all(next...), all(append(old, bind("proxy", "system:auth-delegator", "ops/op"))...)).require()

	// A kubeconfig that may be absent does not replace the account.
	optional := strings.NewReplacer("containers:", "volumes: [{name: k, secret: {secretName: k, optional: true}}], containers:",
		"name: main,", "name: main, args: [--kubeconfig=/k/config], volumeMounts: [{name: k, mountPath: /k}],").Replace
	f.offline("", optional(without(next, 2)), optional(all(old...))).require(lost)

	// A pod may mount its token itself.
	const noMount, ownMount = "automountServiceAccountToken: false, ", "volumes: [{name: t, projected: {sources: [{serviceAccountToken: {path: t}}]}}], "
	f.offline("", strings.Replace(next[0], "containers:", noMount+"containers:", 1), all(old...)).require()
	f.offline("", strings.Replace(without(next, 2), "containers:", noMount+ownMount+"containers:", 1), all(old...)).require(lost)
}

func TestABindingThatKeepsItsOldSubjectIsStopped(t *testing.T) {
	f, old := newFixture(t, configure(t, "")), chart("ops", "op:1", "list pods")
	moved := chart("new", "op:1", "list pods")
	f.offline("", all(moved...), all(old...)).require()
	f.offline("", without(moved, 1, 2), all(old...)).require("failing new/op: ClusterRoleBinding op")
	moved[2] = old[2]
	requireSays(t, f.offline("", all(moved...), all(old...)).require("failing new/op: ClusterRoleBinding op")[0].Message, "service account ops/op")
	f.offline("", all(moved...), "").require("warning new/op: ClusterRoleBinding op")

	renamed := all(app("ops/manager", "op:1"), old[1], old[2], old[3], bind("ops/lock", "ops/lock", "ops/manager"))
	f.offline("", renamed, all(old...)).require("failing ops/manager: ClusterRoleBinding op")
	f.offline("", strings.Replace(renamed, "op:1", "manager:2", 1), all(old...)).require("failing ops/manager: ClusterRoleBinding op")
	f.apply(old...)
	f.offline("", renamed, "").require("warning ops/manager: ClusterRoleBinding op", "warning ops/op: RoleBinding ops/lock")

	// A chart may give its metrics to another's account.
	f.offline("", all(append(chart("web", "web:1", "list pods"), app("web/ui", "ui:1"), bind("scrape", "view", "monitoring/prometheus"))...), all(old...)).require()
}

func TestAMisboundBindingMayLackItsRoleToo(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.offline("", all(app("ops/op", "op:1"), bind("op", "nothing", "other/op")), "").require("failing rbac: ClusterRoleBinding op")
}

func TestAnothersGrantIsNotOffered(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(app("monitoring/agent", "agent"))
	f.offline("", all(app("team/agent", "web"), bind("root", "cluster-admin", "monitoring/agent")), "").require()
	f.offline("", all(app("team/default", "web"), bind("root", "cluster-admin", "kube-system/default")), "").require()
	f.offline("", all(app("team/web", "web"), bind("root", "cluster-admin", "team/ci")), "").require()
	f.offline("", all(app("team/web", "web"), role("oncall", "list pods", "list nodes")), "").require()
}

func TestAFirstInstallThatLacksABindingIsStopped(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.offline("", without(chart("ops", "op:1", "list pods"), 2), "").require("warning ops/op: ClusterRole op")
	whole := all(chart("ops", "op:1", "list pods")...)
	for name, requests := range map[string][]string{"op-cluster-access": {"watch nodes"}, "op-resource-reader": {"list services"}} {
		f.offline("", all(whole, role(name, requests...)), "").require("warning ops/op: ClusterRole " + name)
	}
	f.offline("", all(whole, role("core", "create leases.coordination.k8s.io", "list nodes")), "").require("warning rbac: ClusterRole core")
	// These are for people, for other programs, or for the users' own accounts.
	f.offline("", all(whole, role("op-viewer", "list pods", "list services"), role("op-metrics", "get widgets.example.org"), role("op-runner", "list pods")), "").require()
}

func TestHooksCountAsTheirToolsCountThem(t *testing.T) {
	f, objects := newFixture(t, configure(t, "")), chart("ops", "op:1", "list pods")
	old := all(objects...)
	hook := func(annotations string) string { return all(without(objects, 2), annotated(objects[2], annotations)) }
	const lost, policy = "failing ops/op: ClusterRoleBinding op", ", helm.sh/hook-delete-policy: "
	for annotations, isLost := range map[string]bool{
		"helm.sh/hook: pre-install": true, "helm.sh/hook: pre-upgrade": true, "helm.sh/hook: test": true,
		"helm.sh/hook: pre-upgrade, helm.sh/resource-policy: keep": false, "helm.sh/hook: ' Post-Upgrade'": false,
		"helm.sh/hook: post-upgrade" + policy + "hook-succeeded": true,
		"argocd.argoproj.io/hook: PreSync":                       false, "argocd.argoproj.io/hook: Skip": true,
		"argocd.argoproj.io/hook: Sync, argocd.argoproj.io/hook-delete-policy: HookSucceeded": true,
	} {
		if got := f.offline("", hook(annotations), old); (got.Verdict() == report.Failing) != isLost {
			t.Errorf("%s: want lost to be %t, got:\n%s", annotations, isLost, got)
		}
	}
	requireSays(t, f.offline("", hook("helm.sh/hook: pre-install"), old).require(lost)[0].Fix.Prose(), "it is a hook")
	f.offlineBy(manifest.ArgoCD, "", hook("helm.sh/hook: pre-install"), old).require()
	f.offlineBy(manifest.Kubectl, "", hook("helm.sh/hook: test"), old).require()

	f.offline("", hook("helm.sh/hook: pre-install"), "").require()
	f.offline("", hook("helm.sh/hook: pre-upgrade"), "").require("warning ops/op: ClusterRole op")
	f.offline("", hook("helm.sh/hook: pre-install"), hook("helm.sh/hook: pre-install")).require()
	stays := hook("helm.sh/hook: 'pre-install,pre-upgrade'" + policy + "hook-failed")
	f.offline("", stays, stays).require("failing manifests: hook ClusterRoleBinding op")
}

func TestWhatIsNotPrunedStays(t *testing.T) {
	f, objects := newFixture(t, configure(t, "")), chart("ops", "op:1", "list pods")
	for annotations, tool := range map[string]manifest.Tool{
		"helm.sh/resource-policy: keep": manifest.Helm, "argocd.argoproj.io/sync-options: 'Validate=false, Prune=false'": manifest.ArgoCD,
		"argocd.argoproj.io/hook: PreSync": manifest.ArgoCD, "kustomize.toolkit.fluxcd.io/prune: disabled": manifest.Flux,
	} {
		old := all(without(objects, 2), annotated(objects[2], annotations))
		f.offline("", without(objects, 2), old).require()
		f.offlineBy(tool, "", without(objects, 2), old).require()
		f.offlineBy(manifest.Kubectl, "", without(objects, 2), old).require("failing ops/op: ClusterRoleBinding op")
	}
}

func TestFieldsOfOtherManagersSurvive(t *testing.T) {
	const label = `labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}`
	f, plain, labelled := newFixture(t, configure(t, "")), role("things", "list things"), roleWith("things", label, "list things")
	f.apply(labelled, app("kube-system/reader", "reader"), bind("reader", "view", "kube-system/reader"))
	f.offline("", plain, plain).require()
	f.offline("", role("things", "get things"), plain).require("warning kube-system/reader: ClusterRole things") // It is still part of view.
	f.offline("", plain, labelled).require("warning kube-system/reader: ClusterRole things")

	open := strings.Replace(bind("reader", "view"), ", subjects: []", "", 1)
	f.offline("", open, open).require()
}

func TestTheAcceptLineTakesOnlyThatLoss(t *testing.T) {
	old, less := all(chart("ops", "op:1", "list pods", "list services", "list nodes")...), all(chart("ops", "op:1", "list pods", "list nodes")...)
	for _, change := range [][2]string{{less, old}, {without(chart("ops", "op:1", "list pods"), 2), ""}} {
		var text strings.Builder
		must(t, render.Text(&text, newFixture(t, configure(t, "")).offline("", change[0], change[1]).Report, render.TextOptions{Accept: true}))
		config := "accept:\n"
		for _, line := range regexp.MustCompile(`Accept: (.*\n)`).FindAllStringSubmatch(text.String(), -1) {
			config += line[1]
		}
		f := newFixture(t, configure(t, config))
		f.offline("", change[0], change[1]).require()
		f.offline("", all(chart("ops", "op:1", "list pods")...), old).require("warning ops/op: ClusterRole op")
	}
}

func TestTextStaysTextInAPullRequest(t *testing.T) {
	const name = "```@all <img src=x>\n::error::[a](b)%0A"
	old := chart("ops", "op:1", "list pods")
	next := all(without(old, 2), role(name, "get secrets", "get "+strings.ReplaceAll(name, " ", "")), bind("new", name, "user "+name))
	found := newFixture(t, configure(t, "")).offline("", next, all(old...)).Report

	var comment, commands strings.Builder
	must(t, render.Markdown(&comment, found))
	must(t, render.GitHub(&commands, found))
	outsideCode := regexp.MustCompile("(?s)````.*?````|```text.*?```|`[^`]*`").ReplaceAllString(comment.String(), "")
	if strings.ContainsAny(outsideCode, "@[`") || strings.Contains(outsideCode, "<img") {
		t.Errorf("text has become markup:\n%s", comment.String())
	}
	if !regexp.MustCompile(`(?s)^## Preflight: FAILING.*What breaks.*allow escalation.*get secrets.*<details>.*Other gains`).MatchString(comment.String()) {
		t.Errorf("want the verdict, what breaks, and then the gains:\n%s", comment.String())
	}
	lines := strings.Split(strings.TrimSpace(commands.String()), "\n")
	if len(lines) != 3 || !strings.HasPrefix(lines[0], "::error file=old.yaml,line=7,title=ops/op%3A ClusterRoleBinding op::") ||
		!strings.HasPrefix(lines[1], "::notice file=new.yaml,") || !strings.Contains(lines[1], "%250A") {
		t.Errorf("want an error, a notice and the verdict:\n%s", commands.String())
	}
}

func TestANewImageUnderAnOlderLabelIsNoted(t *testing.T) {
	f, rest := newFixture(t, configure(t, "")), all(roleWith("op", "labels: {app.kubernetes.io/version: v1.2.0}", "list pods"), bind("op", "op", "ops/op"))
	for image, isNoted := range map[string]bool{"op:v1.3.0": true, "op:v1.2.1": false} {
		got := f.offline("", all(app("ops/op", image), rest), all(app("ops/op", "op:v1.2.0"), rest))
		if got.require(); slices.ContainsFunc(got.Results, func(r report.Result) bool { return strings.Contains(r.Message, "still labelled") }) != isNoted {
			t.Errorf("%s: want noted to be %t", image, isNoted)
		}
	}
}
