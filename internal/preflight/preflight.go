// Package preflight lays manifests over a cluster in memory, and reports what
// would break that is not broken today. No API server can be asked about a
// future, so this is the one place where package rbac decides access.
package preflight

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

// Change is manifests that are about to be applied.
type Change struct {
	Applied, Replaced *manifest.Set
	// Today is the live cluster, or else the stock policy.
	Today World
	// Client is nil offline.
	Client *kube.Client
	// Plan says what the components of a world need. declared reports whether the
	// manifests hold a workload, which counts as an administrator's word to watch it.
	Plan func(ctx context.Context, inventory *watch.Inventory, policy *rbac.Policy, declared func(*kube.Workload) bool) (*plan.Plan, error)
	Now  time.Time
}

// forecast is the work on one change.
type forecast struct {
	Change
	before, after World
	// earlier are the workloads of before.
	earlier map[manifest.ID]*kube.Workload
	// users are the running workloads of after, by their accounts.
	users map[string][]*kube.Workload
	// same caches whether a role's rules are the same in both worlds.
	same map[rbac.Ref]bool
}

// Judge returns the findings. Those that do no harm are OK.
func (c Change) Judge(ctx context.Context) (*report.Report, error) {
	none := manifest.NewSet("")
	f := &forecast{Change: c, earlier: map[manifest.ID]*kube.Workload{}, users: map[string][]*kube.Workload{}, same: map[rbac.Ref]bool{}}
	installed := none
	if c.Client == nil {
		installed = c.Replaced // Offline, only these manifests say what is there today.
	}
	f.before = c.Today.With(installed, none)
	f.after = f.before.With(c.Applied, c.Replaced)
	for _, world := range []*World{&f.before, &f.after} {
		p, err := c.Plan(ctx, world.Inventory, world.Policy, func(w *kube.Workload) bool { return f.find(workloadID(w)) != nil })
		if err != nil {
			return nil, err
		}
		world.setPlan(p)
	}
	for _, w := range f.before.Workloads {
		f.earlier[workloadID(w)] = w
	}
	for _, w := range f.after.Workloads {
		if !w.Idle && w.Kubeconfig == "" {
			f.users[w.User()] = append(f.users[w.User()], w)
		}
	}

	broken := slices.Concat(f.missingRoles(), f.changedRoleRefs(), f.missingAccounts())
	read := report.Result{
		Key: report.Key{Check: report.CheckCoverage, Component: "manifests", Target: "objects"}, Status: report.OK,
		Message: fmt.Sprintf("Read %s, of which %d bear on access or trust.", report.Count(c.Applied.Count, "object"), len(c.Applied.Objects)),
	}
	if c.Replaced.Count == 0 {
		read.Message += " Without --replaces, nothing is taken to be removed."
	}
	results := slices.Concat(f.withHarm(broken, f.harms(ctx)), f.gains(), f.distrusted(ctx), []report.Result{read})
	found := diagnose.Case{Findings: report.Findings{Results: results}, Accept: f.after.plan.Accept, Now: c.Now}.Report()
	found.Scope = "the manifests against " + f.after.plan.Scope
	return found, nil
}

func (f *forecast) isAccepted(result report.Result) bool {
	return slices.ContainsFunc(f.after.plan.Accept, func(a config.Acceptance) bool { return a.Matches(result, f.Now) })
}

// find returns an object as it is applied, or else as it was.
func (f *forecast) find(id manifest.ID) *manifest.Object {
	return cmp.Or(f.Applied.Objects[id], f.Replaced.Objects[id])
}

// place returns the first of ids that is in the manifests. Failing that, it returns
// the replaced Namespace that holds one of them, or a stand-in for the cluster.
func (f *forecast) place(ids ...manifest.ID) *manifest.Object {
	for _, id := range ids {
		if object := f.find(id); object != nil {
			return object
		}
	}
	for _, id := range ids {
		if object := f.Replaced.Objects[manifest.ID{Kind: manifest.Namespace, Name: id.Namespace}]; object != nil {
			return object
		}
	}
	return &manifest.Object{ID: ids[0], At: manifest.Position{File: "the cluster"}}
}

// changedIn returns a policy with just those grants of w that differ in the other world.
func (f *forecast) changedIn(w World) *rbac.Policy {
	roles, bindings := w.Objects()
	maps.DeleteFunc(bindings, func(ref rbac.Ref, b *rbac.Binding) bool { return roles[b.Role] == nil || f.stays(ref) })
	return rbac.NewPolicy(slices.Collect(maps.Values(roles)), slices.Collect(maps.Values(bindings)))
}

// stays reports whether a binding grants the same in both worlds.
func (f *forecast) stays(binding rbac.Ref) bool {
	old, now := f.before.Binding(binding), f.after.Binding(binding)
	if old == nil || now == nil || old.Role != now.Role || (old != now && (!slices.Equal(old.Users, now.Users) || !slices.Equal(old.Groups, now.Groups))) {
		return false
	}
	same, known := f.same[old.Role]
	if !known {
		a, b := f.before.Role(old.Role), f.after.Role(old.Role)
		same = a == b || (a != nil && b != nil && reflect.DeepEqual(a.Rules, b.Rules))
		f.same[old.Role] = same
	}
	return same
}

func (f *forecast) gains() []report.Result {
	var gains snapshot.Gains
	changed := f.changedIn(f.after)
	for _, who := range sortedSubjects(changed) {
		beyond := f.before.Uncovered(who)
		for _, grant := range changed.Grants(who) {
			ids := []manifest.ID{bindingID(grant.Binding.Ref), roleID(grant.Role.Ref)}
			if old := f.before.Binding(grant.Binding.Ref); old != nil && old.Role == grant.Role.Ref && old.Names(who) {
				ids = append(f.partsOf(f.after, grant.Role), ids[0])
			}
			object := f.place(ids...)
			for _, rule := range grant.Role.Rules {
				gains.Add(who, grant.Binding.Namespace, beyond(grant.Binding.Namespace, rule), fmt.Sprintf("%s: %s", object.At, object))
			}
		}
	}
	return gains.Results()
}

// partsOf returns the IDs of the changed roles that role aggregates, and then its own.
func (f *forecast) partsOf(world World, role *rbac.Role) []manifest.ID {
	var ids []manifest.ID
	for _, part := range world.PartsOf(role) {
		if a, b := f.before.Role(part.Ref), f.after.Role(part.Ref); a == nil || b == nil || a.Labels != b.Labels || !reflect.DeepEqual(a.Rules, b.Rules) {
			ids = append(ids, roleID(part.Ref))
		}
	}
	return append(ids, roleID(role.Ref))
}
