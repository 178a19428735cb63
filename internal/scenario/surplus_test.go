package scenario

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
)

// pasteAll pastes every command of a report, as someone in a hurry would.
func (f *fixture) pasteAll(o outcome) {
	f.t.Helper()
	for _, root := range o.roots() {
		if root.Fix.Script() != "" {
			f.paste(root.Fix)
		}
	}
}

func audited(user, group, verb, resource string) string {
	return fmt.Sprintf(`{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":"Metadata","auditID":"1","stage":"ResponseComplete",`+
		`"requestURI":"/api/v1/x","verb":%q,"user":{"username":%q,"groups":[%q]},"objectRef":{"resource":%q},`+
		`"responseStatus":{"code":403},"annotations":{"authorization.k8s.io/decision":"forbid"}}`, verb, user, group, resource)
}

func TestARevokedAdministratorGetsNothingBack(t *testing.T) {
	f := newFixture(t, configure(t, `components: [{name: ci, identity: {user: kubernetes-admin, groups: ["kubeadm:cluster-admins"]},
  rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}]`))
	f.remove("binding kubeadm:cluster-admins")
	requireAdviceOnly(t, f.check().require("failing ci: list pods")[0], "hardening")
	explained := f.explain(audited("kubernetes-admin", "kubeadm:cluster-admins", "list", "nodes"))
	explained.require("failing ci: ClusterRoleBinding kubeadm:cluster-admins")
	f.pasteAll(explained)
	var manifest strings.Builder
	must(t, render.Manifest(&manifest, explained.Report))
	f.apply(manifest.String())
	f.requireAllows(false, "user kubernetes-admin", "get secrets", "list nodes")
}

func TestAPersonsRefusalChoosesNoGrant(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	found := f.explain(audited("jane", "tenants", "delete", "namespaces"))
	requireAdviceOnly(t, found.require("warning user jane (group tenants): delete namespaces")[0], "review this grant")
}

func TestARequestInOneNamespaceIsNotGrantedInAll(t *testing.T) {
	f := newFixture(t, configure(t, `components: [{name: widgets, identity: {serviceAccount: ops/widgets},
  rules: [{apiGroups: [""], resources: [secrets], verbs: [get], namespace: ops}]}]`))
	f.apply(app("ops/widgets", "widgets:1"), bind("widgets", "widgets", "ops/widgets"))
	f.pasteAll(f.check())
	f.check().require("warning widgets: ClusterRoleBinding widgets")
	f.requireAllows(false, "ops/widgets", "get secrets")
}

func TestATenantDoesNotNameTheRoleThatAFixMakes(t *testing.T) {
	f := newFixture(t, configure(t, `components: [{name: w, identity: {serviceAccount: ops/w},
  rules: [{apiGroups: [""], resources: [secrets], verbs: [get], namespace: team-a}]}]`))
	f.apply(app("ops/w", "w:1"), bind("team-a/w", "team-a/planted", "ops/w"))
	if f.pasteAll(f.serve()); f.roles[refOf("team-a/planted")] != nil {
		t.Error("the fix made the tenant's role")
	}
}

func TestATenantDoesNotTakeOverThePlatformsProblem(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(app("team-a/app", "app:1"), bind("delegate", "system:auth-delegator", "team-a/app"), bind("team-a/x", "x", "team-a/app"))
	f.apply(app("kube-system/op", "op:1"), role("x", "list pods", "watch pods", "list nodes"), bind("op", "x", "kube-system/op"))
	f.serve()
	f.apply(role("x", "list nodes"))
	f.serve().require("warning kube-system/op: ClusterRole x")
}

func TestAnOpenDoorHidesNoLoss(t *testing.T) {
	for _, isOpenFirst := range []bool{true, false} {
		f, open := operator(t, "", "list pods", "watch pods"), bind("open", "cluster-admin", "group system:serviceaccounts")
		if isOpenFirst {
			f.apply(open)
		}
		f.serve()
		f.remove("binding op")
		f.serve()
		f.apply(open)
		f.serve().require("failing everyone/system:serviceaccounts: impersonate users")
		f.remove("binding open")
		f.paste(f.serve().require("failing kube-system/op: ClusterRoleBinding op")[0].Fix)
		f.requireAllows(false, "kube-system/op", "get secrets")
	}
}

func TestTwoFixesTogetherGiveNoMoreThanEachAlone(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(app("kube-system/a", "a:1"), app("kube-system/b", "b:1"), role("x", "get secrets", "list nodes"), bind("a", "x", "kube-system/a"))
	f.serve()
	f.apply(role("x", "list nodes"), bind("b", "x", "kube-system/b"))
	f.serve()
	f.remove("binding b")
	f.pasteAll(f.serve())
	f.serve().require()
	f.requireAllows(false, "kube-system/b", "get secrets")
}

func TestARestoredRoleNamesAllWhomItReachesAndNeverEveryone(t *testing.T) {
	f := operator(t, "", "list pods", "delete nodes")
	f.serve()
	f.apply(role("op", "list pods"), bind("people", "op", "user a", "user b", "user c", "user d", "user e", "user f", "user g"))
	requireSays(t, f.serve().require("warning kube-system/op: delete nodes")[0].Fix.Prose(), "user a", "user g")
	f.apply(bind("all", "op", "group system:authenticated"))
	f.pasteAll(f.serve())
	f.serve().require()
	f.requireAllows(false, "group system:authenticated", "delete nodes")
}

func TestGivingBackFullControlHasACaution(t *testing.T) {
	f := operator(t, "", "list pods")
	f.apply(bind("temporary", "cluster-admin", "kube-system/op"))
	f.serve()
	f.remove("binding temporary")
	requireSays(t, f.serve().roots()[0].Fix.Prose(), "Caution: ClusterRole cluster-admin", "on purpose")
}

func TestManyLossesOfOneAccountAreAllMended(t *testing.T) {
	f := operator(t, "", "list pods")
	var requests []string
	for i := range 20 {
		name := fmt.Sprint("r", i)
		requests = append(requests, "get "+name)
		f.apply(role(name, requests[i]), bind(name, name, "kube-system/op"))
	}
	f.serve()
	for i := range requests {
		f.remove(fmt.Sprint("binding r", i))
	}
	for range 5 {
		f.pasteAll(f.serve())
	}
	f.requireAllows(true, "kube-system/op", requests...)
}

func TestOneDeletedRoleIsOneProblem(t *testing.T) {
	const accounts = 800
	f := newFixture(t, configure(t, ""))
	f.apply(role("x", "list pods", "watch pods"))
	for i := range accounts {
		account := fmt.Sprintf("kube-system/a%03d", i)
		f.apply(app(account, "a:1"), bind(refOf(account).Name, "x", account))
	}
	start := time.Now()
	f.serve()
	healthy := time.Since(start)
	f.remove("role x")
	found := f.serve()
	if broken := time.Since(start) - healthy; broken > 100*healthy {
		t.Errorf("it took %s, against %s when healthy", broken, healthy)
	}
	f.paste(found.require("failing kube-system/a000: ClusterRoleBinding a000", "warning rbac: further bindings")[0].Fix)
	f.serve().require()
	if series := found.series(); len(slices.Compact(series)) < accounts {
		t.Errorf("%d series", len(series))
	}
}

func TestNoTwoSeriesHaveOneKey(t *testing.T) {
	f := newFixture(t, configure(t, `components:
  - {name: a, identity: {serviceAccount: kube-system/a}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
  - name: b
    identity: {serviceAccount: kube-system/b}
    rules: [{apiGroups: [""], resources: [pods], verbs: [list]}, {apiGroups: [""], resources: [nodes], verbs: [get, watch]}]`))
	f.apply(app("kube-system/a", "a:1"), app("kube-system/b", "b:1"), role("x", "list pods", "list nodes"), bind("x", "x", "kube-system/a", "kube-system/b"))
	f.observe()
	f.apply(role("x", "list nodes"))
	if series := f.serve().series(); len(slices.Compact(slices.Clone(series))) != len(series) {
		t.Errorf("got %q", series)
	}
}
