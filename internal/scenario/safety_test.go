package scenario

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const widgetsNeeded = `
components:
  - name: widgets
    identity: {serviceAccount: ops/widgets}
    rules: [{apiGroups: [example.org], resources: [widgets], verbs: [list, watch]}]
`

// operator returns a fixture in which kube-system/op runs, and holds a ClusterRole of its name.
func operator(t *testing.T, config string, requests ...string) *fixture {
	f := newFixture(t, configure(t, config))
	f.apply(app("kube-system/op", "op:1"), role("op", requests...), bind("op", "op", "kube-system/op"))
	return f
}

func TestRemovingWhatWeReportedIsSilent(t *testing.T) {
	f := operator(t, "", "list pods")
	f.apply(bind("open", "cluster-admin", "group system:serviceaccounts", "user former"))
	f.serve().require("failing everyone/system:serviceaccounts: impersonate users")
	f.remove("binding open")
	f.serve().require()
	f.setUnready("kube-system/op", true)
	f.serve().require()
}

func TestALostBindingGainsOnlyThoseWhoHaveTheProblem(t *testing.T) {
	f := operator(t, "", "list pods", "get secrets")
	f.apply(bind("op", "op", "kube-system/op", "user former", "group contractors"))
	f.serve().require()
	f.remove("binding op")
	f.paste(f.serve().require("failing kube-system/op: ClusterRoleBinding op")[0].Fix)
	f.serve().require()
	f.requireAllows(false, "user former", "get secrets")
	f.requireAllows(false, "group contractors", "list pods")
}

func TestAGrantToEveryoneComesBackForTheHarmedAlone(t *testing.T) {
	f := operator(t, "", "list pods")
	f.apply(role("nodes", "list nodes", "get nodes"), bind("nodes", "nodes", "group system:serviceaccounts"))
	f.apply(app("team-a/app", "app:1"), bind("delegate", "system:auth-delegator", "team-a/app"))
	f.serve()
	f.remove("binding nodes")
	f.serve().require()
	f.setUnready("team-a/app", true)
	requireAdviceOnly(t, f.serve().require("warning team-a/app: ClusterRoleBinding nodes")[0], "workloads.watch")
	f.setUnready("kube-system/op", true)
	f.paste(f.serve().require("failing kube-system/op: ClusterRoleBinding nodes", "warning team-a/app: ClusterRoleBinding nodes")[0].Fix)
	f.requireAllows(true, "kube-system/op", "list nodes")
	f.requireAllows(false, "team-a/app", "list nodes")
}

func TestALeftoverBindingIsNotOfferedToItsNamesake(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(bind("tiller", "cluster-admin", "kube-system/tiller"), app("team-a/tiller", "tiller:2"))
	f.serve().require()
	// In the platform's own namespace it is worth a look, and still no command.
	f.apply(app("kube-public/tiller", "tiller:2"))
	requireAdviceOnly(t, f.serve().require("warning kube-public/tiller: ClusterRoleBinding tiller")[0], "a guess from names")
	f.warn("kube-public/tiller", "list", "pods")
	f.pasteAll(f.serve())
	f.requireAllows(true, "kube-public/tiller", "list pods")
	f.requireAllows(false, "kube-public/tiller", "get secrets")
}

func TestATenantsEventChoosesNoGrant(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(app("team-a/app", "app:1"), bind("delegate", "system:auth-delegator", "team-a/app"))
	f.setUnready("team-a/app", true)
	f.warn("team-a/app", "impersonate", "users")
	f.warn("team-a/app", "impersonate", "groups")
	f.warn("team-a/app", "list", "configmaps")
	requireAdviceOnly(t, f.serve().require("warning team-a/app: grants")[0], "workloads.watch")
}

func TestARefusalThatEscalatesIsShownForReview(t *testing.T) {
	f := operator(t, "", "list pods")
	f.warn("kube-system/op", "impersonate", "groups")
	f.warn("kube-system/op", "list", "services")
	f.setUnready("kube-system/op", true)
	roots := f.serve().require("failing kube-system/op: ClusterRole op", "failing kube-system/op: impersonate groups")
	requireAdviceOnly(t, roots[1], "act as others", "#   verbs: [impersonate]")
	f.paste(roots[0].Fix)
	requireAdviceOnly(t, f.serve().require("failing kube-system/op: ClusterRole op")[0], "act as others")

	var manifest strings.Builder
	log := []string{forbidden(userOf("kube-system/op"), "impersonate", "", "groups", ""), forbidden(userOf("kube-system/op"), "get", "", "nodes", "")}
	must(t, render.Manifest(&manifest, f.explain(log...).Report))
	f.apply(manifest.String())
	f.requireAllows(true, "kube-system/op", "get nodes")
	f.requireAllows(false, "kube-system/op", "impersonate groups")
}

func TestATenantsImageOrAccountPagesNoOne(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(app("team-a/app", "coredns/coredns:1.11.1"), bind("delegate", "system:auth-delegator", "team-a/app"))
	f.apply(role("team-a/own", "get secrets"), bind("team-a/own", "team-a/own", "team-a/app"))
	f.serve()
	f.remove("account team-a/app", "binding team-a/own")
	f.setUnready("team-a/app", true)
	for _, root := range f.serve().require("warning coredns: grants", "warning coredns: serviceaccount/team-a/app", "warning coredns: get secrets in team-a") {
		requireAdviceOnly(t, root, "workloads.watch")
	}
}

func TestALikeNameIsNoReasonToBindAGroup(t *testing.T) {
	const widgets = "list widgets.example.org"
	f := newFixture(t, configure(t, widgetsNeeded))
	f.apply(app("ops/widgets", "widgets:1"), role("widget-viewer", widgets, "watch widgets.example.org"),
		bind("widget-viewer", "widget-viewer", "group developers", "ops/widgets"),
		role("widget-controller", "* widgets.example.org", "get secrets"))
	f.serve().require()
	f.remove("role widget-viewer")

	unseen := f.clone()
	unseen.paste(f.check().require("failing widgets: ClusterRoleBinding widget-viewer")[0].Fix)
	unseen.requireAllows(true, "ops/widgets", widgets)
	unseen.requireAllows(false, "ops/widgets", "get secrets")
	unseen.requireAllows(false, "group developers", widgets, "get secrets")
	requireAdviceOnly(t, unseen.check().require("warning widgets: ClusterRoleBinding widget-viewer")[0], "Restore the role")

	seen := f.serve().require("failing widgets: ClusterRoleBinding widget-viewer")[0]
	requireSays(t, seen.Fix.Prose(), "Caution: Through their own bindings, these gain too: group developers.")
	f.paste(seen.Fix)
	f.serve().require()
	f.requireAllows(false, "group developers", "get secrets")
}

func TestARecreatedBindingIsLeftAlone(t *testing.T) {
	f := operator(t, "", "list pods", "watch pods")
	f.serve()
	f.apply(role("other", "list nodes"), bind("op", "other", "kube-system/op", "user jane", "group ops"))
	f.paste(f.serve().require("warning kube-system/op: ClusterRoleBinding op")[0].Fix)
	f.serve().require()
	for _, subject := range []string{"kube-system/op", "user jane", "group ops"} {
		f.requireAllows(true, subject, "list nodes")
		f.requireAllows(subject == "kube-system/op", subject, "list pods")
	}
}

func loseControllers(f *fixture, names ...string) {
	for _, name := range names {
		f.remove("binding system:controller:" + name)
	}
}

func TestTheStockFixUndoesNoHardening(t *testing.T) {
	const bootstrappers = "group system:bootstrappers:kubeadm:default-node-token"
	f := newFixture(t, configure(t, "accept: [{component: kube-scheduler, target: 'create pods/binding'}]"))
	f.serve().require()
	f.remove("binding kubeadm:cluster-admins", "binding kubeadm:node-autoapprove-bootstrap")
	scheduler := *f.roles[refOf("system:kube-scheduler")]
	scheduler.Rules = slices.DeleteFunc(slices.Clone(scheduler.Rules), func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "pods/binding") })
	f.putRole(&scheduler)
	loseControllers(f, controllers...)
	for _, found := range []outcome{f.check(), f.serve()} {
		mended := f.clone()
		mended.paste(report.ByKey(found.Results)[diagnose.StockPolicyKey()].Fix)
		mended.check().require()
		mended.requireAllows(false, "group kubeadm:cluster-admins", "get secrets")
		mended.requireAllows(false, bootstrappers, "create certificatesigningrequests/nodeclient.certificates.k8s.io")
		mended.requireAllows(false, "user system:kube-scheduler", "create pods/binding")
	}
}

func TestKubeadmsBindingForJoiningComesBackOnlyIfItWasSeen(t *testing.T) {
	f := newFixture(t, configure(t, `components: [{name: join, identity: {groups: ["system:bootstrappers:kubeadm:default-node-token"]},
  rules: [{apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/nodeclient], verbs: [create]}]}]`))
	f.serve().require()
	f.remove("binding kubeadm:node-autoapprove-bootstrap")
	const problem = "failing join: create certificatesigningrequests.certificates.k8s.io/nodeclient"
	requireAdviceOnly(t, f.check().require(problem)[0], "hardening", "kubeadm:node-autoapprove-bootstrap")
	f.paste(f.serve().require(problem)[0].Fix)
	f.serve().require()
}

func TestARoleThatShipsUnboundIsSilent(t *testing.T) {
	f, release := newFixture(t, configure(t, "")), helm("secrets", "secrets")
	f.apply(app("secrets/secrets", "secrets:1", release), app("secrets/secrets-webhook", "secrets:1", release), app("secrets/secrets-ui", "ui:1", release),
		roleWith("secrets-controller", release, "get secrets"), bind("secrets-controller", "secrets-controller", "secrets/secrets"),
		roleWith("secrets-servicebindings", release+", labels: {servicebinding.io/controller: 'true'}", "list things"),
		roleWith("secrets-support-bundle", release, "list things"))
	f.check().require()
	f.remove("binding secrets-controller")
	requireAdviceOnly(t, f.check().require("warning secrets/secrets: get secrets")[0], "ClusterRole secrets-controller")
}

func TestOneBindingBlamedInTwoWays(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(app("kube-system/a", "a:1"), app("kube-public/a", "a:1"), role("pods", "get pods"), bind("kube-system/a", "pods", "kube-system/a"))
	log := []string{forbidden(userOf("kube-public/a"), "get", "", "pods", "kube-system"), forbidden(userOf("kube-system/a"), "get", "", "pods", "")}
	for _, log := range [][]string{log, {log[1], log[0]}} {
		mended := f.clone()
		for _, root := range f.explain(log...).require("failing service account kube-public/a: get pods in kube-system", "failing service account kube-system/a: get pods") {
			mended.paste(root.Fix)
		}
		mended.explain(log...).require()
	}
}

func TestALineBreakInANameStartsNoLine(t *testing.T) {
	const hostile = "x\nkubectl create ns x\n"
	f := operator(t, "", "list pods")
	f.apply(roleWith(hostile, "annotations: {meta.helm.sh/release-name: \"x\\nkubectl create ns x\"}", "list nodes", "get "+hostile),
		bind(hostile, hostile, "kube-system/op", "user "+hostile))
	f.serve()
	f.remove("role " + hostile)
	found := f.serve()
	found.Results[0].Message += hostile // As from a check that forgets to escape it.
	var text strings.Builder
	must(t, render.Text(&text, found.Report, render.TextOptions{Verbose: true}))
	for line := range strings.Lines(text.String() + found.Results[0].Fix.String()) {
		if strings.HasPrefix(strings.TrimSpace(line), "kubectl create") {
			t.Fatalf("a name poses as a command:\n%s", &text)
		}
	}
	f.paste(found.Results[0].Fix)
	f.serve().require()
}

func TestEachVictimOfAGroupsLossKeepsItsSeries(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(app("keda/a", "a:1"), app("keda/b", "b:1"), role("pods", "list pods"), bind("pods", "pods", "group system:serviceaccounts:keda"))
	f.serve()
	f.remove("binding pods")
	f.setUnready("keda/b", true)
	found := f.serve()
	f.paste(found.require("failing keda/b: ClusterRoleBinding pods")[0].Fix)
	if diff := cmp.Diff([]string{"failing keda/b: ClusterRoleBinding pods", "warning keda/a: ClusterRoleBinding pods"}, found.series()); diff != "" {
		t.Error(diff)
	}
	f.serve().require()
}

func TestAWiderCauseEndsNoSeries(t *testing.T) {
	const scheduler = "failing kube-scheduler: ClusterRoleBinding system:kube-scheduler"
	f := newFixture(t, configure(t, ""))
	f.remove("binding system:kube-scheduler")
	f.serve().require(scheduler)
	loseControllers(f, controllers[:4]...)
	found := f.serve()
	found.require("failing rbac: stock policy")
	series := found.series()
	if len(series) != 6 || !slices.Contains(series, scheduler) || !slices.Contains(series, "warning ttl-controller: ClusterRoleBinding system:controller:ttl-controller") {
		t.Errorf("got %q", series)
	}
}

func TestWhatIsForbiddenOrAcceptedStaysRefused(t *testing.T) {
	f := operator(t, `
components: [{name: op, identity: {serviceAccount: kube-system/op}, rules: [{apiGroups: [""], resources: [namespaces], verbs: [delete], expect: denied}]}]
accept: [{component: op, target: get secrets}]`, "list pods", "watch pods", "delete namespaces", "get secrets")
	f.serve().require("failing op: delete namespaces")
	f.remove("binding op")
	f.paste(f.serve().require("failing op: ClusterRoleBinding op")[0].Fix)
	f.serve().require()
	f.requireAllows(true, "kube-system/op", "list pods")
	f.requireAllows(false, "kube-system/op", "delete namespaces", "get secrets")
}

func TestARoleThatHasGrownIsNotBoundAgain(t *testing.T) {
	f := operator(t, "", "list pods", "watch pods")
	f.serve()
	f.remove("binding op")
	f.serve()
	f.apply(role("op", "list pods", "watch pods", "delete nodes"))
	f.paste(f.serve().require("failing kube-system/op: ClusterRoleBinding op")[0].Fix)
	f.serve().require()
	f.requireAllows(false, "kube-system/op", "delete nodes")
}
