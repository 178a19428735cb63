package scenario

import (
	"context"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/compare"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const frozen = rbac.Tags("rbac.authorization.kubernetes.io%2Fautoupdate=false")

// proposal is what preflight is given.
func (f *fixture) proposal(applied, replaced string) compare.Change {
	f.t.Helper()
	c := compare.Change{
		Applied: manifest.NewSet("default"), Replaced: manifest.NewSet("default"),
		Today: f.objects(), Minor: f.minor, Watch: f.settings.Watch(), Plan: f.planner.Predict, Now: f.now,
	}
	must(f.t, c.Applied.Read("new.yaml", strings.NewReader(applied)))
	must(f.t, c.Replaced.Read("old.yaml", strings.NewReader(replaced)))
	return c
}

// predict returns what preflight says of an upgrade.
func (f *fixture) predict(minor config.Minor, manifests ...string) outcome {
	f.t.Helper()
	found, err := f.proposal(strings.Join(manifests, "\n---\n"), "").Upgrade(context.Background(), minor, f.check().Report)
	must(f.t, err)
	return outcome{found, f.t}
}

// upgrade starts an API server of another version.
func (f *fixture) upgrade(minor config.Minor) {
	f.t.Helper()
	p, err := f.planner.Predict(context.Background(), f.observe(), minor)
	must(f.t, err)
	f.roles, f.bindings = f.policy().Reconciled(p.Stock).Objects()
	f.minor, f.filled = minor, nil
}

// edit changes a copy of a role.
func (f *fixture) edit(name string, change func(*rbac.Role)) {
	role := *f.roles[refOf(name)]
	change(&role)
	f.putRole(&role)
}

func (f *fixture) freeze(name string) { f.edit(name, func(r *rbac.Role) { r.Annotations = frozen }) }

func (f *fixture) copyScheduler(to string) {
	f.putRole(&rbac.Role{Ref: refOf(to), Rules: f.roles[refOf("system:kube-scheduler")].Rules})
}

func withoutResource(resource string) func(*rbac.Role) {
	return func(r *rbac.Role) {
		r.Rules = rbac.Subtract(r.Rules, []rbacv1.PolicyRule{{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{resource}}})
	}
}

func (o outcome) notice(target string) string {
	return report.ByKey(o.Results)[report.Key{Check: report.CheckUpgrade, Component: "kubernetes", Target: target}].Message
}

func TestEveryUpgradeOfAStockClusterIsSilent(t *testing.T) {
	newest, err := profile.NewestMinor()
	must(t, err)
	e := configure(t, "")
	for from := 20; from <= newest; from++ {
		f := newFixtureAt(t, e, from)
		f.apply(app("kube-system/kube-proxy", "kube-proxy"))
		f.predict(config.Minor(min(from+3, newest))).require()
	}
}

func TestAFrozenSchedulerIsNamedBeforeAndAfter(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.edit("system:kube-scheduler", withoutResource("tokenreviews"))
	f.freeze("system:kube-scheduler")
	f.check().require()

	root := f.predict(37).require("failing kube-scheduler: ClusterRole system:kube-scheduler")[0]
	requireSays(t, root.Message, `autoupdate: "false"`, "From 1.36, user system:kube-scheduler may not", "resourceclaims.resource.k8s.io/binding",
		"From 1.37, user system:kube-scheduler may not: get/list/watch devicetaintrules")

	unfixed := f.clone()
	unfixed.upgrade(37)
	requireSays(t, unfixed.check().require("failing kube-scheduler: ClusterRole system:kube-scheduler")[0].Message, "devicetaintrules")

	f.paste(root.Fix)
	f.predict(37).require()
	f.upgrade(37)
	f.check().require()
	f.requireAllows(true, "user system:kube-scheduler", "list devicetaintrules.resource.k8s.io")
	f.requireAllows(false, "user system:kube-scheduler", "create tokenreviews.authentication.k8s.io")
}

func TestAFrozenControllerCountsOnlyIfItRuns(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.freeze("system:controller:node-controller")
	f.predict(37).require()
	f.accounts[refOf("kube-system/node-controller")] = &kube.Account{}
	f.paste(f.predict(37).require("warning node-controller: ClusterRole system:controller:node-controller")[0].Fix)
	f.predict(37).require()
}

func TestOtherFrozenObjectsAreNamed(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.freeze("system:aggregate-to-view")
	f.freeze("system:heapster") // No version adds to it.
	f.freeze("system:node")     // No one holds it.
	roots := f.predict(37).roots()
	if len(roots) != 1 {
		t.Fatalf("want one root, got %v", roots)
	}
	requireSays(t, roots[0].Message, "ClusterRole system:aggregate-to-view", "events.events.k8s.io")

	f = newFixtureAt(t, configure(t, ""), 30)
	binding := *f.bindings[refOf("kube-system/system::leader-locking-kube-controller-manager")]
	binding.Annotations = frozen
	f.putBinding(&binding)
	requireSays(t, f.predict(31).require("warning rbac: " + binding.String())[0].Message, "leader-election-controller")
}

func TestAProgramUnderARoleOfItsOwn(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.copyScheduler("ours")
	f.apply(app("kube-system/second", "example.org/kube-scheduler:v1.34.3"), bind("ours", "ours", "kube-system/second"))
	root := f.predict(37).require("failing kube-system/second: ClusterRole ours")[0]
	requireSays(t, root.Message, "is used in place of the stock ClusterRole system:kube-scheduler", "devicetaintrules")
	f.paste(root.Fix)
	f.predict(37).require()

	f = newFixtureAt(t, configure(t, ""), 32)
	f.remove("binding kubeadm:node-proxier")
	f.apply(app("kube-system/proxy", "kube-proxy"), bind("proxy", "proxy", "kube-system/proxy"),
		role("proxy", "list services", "watch services", "get nodes", "list endpointslices.discovery.k8s.io", "watch endpointslices.discovery.k8s.io"))
	requireSays(t, f.predict(33).require("warning kube-system/proxy: ClusterRole proxy")[0].Message, "From 1.33", "servicecidrs")
}

func TestARoleThatOthersHoldIsNotWidened(t *testing.T) {
	for _, shared := range []string{"view", "reader"} {
		f := newFixture(t, configure(t, ""))
		f.apply(app("kube-system/second", "kube-scheduler"), role("reader", "get *.*", "list *.*", "watch *.*"),
			bind("reads", shared, "kube-system/second"), bind("audit", shared, "group auditors"),
			role("writes", "create pods/binding", "delete pods", "patch pods/status", "update pods/status", "get nodes", "list nodes", "watch nodes",
				"create tokenreviews.authentication.k8s.io", "create subjectaccessreviews.authorization.k8s.io", "create leases.coordination.k8s.io"),
			bind("writes", "writes", "kube-system/second"), bind("others", "writes", "user other"))
		for _, root := range f.predict(37).roots() {
			f.paste(root.Fix)
		}
		f.requireAllows(true, "kube-system/second", "delete resourceclaims.resource.k8s.io")
		f.requireAllows(false, "group auditors", "delete resourceclaims.resource.k8s.io")
		f.requireAllows(false, "user other", "delete resourceclaims.resource.k8s.io")
	}
}

func TestAPartOfAnothersRoleIsNotWidened(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.copyScheduler("ours")
	f.edit("ours", func(r *rbac.Role) { r.Labels = "team=batch" })
	f.apply(app("kube-system/second", "kube-scheduler"), bind("ours", "ours", "kube-system/second"), bind("batch", "batch", "group batch"),
		strings.Replace(role("batch"), "rules:", "aggregationRule: {clusterRoleSelectors: [{matchLabels: {team: batch}}]}, rules:", 1))
	for _, root := range f.predict(37).roots() {
		if root.Fix.Script() != "" {
			f.paste(root.Fix)
		}
	}
	f.requireAllows(true, "kube-system/second", "delete resourceclaims.resource.k8s.io")
	f.requireAllows(false, "group batch", "delete resourceclaims.resource.k8s.io")
}

func TestEveryHolderOfAFrozenRoleIsNamed(t *testing.T) {
	f := newFixtureAt(t, configure(t, ""), 32)
	f.freeze("system:node-proxier")
	f.apply(strings.Replace(app("kube-system/kube-proxy", "kube-proxy-amd64"), "Deployment", "DaemonSet", 1))
	f.predict(33).require("warning kube-proxy: ClusterRole system:node-proxier")
	f.upgrade(34)
	f.paste(f.check().require("warning kube-proxy: ClusterRole system:node-proxier")[0].Fix)
	f.requireAllows(true, "kube-system/kube-proxy", "list servicecidrs.networking.k8s.io")
}

func TestAnOlderCopyCatchesUpWhole(t *testing.T) {
	f := newFixtureAt(t, configure(t, ""), 35)
	f.copyScheduler("ours")
	f.apply(app("kube-system/second", "kube-scheduler"), bind("ours", "ours", "kube-system/second"))
	f.upgrade(36)
	f.paste(f.predict(37).require("failing kube-system/second: ClusterRole ours")[0].Fix)
	f.requireAllows(true, "kube-system/second", "list devicetaintrules.resource.k8s.io", "update resourceclaims/binding.resource.k8s.io")
}

func TestAnOldRuleThatWasTakenOutOfAFrozenRoleIsSilent(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.accounts[refOf("kube-system/disruption-controller")] = &kube.Account{}
	f.edit("system:controller:disruption-controller", withoutResource("pods/status"))
	f.freeze("system:controller:disruption-controller")
	f.check().require()
}

func TestACopyOfAStockRoleIsAGuess(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.copyScheduler("unbound")
	f.copyScheduler("ours")
	f.apply(bind("ours", "ours", "user batch"), bind("root", "cluster-admin", "user root"), bind("stock", "system:kube-scheduler", "user other"))
	requireAdviceOnly(t, f.predict(37).require("warning user batch: ClusterRole ours")[0], "devicetaintrules")

	// A tenant's image proves nothing.
	f.apply(app("team/sly", "kube-scheduler"), bind("ours", "ours", "team/sly"))
	requireAdviceOnly(t, f.predict(37).require("warning team/sly: ClusterRole ours")[0])
}

func TestExecOverWebSocketsNeedsCreate(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(role("debug", "get pods", "get pods/exec", "get pods/portforward", "create pods/portforward"), bind("debug", "debug", "group support", "user ann"),
		role("reader", "get *.*"), bind("reader", "reader", "group auditors"),
		role("both", "get pods/attach"), role("more", "create pods/attach"), bind("both", "both", "user bob"), bind("more", "more", "user bob"))
	f.predict(34).require()
	root := f.predict(37).require("warning group support: ClusterRole debug")[0]
	requireSays(t, root.Message, "From 1.35, group support, user ann may not: create pods/exec.")
	requireSays(t, root.Fix.Prose(), "only meant to read")
	f.paste(root.Fix)
	f.predict(37).require()
	f.requireAllows(true, "user ann", "create pods/exec")
	f.requireAllows(false, "user ann", "create pods/attach")
	f.requireAllows(false, "group auditors", "create pods/exec")

	f.apply(role("team/shell", "get pods/exec"), bind("team/shell", "team/shell", "user cy"))
	requireAdviceOnly(t, f.predict(35).require("warning user cy: create pods/exec in team")[0])
	f.remove("binding team/shell")
	f.apply(role("open", "get pods/attach"), bind("open", "open", "group system:authenticated"))
	for _, root := range f.predict(35).roots() {
		requireAdviceOnly(t, root)
	}
}

func TestNodesLoseTheirReadsOfOthers(t *testing.T) {
	f := newFixtureAt(t, configure(t, `components:
  - name: agent
    identity: {user: "system:node:$(NODE_NAME)", groups: ["system:nodes"]}
    rules: [{apiGroups: [""], resources: [nodes], verbs: [list], severity: warning}]`), 30)
	f.predict(31).require()
	requireSays(t, f.predict(33).require("warning agent: list nodes")[0].Message, "From 1.32")
}

func TestNoticesAreOfTheVersionsBetween(t *testing.T) {
	f := newFixtureAt(t, configure(t, ""), 23)
	requireSays(t, f.predict(25).notice("token Secrets"), "From 1.24")
	f.upgrade(24)
	if got := f.predict(25).notice("token Secrets"); got != "" {
		t.Errorf("a notice of the past: %s", got)
	}
	f = newFixture(t, configure(t, ""))
	requireSays(t, f.predict(37).notice("kubeadm:apiserver-kubelet-client"), "From 1.35")
	f.apply(app("kube-system/driver", "driver"), role("driver", "patch resourceclaims/status.resource.k8s.io"), bind("driver", "driver", "kube-system/driver"))
	requireSays(t, f.predict(36).notice("device status"), "Deployment kube-system/driver")
	f.apply(role("driver", "patch resourceclaims/status.resource.k8s.io", "create pods/binding"))
	requireAdviceOnly(t, f.predict(36).require("warning kube-system/driver: patch resourceclaims.resource.k8s.io/binding")[0])
}

func TestAnUpgradeNamesWhatIsFailingAlready(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.remove("binding system:controller:ttl-controller") // A warning, which the upgrade mends.
	f.predict(35).require()
	f.remove("binding system:controller:job-controller")
	f.predict(35).require("failing job-controller: ClusterRoleBinding system:controller:job-controller")
}

func TestManifestsAreTriedWithTheUpgrade(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(role("debug", "get pods/exec"), bind("debug", "debug", "user ann"))
	f.predict(37, role("debug", "get pods/exec", "create pods/exec"), bind("new", "system:cluster-trust-bundle-discovery", "user ann")).require()
	// Until they are applied, the role is another's.
	f.apply(role("ops", "get pods"), bind("ops", "ops", "group everybody"))
	changed := f.predict(37, role("debug", "get pods"), role("ops", "get pods/exec"), bind("ops", "ops", "user bob"))
	requireAdviceOnly(t, changed.require("warning user bob: create pods/exec")[0], "the rules belong in them")
	f.predict(37, bind("lost", "nothing", "user ann")).require("warning user ann: create pods/exec", "failing rbac: ClusterRoleBinding lost")
}

func TestAnEarlyPatchIsNotHeldToALaterOne(t *testing.T) {
	f := madeByServer(t, 28)
	const name = "system:controller:statefulset-controller"
	f.edit(name, withoutResource("pods/finalizers"))
	f.edit(name, func(r *rbac.Role) {
		r.Rules = rbac.Subtract(r.Rules, rbac.RulesFor([]report.Request{requestOf("list persistentvolumeclaims")}))
	})
	f.check().require()
	f.edit(name, func(r *rbac.Role) { r.Manager = "kubectl-edit" })
	f.check().require("warning statefulset-controller: list persistentvolumeclaims")
}

// madeByServer returns a cluster whose stock roles have their API server for a field manager.
func madeByServer(t *testing.T, minor int) *fixture {
	f := newFixtureAt(t, configure(t, ""), minor)
	for ref := range f.roles {
		f.edit(strings.TrimPrefix(ref.Namespace+"/"+ref.Name, "/"), func(r *rbac.Role) { r.Manager = "k3s" })
	}
	return f
}

func TestANewerServerIsHeldToTheNewestKnownPolicy(t *testing.T) {
	f := madeByServer(t, 99)
	f.edit("system:controller:ttl-controller", withoutResource("nodes")) // As that version may have.
	f.remove("role system:controller:route-controller", "binding system:controller:route-controller", "role system:basic-user", "binding system:basic-user")
	f.check().require()

	f.edit("system:controller:ttl-controller", func(r *rbac.Role) { r.Manager = "kubectl-edit" })
	root := f.check().require("warning ttl-controller: ClusterRole system:controller:ttl-controller")[0]
	requireSays(t, root.Fix.Prose(), "restart an API server")
	f.paste(root.Fix)

	f.remove("role system:controller:ttl-controller", "binding system:controller:ttl-controller")
	f.paste(f.check().require("warning ttl-controller: ClusterRoleBinding system:controller:ttl-controller")[0].Fix)
	f.check().require()
}

func TestALossThatWasSeenNeedsNoTable(t *testing.T) {
	f := madeByServer(t, 99)
	const name, stock = "system:controller:novel", "labels: {kubernetes.io/bootstrapping: rbac-defaults}"
	f.accounts[refOf("kube-system/novel")] = &kube.Account{}
	f.apply(roleWith(name, stock, "list widgets", "patch widgets"), strings.Replace(bind(name, name, "kube-system/novel"), ", }", ", "+stock+"}", 1))
	f.serve().require()

	f.remove("role "+name, "binding "+name)
	f.serve().require("warning novel: ClusterRoleBinding " + name)
	f.replacePod()
	f.paste(f.pass(48 * time.Hour).require("warning novel: ClusterRoleBinding " + name)[0].Fix)
	f.serve().require()
	f.requireAllows(true, "kube-system/novel", "list widgets", "patch widgets")
}
