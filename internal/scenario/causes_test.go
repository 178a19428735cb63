package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// grantsOf lists each request that a subject's bindings give it.
func (f *fixture) grantsOf(subject string) []string {
	var grants []string
	for _, grant := range f.policy().Grants(subjectOf(subject)) {
		if grant.Role == nil {
			continue
		}
		for _, rule := range grant.Role.Rules {
			for request := range rbac.Requests(rule, grant.Binding.Namespace) {
				grants = append(grants, request.String())
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(grants)))
}

func (f *fixture) requireGrants(subject string, want []string) {
	f.t.Helper()
	if diff := cmp.Diff(want, f.grantsOf(subject)); diff != "" {
		f.t.Fatalf("the grants of %s (-want +got):\n%s", subject, diff)
	}
}

// reviewed lists the components whose names start with one of prefixes, and that have had a review pass.
func (o outcome) reviewed(prefixes ...string) []string {
	var names []string
	for _, r := range o.Results {
		isWanted := slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(r.Component, prefix) })
		if isWanted && r.Check == report.CheckPermission && r.Status == report.OK {
			names = append(names, r.Component)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// wording is all that a result says.
func wording(r report.Result) string { return r.Message + "\n" + r.Impact + "\n" + r.Fix.String() }

func TestAddonsAsTheirMakersShipThem(t *testing.T) {
	// Each loss is a component, a role, and the resource that it loses.
	const (
		tokens  = " calico-node serviceaccounts/token"
		noNodes = "calico-kube-controllers calico-kube-controllers nodes"
	)
	e := configure(t, "")
	for files, losses := range map[string][]string{
		"calico-3.32.1":     {"calico-node" + tokens, "calico-cni calico-cni-plugin clusterinformations", noNodes},
		"canal-3.32.1":      {"canal" + tokens, "calico-cni calico-node namespaces", noNodes},
		"rke2-canal-3.32.1": {"canal" + tokens, "calico-cni calico-node clusterinformations"},
		"calico-3.25.2 flannel-0.28.9 rke2-cilium-1.20.102 metrics-server-0.9.0 cert-manager-1.21.1": {
			"calico-node" + tokens, "calico-cni calico-node ipamblocks", noNodes,
			"flannel flannel nodes/status",
			"cilium cilium ciliumnodes", "cilium-operator cilium-operator leases",
			"metrics-server system:metrics-server nodes/metrics",
			"cert-manager kube-system/cert-manager:leaderelection leases",
			"cert-manager-cainjector cert-manager-cainjector validatingwebhookconfigurations",
			"cert-manager-webhook cert-manager/cert-manager-webhook:dynamic-serving secrets",
		},
	} {
		t.Run(files, func(t *testing.T) {
			f := newFixture(t, e)
			for file := range strings.FieldsSeq(files) {
				manifest, err := os.ReadFile(filepath.Join("../../../shared/addons", file+".yaml"))
				if errors.Is(err, fs.ErrNotExist) {
					t.Skipf("%s is absent: add-ons' own manifests are not part of this repository", file)
				}
				must(t, err)
				f.apply(string(manifest))
			}
			healthy := f.check()
			healthy.require()
			missed := map[string]string{}
			for _, loss := range losses {
				words := strings.Fields(loss)
				missed[words[0]], _, _ = strings.Cut(words[2], "/")
				f.edit(words[1], withoutResource(words[2]))
			}
			found := healthy.reviewed("calico", "canal", "flannel", "cilium", "metrics-server", "cert-manager")
			if !slices.Equal(found, slices.Sorted(maps.Keys(missed))) {
				t.Fatalf("found %v", found)
			}
			broken := f.check()
			for component, resource := range missed {
				if !slices.ContainsFunc(broken.Results, func(r report.Result) bool {
					return r.Component == component && r.Status == report.Failing && r.Reason == report.ReasonDenied &&
						strings.Contains(r.Target, resource)
				}) {
					t.Errorf("%s does not miss %s:\n%s", component, resource, broken)
				}
			}
			f.pasteAll(broken)
			f.check().require()
		})
	}
}

func TestASecondInstallUnderAnUnusualAccount(t *testing.T) {
	const name = "coredns/tenant/resolver"
	f := newFixture(t, configure(t, ""))
	f.apply(app("kube-system/coredns", "coredns:v1.11.1"), bind("resolver", "system:coredns", "tenant/resolver"),
		app("tenant/resolver", "mirror.example:5000/x/mirrored-coredns-coredns@sha256:"+strings.Repeat("a", 64)))
	found := f.check()
	found.require()
	if got := found.reviewed("coredns"); !slices.Equal(got, []string{"coredns", name}) {
		t.Errorf("found %v", got)
	}
	f.remove("account tenant/resolver")
	if root := f.check().require("warning " + name + ": serviceaccount/tenant/resolver")[0]; root.Reason != report.ReasonMissing {
		t.Errorf("got %s", root.Reason)
	}
	f.exporter = configure(t, "disable: ["+name+"]")
	f.check().require()
}

func TestAGrantToADefaultAccountHasACaution(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: flannel, namespace: kube-system},
  spec: {template: {spec: {containers: [{name: flannel, image: flannel/flannel}]}}}}`)
	requireSays(t, wording(f.check().require("failing flannel: grants")[0]),
		"kube-system/default", "Caution: This grants to a default account")
}

func TestEachLossIsRestoredWhetherOrNotItWasSeenHappen(t *testing.T) {
	const op = "widgets/op"
	running := newFixture(t, configure(t, "workloads: {watch: [widgets]}"))
	running.apply(app(op, "op:1"), role("op", "list pods", "list services", "watch services"), bind("op", "op", op))
	running.serve().require()
	before := running.grantsOf(op)
	for _, loss := range []struct {
		fault      func(*fixture)
		root, says string
		reason     report.Reason
	}{
		{func(f *fixture) { f.apply(role("op", "list pods")) }, "warning widgets/op: ClusterRole op", "as of 20", report.ReasonDenied},
		{func(f *fixture) { f.remove("binding op") }, "failing widgets/op: ClusterRoleBinding op", "is gone", report.ReasonDenied},
		{func(f *fixture) { f.remove("role op") }, "failing widgets/op: ClusterRoleBinding op", "as it was seen", report.ReasonRoleMissing},
		{func(f *fixture) { f.remove("account " + op) }, "failing widgets/op: serviceaccount/widgets/op", "", report.ReasonMissing},
	} {
		for _, whileDown := range []bool{false, true} {
			f := running.clone()
			f.replacePod()
			if !whileDown {
				f.serve()
			}
			if loss.fault(f); !whileDown {
				f.serve().require(loss.root)
				f.replacePod()
			}
			root := f.serve().require(loss.root)[0]
			if requireSays(t, wording(root), loss.says); root.Reason != loss.reason {
				t.Errorf("%s: got %s, want %s", loss.root, root.Reason, loss.reason)
			}
			f.paste(root.Fix)
			f.serve().require()
			f.requireGrants(op, before)
		}
	}
}

func TestAStateFileSaysWhyItCannotBeUsed(t *testing.T) {
	for says, content := range map[string]string{
		"not a complete":       `{"kind": "kube-auth-exporter state file", "version": 1, "accou`,
		"upgrade the exporter": `{"kind": "kube-auth-exporter state file", "version": 3}`,
	} {
		_, err := cluster.Decode(strings.NewReader(content), "uid")
		requireSays(t, fmt.Sprint(err), says)
	}
}

func TestAFixGivesBackExactlyWhatWasLost(t *testing.T) {
	const scheduler, backup = "system:kube-scheduler", "default/backup"
	healthy := newFixture(t, configure(t, `components: [{name: backup, identity: {serviceAccount: default/backup},
  rules: [{apiGroups: [""], resources: [pods], verbs: [list, watch]}]}]`))
	healthy.apply(roleWith("backup", helm("default", "backup"), "list pods", "watch pods", "get services"), bind("backup", "backup", backup))
	for _, loss := range []struct {
		fault               func(*fixture)
		subject, root, says string
	}{
		{
			func(f *fixture) { loseControllers(f, "ttl-controller") },
			"kube-system/ttl-controller", "warning ttl-controller: ClusterRoleBinding system:controller:ttl-controller", "",
		},
		{
			func(f *fixture) { f.remove("role " + scheduler) },
			"user " + scheduler, "failing kube-scheduler: ClusterRoleBinding " + scheduler, "names ClusterRole " + scheduler,
		},
		{
			func(f *fixture) { f.remove("binding " + scheduler) },
			"user " + scheduler, "failing kube-scheduler: ClusterRoleBinding " + scheduler, "",
		},
		{
			func(f *fixture) { f.edit(scheduler, withoutResource("deviceclasses")) },
			"user " + scheduler, "failing kube-scheduler: ClusterRole " + scheduler, "deviceclasses.resource.k8s.io",
		},
		{func(f *fixture) { f.remove("binding backup") }, backup, "failing backup: ClusterRole backup", "Helm release default/backup"},
	} {
		f := healthy.clone()
		loss.fault(f)
		root := f.check().require(loss.root)[0]
		requireSays(t, wording(root), loss.says)
		f.paste(root.Fix)
		f.check().require()
		f.requireGrants(loss.subject, healthy.grantsOf(loss.subject))
	}
}

func TestTheStockFixLeavesOutWhatIsAccepted(t *testing.T) {
	f := newFixture(t, configure(t, "accept: [{component: node-join}, {component: 'group kubeadm:cluster-admins'}]"))
	f.serve()
	hardened := []string{"kubeadm:cluster-admins", "kubeadm:node-autoapprove-bootstrap"}
	f.remove("binding "+hardened[0], "binding "+hardened[1], "binding system:kube-scheduler")
	loseControllers(f, controllers...)
	seen := f.serve()
	requireSays(t, wording(seen.require("failing rbac: stock policy")[0]), controllers...)
	f.pasteAll(f.check())
	f.pasteAll(seen)
	f.serve().require()
	for _, name := range hardened {
		if f.bindings[refOf(name)] != nil {
			t.Errorf("the fix has brought back %s", name)
		}
	}
}

func TestATenantsLogChoosesNoGrant(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	f.apply(app("team-b/app", "app:1"), bind("app", "system:auth-delegator", "team-b/app"))
	f.setUnready("team-b/app", true)
	before := f.grantsOf("team-b/app")
	for _, r := range f.explain(forbidden(userOf("team-b/app"), "impersonate", "", "users", "")).Results {
		if r.Fix.Script() != "" {
			f.paste(r.Fix)
		}
	}
	f.requireGrants("team-b/app", before)
}

func TestExplainMendsABindingThatOutlivedItsRole(t *testing.T) {
	const plugin, group = "system:node", "crd.projectcalico.org"
	f := newFixture(t, configure(t, ""))
	f.apply(role("calico", "get namespaces", "get pods", "get clusterinformations."+group),
		strings.Replace(bind("calico-node", "calico-node", "group system:nodes"), "subjects: [",
			"subjects: [{kind: ServiceAccount, namespace: kube-system, name: calico-node}, ", 1))
	// With no component that needs it, it is only a warning.
	requireSays(t, wording(f.check().require("warning rbac: ClusterRoleBinding calico-node")[0]),
		"names ClusterRole calico-node", "Also gone: service account kube-system/calico-node", "existing ClusterRole calico ")

	log := []string{
		strings.Replace(forbidden(plugin, "get", group, "clusterinformations", ""), " is ", `.`+group+` "default" is `, 1),
		strings.Replace(forbidden(plugin, "get", "", "namespaces", "default"), " is ", ` "default" is `, 1),
	}
	requireCause := func(o outcome) {
		t.Helper()
		roots := o.roots()
		if len(roots) != 1 || roots[0].Status != report.Failing || roots[0].Reason != report.ReasonRoleMissing ||
			roots[0].Target != "ClusterRoleBinding calico-node" {
			t.Fatalf("got:\n%s", o)
		}
		isOther := func(r report.Result) bool { return r.CausedBy == nil || *r.CausedBy != roots[0].Key }
		if consequences := slices.DeleteFunc(slices.Clone(o.Results), isOther); len(consequences) != len(log) {
			t.Fatalf("got the consequences %v", consequences)
		}
	}
	explained := f.explain(log...)
	requireCause(explained)
	var config, manifest strings.Builder
	must(t, errors.Join(render.Config(&config, explained.Report), render.Manifest(&manifest, explained.Report)))
	watching := f.clone()
	watching.exporter = configure(t, config.String())
	requireCause(watching.check())

	nodes, before := f.grantsOf("group system:nodes"), f.grantsOf("user "+plugin)
	f.apply(manifest.String())
	f.requireGrants("group system:nodes", nodes)
	f.requireGrants("user "+plugin, slices.Sorted(slices.Values(
		append(before, "get clusterinformations."+group+" default", "get namespaces default in default"))))
	f.explain(log...).require()
}

func TestAnonymousUsersGetNoRule(t *testing.T) {
	explained := newFixture(t, configure(t, "")).explain(forbidden("system:anonymous", "list", "", "secrets", ""))
	for _, write := range []func(io.Writer, *report.Report) error{render.Manifest, render.Config} {
		var text strings.Builder
		if must(t, write(&text, explained.Report)); !strings.HasPrefix(text.String(), "#") || strings.Contains(text.String(), "verbs") {
			t.Errorf("got:\n%s", &text)
		}
	}
}

// A missing role cannot be split, and may be larger than the annotation that kubectl apply would copy it to.
func TestARoleThatWasNeverSeenIsNotMadeByApply(t *testing.T) {
	f := newFixture(t, configure(t, widgetsNeeded))
	f.apply(app("ops/widgets", "widgets:1"), bind("widgets", "never-installed", "ops/widgets"))
	fix := f.check().require("failing widgets: ClusterRoleBinding widgets")[0].Fix
	if !strings.HasPrefix(fix.Script(), "kubectl auth reconcile") {
		t.Errorf("got:\n%s", fix)
	}
	f.paste(fix)
	f.check().require()
}

func TestPreflightHoldsAdministratorsAgainstTheCluster(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	preflight := func(applied string) outcome {
		found, err := f.proposal(applied, "").Preflight(context.Background())
		must(t, err)
		return outcome{found, t}
	}
	f.apply(admins(oldAdmins))
	preflight(admins(newAdmins)).require("failing rbac: ClusterRoleBinding admins")
	preflight(admins(oldAdmins, newAdmins)).require()
	// Once both are bound, by whichever bindings, the old name may go.
	f.apply(admins(newAdmins), bind("restored", "cluster-admin", oldAdmins))
	preflight(admins(newAdmins)).require()
	f.remove("binding restored")
	f.apply(admins(oldAdmins, newAdmins))
	preflight(admins(newAdmins)).require()
}
