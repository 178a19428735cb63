// Package compare puts a past or a future view of a cluster beside the present one:
// a snapshot's for diff, and the one that manifests would bring for preflight. No
// API server can be asked about a future, so there package rbac decides access.
package compare

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Change is manifests that are about to be applied.
type Change struct {
	Applied, Replaced *manifest.Set
	// Existing is what else the cluster has, offline. It may be nil.
	Existing *manifest.Set
	// Today is the live cluster, or else the stock policy.
	Today cluster.Objects
	// ExternalUsers are those of the live cluster's history.
	ExternalUsers []cluster.ExternalUser
	// Client is nil offline.
	Client *kube.Client
	Watch  plan.Watch
	// Minor is the version of Today.
	Minor config.Minor
	// Plan says what the components in a view need, at a version.
	Plan func(context.Context, *cluster.View, config.Minor) (*plan.Plan, error)
	Now  time.Time

	edit *edit
}

// forecast is the work on one change.
type forecast struct {
	Change
	before, after world
	diff          *rbac.Diff
	// earlier are the workloads of before.
	earlier map[manifest.ID]*kube.Workload
	// users are the running workloads of after, by their accounts. retired are the accounts that only before runs.
	users   map[string][]*kube.Workload
	retired map[string]bool
	// movedTo has the workload that takes the place of a retired account's.
	movedTo map[string]*kube.Workload
	// ranAs are the workloads of before, by their accounts.
	ranAs map[string][]*kube.Workload
	// losses are by subject. meant are those of them that the manifests' makers intend.
	losses map[string][]rbac.Change
	meant  []rbac.Change
	// missingRole is by the name of the binding.
	missingRole map[string]report.Result
	// strays are the grants that seem meant for an account and do not reach it, by its user name.
	strays            map[string][]stray
	newAdministrators func() []rbac.Subject
	// parts caches partsOf.
	parts map[*rbac.Role][]manifest.ID
}

// Preflight reports what would break that is not broken today. Changes that do no harm are OK.
func (c Change) Preflight(ctx context.Context) (*report.Report, error) {
	c, err := c.resolve(ctx)
	if err != nil {
		return nil, err
	}
	f, err := c.forecast(ctx)
	if err != nil {
		return nil, err
	}
	today, _ := f.before.denials(f.before.answer)
	denials, policy := f.after.denials(f.after.answer)
	isOld := report.ByKey(today)
	denials = slices.DeleteFunc(denials, func(r report.Result) bool {
		denied, _ := report.FaultOf[report.Denied](r)
		// Whatever else it lacks is among the losses, if the manifests take it.
		return isOld[r.Key].Status != "" || (denied.Evidence != report.Declared && r.Check != report.CheckGrant)
	})
	if c.Client != nil {
		f.askOtherAuthorizers(ctx, denials)
	}
	read := report.Result{
		Key: report.Key{Check: report.CheckCoverage, Component: "manifests", Target: "objects"}, Status: report.OK,
		Message: fmt.Sprintf("Read %s, of which %d bear on access or trust.", report.Count(c.Applied.Count, "object"), len(c.Applied.Objects)),
	}
	if c.Replaced.Count == 0 {
		read.Message += " Without --replaces, nothing is taken to be removed."
	}
	facts := diagnose.Case{Policy: policy, Manifests: f, Accept: f.after.plan.Accept, Now: c.Now}
	facts.Results = slices.Concat(f.missingRoles(), f.changedRoleRefs(), f.blockedHooks(), f.missingAccounts(), f.strayGrants(),
		f.lostIdentities(), f.lostMappings(ctx), denials, f.gains(), f.meantLosses(), f.olderRoles(), f.distrusted(ctx), []report.Result{read})
	found := facts.Report()
	found.Scope = "the manifests against " + f.after.plan.Scope
	return found, nil
}

func (c Change) forecast(ctx context.Context) (*forecast, error) {
	f := &forecast{
		Change: c, earlier: map[manifest.ID]*kube.Workload{}, users: map[string][]*kube.Workload{}, retired: map[string]bool{},
		ranAs:  map[string][]*kube.Workload{},
		losses: map[string][]rbac.Change{}, missingRole: map[string]report.Result{}, parts: map[*rbac.Role][]manifest.ID{},
	}
	var beforeErr, afterErr error
	f.before, beforeErr = c.look(ctx, with(c.Today, edit{}), c.Minor)
	f.after, afterErr = c.look(ctx, with(c.Today, *c.edit), c.Minor)
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		return nil, err
	}
	f.diff = rbac.NewDiff(f.before.Policy, f.after.Policy)
	for _, w := range f.before.Workloads {
		f.earlier[workloadID(w)], f.ranAs[w.User()] = w, append(f.ranAs[w.User()], w)
	}
	for _, w := range f.after.Workloads {
		if w.UsesAccount() {
			f.users[w.User()] = append(f.users[w.User()], w)
		}
	}
	for user := range f.ranAs {
		f.retired[user] = len(f.users[user]) == 0
	}
	f.newAdministrators = sync.OnceValue(f.findNewAdministrators)
	f.findMoves()
	f.findStrays()
	f.recordLosses()
	return f, nil
}

// look returns the world of these objects at a version.
func (c Change) look(ctx context.Context, objects cluster.Objects, minor config.Minor) (w world, err error) {
	// Whoever applies a workload vouches for it.
	for _, object := range slices.Concat(c.Applied.Sorted(), c.Replaced.Sorted()) {
		if object.Workload != nil {
			c.Watch.Include = append(slices.Clip(c.Watch.Include), object.Workload.Path())
		}
	}
	w.View = new(cluster.History).Observe(c.Watch, objects, c.Now)
	w.plan, err = c.Plan(ctx, w.View, minor)
	return w, err
}

// find returns an object as it is applied, or else as it was.
func (f *forecast) find(id manifest.ID) *manifest.Object {
	return cmp.Or(f.Applied.Objects[id], f.Replaced.Objects[id], f.edit.removed[id])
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

func (f *forecast) gains() []report.Result {
	var gained gains
	for _, gain := range f.diff.Gains() {
		ids := []manifest.ID{bindingID(gain.Binding.Ref), roleID(gain.Role.Ref)}
		if old := f.before.Policy.Binding(gain.Binding.Ref); old != nil && old.Role == gain.Role.Ref && old.Names(gain.Who) {
			ids = append(f.partsOf(f.after, gain.Role), ids[0])
		}
		gained.add(gain, f.place(ids...))
	}
	return gained.results()
}

// partsOf returns the IDs of the changed roles that role aggregates, and then its own.
func (f *forecast) partsOf(w world, role *rbac.Role) []manifest.ID {
	if ids, isKnown := f.parts[role]; isKnown {
		return ids
	}
	var ids []manifest.ID
	for _, part := range w.Policy.PartsOf(role) {
		if a, b := f.before.Policy.Role(part.Ref), f.after.Policy.Role(part.Ref); a == nil || b == nil || a.Labels != b.Labels || !reflect.DeepEqual(a.Rules, b.Rules) {
			ids = append(ids, roleID(part.Ref))
		}
	}
	f.parts[role] = slices.Clip(append(ids, roleID(role.Ref)))
	return f.parts[role]
}
