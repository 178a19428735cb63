package scenario

import (
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

func TestWithNoHistory(t *testing.T) {
	f, release := newFixture(t, configure(t, "")), helm("ops", "sprockets")
	f.apply(app("ops/sprockets", "sprockets:1", release), roleWith("sprockets", release, "list pods", "watch pods"),
		bind("sprockets", "sprockets", "ops/sprockets"), roleWith("sprockets-viewer", release, "get nodes"), app("kube-system/site", "nginx"))
	f.check().require()

	unbound := f.clone()
	unbound.remove("binding sprockets")
	requireAdviceOnly(t, unbound.check().require("warning ops/sprockets: ClusterRole sprockets")[0], "Helm release ops/sprockets")
	// Once the workload says that it is refused, the role is more than a guess.
	unbound.warn("ops/sprockets", "list", "pods")
	unbound.paste(unbound.check().roots()[0].Fix)
	unbound.check().require()

	f.remove("account ops/sprockets")
	f.paste(f.check().require("failing ops/sprockets: serviceaccount/ops/sprockets")[0].Fix)
	f.remove("role sprockets")
	requireAdviceOnly(t, f.check().require("warning ops/sprockets: ClusterRoleBinding sprockets")[0], "Restore the role")
}

func TestTheConfigAddsAndExcludes(t *testing.T) {
	for config, want := range map[string]string{
		"": "failing kube-system/orphan: serviceaccount/kube-system/orphan",
		"workloads: {watch: [team-*], exclude: [kube-system/orphan]}": "failing team-a/orphan: serviceaccount/team-a/orphan",
	} {
		f := newFixture(t, configure(t, config))
		f.apply(app("team-a/orphan", "nginx"), app("kube-system/orphan", "nginx"))
		f.remove("account team-a/orphan", "account kube-system/orphan")
		f.check().require(want)
	}
}

func TestAnImageThatTheConfigDescribesNeedsVouching(t *testing.T) {
	const described = "components: [{name: shop, workload: {containers: [{image: shop}]}, rules: [{apiGroups: [''], resources: [secrets], verbs: [list]}]}]\n"
	f := newFixture(t, configure(t, described+"workloads: {watch: [shop]}"))
	f.apply(app("team-a/app", "shop:1"), app("shop/app", "shop:1"))
	roots := f.check().require("failing shop: list secrets", "warning shop/team-a/app: list secrets")
	requireAdviceOnly(t, roots[1], "workloads.watch")
	f.paste(roots[0].Fix)
	f.requireAllows(false, "team-a/app", "list secrets")
}

func TestHarmlessChanges(t *testing.T) {
	f := operator(t, "", "list pods", "get configmaps")
	f.serve()
	f.apply(role("read", "list pods"), bind("read", "read", "kube-system/op"), role("write", "* configmaps"), bind("write", "write", "kube-system/op"))
	f.remove("binding op", "role op")
	f.serve().require()
	f.apply(bind("group", "read", "group system:serviceaccounts:kube-system"))
	f.remove("binding read")
	f.serve().require()
	f.remove("workload kube-system/op", "binding group", "binding write")
	f.serve().require()
}

func TestTwoCausesAreMendedApart(t *testing.T) {
	f := newFixture(t, configure(t, `components: [{name: agent, identity: {serviceAccount: default/agent},
  rules: [{apiGroups: [""], resources: [pods, nodes], verbs: [list, watch]}]}]`))
	f.apply(role("agent", "list pods", "watch pods"), bind("agent", "agent", "elsewhere/agent"))
	f.paste(f.check().require("failing agent: ClusterRoleBinding agent", "failing agent: grants")[0].Fix)
	f.paste(f.check().require("failing agent: ClusterRole agent")[0].Fix)
	f.check().require()
}

func TestABrokenBindingKeepsItsKey(t *testing.T) {
	f := newFixture(t, configure(t, `
components:
  - {name: first, identity: {user: first, groups: [crew]}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
  - {name: second, identity: {user: second, groups: [crew]}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}`))
	f.apply(role("crew", "list pods"), bind("crew", "crew", "group crew"))
	f.serve().require()
	f.remove("role crew")
	for _, user := range []string{"first", "second"} { // It hurts two, then one, then none.
		f.serve().require("failing first: ClusterRoleBinding crew")
		f.apply(bind(user, "cluster-admin", "user "+user))
	}
	f.serve().require("warning first: ClusterRoleBinding crew")
}

func TestWhatIsLeftOutOfTheStockOnPurposeIsSilent(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.remove("binding system:controller:route-controller") // It does not run.
	emptied := &rbac.Role{Ref: refOf("system:controller:ttl-controller")}
	f.putRole(emptied)
	f.check().require("warning ttl-controller: ClusterRole system:controller:ttl-controller")
	f.putRole(&rbac.Role{Ref: emptied.Ref, Meta: rbac.Meta{Annotations: "rbac.authorization.kubernetes.io%2Fautoupdate=false"}})
	f.check().require()
	f.putRole(emptied)
	f.apply(bind("cover", "cluster-admin", "kube-system/ttl-controller"))
	f.check().require()
}
