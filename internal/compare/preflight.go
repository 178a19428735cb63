// Package compare compares a cluster with a snapshot, for diff, or with what manifests or a newer Kubernetes
// would make of it, for preflight. No API server can review a future policy, so preflight evaluates RBAC
// itself.
// It is in the command layer, and may import any package but those of the output layer.
package compare

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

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
	// Existing describes the rest of the cluster when offline. It may be nil.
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

// prediction holds the cluster before and after a Change, and what is derived from the two.
type prediction struct {
	Change
	before, after plannedView
	diff          *rbac.Diff
	// oldWorkloads are the workloads before the change, and oldByUser the same by their accounts' user names.
	oldWorkloads map[manifest.ID]*kube.Workload
	oldByUser    map[string][]*kube.Workload
	// newByUser are the workloads that use an account after the change, by its user name.
	newByUser map[string][]*kube.Workload
	// retired are the accounts that have workloads only before the change.
	retired map[string]bool
	// movedTo maps a retired account to the workload that replaces its workload.
	movedTo map[string]*kube.Workload
	// upgraded are the namespaces in which a workload of the manifests gets a new image.
	upgraded sets.Set[string]
	// losses are by subject. intended are those of them that the manifests' authors seem to intend.
	losses   map[string][]rbac.Change
	intended []rbac.Change
	// missingRole has the result for each binding whose role would not exist, by the binding's name.
	missingRole map[string]report.Result
	// misbound are the grants that seem intended for an account and are not bound to it, by its user name.
	misbound          map[string][]misboundGrant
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
	p, err := c.newPrediction(ctx)
	if err != nil {
		return nil, err
	}
	today, _ := p.before.denials(p.before.answer)
	denials, policy := p.after.denials(p.after.answer)
	isOld := report.ByKey(today)
	denials = slices.DeleteFunc(denials, func(r report.Result) bool {
		denied, _ := report.FaultOf[report.Denied](r)
		// Other requests that the manifests take away are already reported as losses.
		return isOld[r.Key].Status != "" || (denied.Evidence != report.Declared && r.Check != report.CheckGrant)
	})
	if c.Client != nil {
		p.askOtherAuthorizers(ctx, denials)
	}
	summary := fmt.Sprintf("Read %s, of which %d affect access or trust.",
		report.Count(c.Applied.Count, "object"), len(c.Applied.Objects))
	if c.Replaced.Count == 0 {
		summary += " Without --replaces, nothing is taken to be removed."
	}
	facts := diagnose.Case{Policy: policy, Manifests: p, Accept: p.after.plan.Accept, Now: c.Now}
	facts.Results = slices.Concat(
		p.missingRoles(), p.changedRoleRefs(), p.blockedHooks(), p.missingAccounts(), p.misboundResults(),
		p.lostIdentities(), p.lostMappings(ctx), denials, p.gains(), p.intendedLosses(), p.olderRoles(),
		p.untrustedServers(ctx), []report.Result{okResult(keyOf(report.CheckCoverage, "manifests", "objects"), summary)},
	)
	found := facts.Report()
	found.Scope = "the manifests against " + p.after.plan.Scope
	return found, nil
}

func (c Change) newPrediction(ctx context.Context) (*prediction, error) {
	p := &prediction{
		Change:       c,
		oldWorkloads: map[manifest.ID]*kube.Workload{},
		oldByUser:    map[string][]*kube.Workload{},
		newByUser:    map[string][]*kube.Workload{},
		retired:      map[string]bool{},
		upgraded:     sets.New[string](),
		losses:       map[string][]rbac.Change{},
		missingRole:  map[string]report.Result{},
		parts:        map[*rbac.Role][]manifest.ID{},
	}
	var beforeErr, afterErr error
	p.before, beforeErr = c.viewOf(ctx, withEdit(c.Today, edit{}), c.Minor)
	p.after, afterErr = c.viewOf(ctx, withEdit(c.Today, *c.edit), c.Minor)
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		return nil, err
	}
	p.diff = rbac.NewDiff(p.before.Policy, p.after.Policy)
	for _, w := range p.before.Workloads {
		p.oldWorkloads[workloadID(w)] = w
		p.oldByUser[w.User()] = append(p.oldByUser[w.User()], w)
	}
	for _, w := range p.after.Workloads {
		if w.UsesAccount() {
			p.newByUser[w.User()] = append(p.newByUser[w.User()], w)
		}
	}
	for user := range p.oldByUser {
		p.retired[user] = len(p.newByUser[user]) == 0
	}
	for _, o := range p.Applied.Objects {
		if o.Workload != nil && p.getsNewImage(o.Workload) {
			p.upgraded.Insert(o.Namespace)
		}
	}
	p.newAdministrators = sync.OnceValue(p.findNewAdministrators)
	p.findMoves()
	p.findMisbound()
	p.recordLosses()
	return p, nil
}

// viewOf returns the view and the plan for these objects at a Kubernetes version.
func (c Change) viewOf(ctx context.Context, objects cluster.Objects, minor config.Minor) (w plannedView, err error) {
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

// hook returns the applied hook with this ID, or nil.
func (p *prediction) hook(id manifest.ID) *manifest.Object {
	if i := slices.IndexFunc(p.Applied.Hooks, func(hook *manifest.Object) bool { return hook.ID == id }); i >= 0 {
		return p.Applied.Hooks[i]
	}
	return nil
}

// locate returns the first of ids that is in the applied or the replaced manifests. Failing that, it returns
// the replaced Namespace that holds one of them, or a placeholder whose position is "the cluster".
func (p *prediction) locate(ids ...manifest.ID) *manifest.Object {
	for _, id := range ids {
		if object := cmp.Or(p.Applied.Objects[id], p.Replaced.Objects[id], p.edit.removed[id]); object != nil {
			return object
		}
	}
	for _, id := range ids {
		if object := p.Replaced.Objects[manifest.ID{Kind: manifest.Namespace, Name: id.Namespace}]; object != nil {
			return object
		}
	}
	return &manifest.Object{ID: ids[0], At: report.Position{File: "the cluster"}}
}

func (p *prediction) gains() []report.Result {
	var gained gains
	for _, gain := range p.diff.Gains() {
		ids := []manifest.ID{bindingID(gain.Binding.Ref), roleID(gain.Role.Ref)}
		old := p.before.Policy.Binding(gain.Binding.Ref)
		if old != nil && old.Role == gain.Role.Ref && old.Names(gain.Who) {
			ids = append(p.partsOf(p.after, gain.Role), ids[0])
		}
		gained.add(gain, p.locate(ids...))
	}
	return gained.results()
}

// partsOf returns the IDs of the changed roles that role aggregates, and then its own.
func (p *prediction) partsOf(w plannedView, role *rbac.Role) []manifest.ID {
	if ids, isKnown := p.parts[role]; isKnown {
		return ids
	}
	var ids []manifest.ID
	for _, part := range w.Policy.PartsOf(role) {
		a, b := p.before.Policy.Role(part.Ref), p.after.Policy.Role(part.Ref)
		if a == nil || b == nil || a.Labels != b.Labels || !reflect.DeepEqual(a.Rules, b.Rules) {
			ids = append(ids, roleID(part.Ref))
		}
	}
	p.parts[role] = slices.Clip(append(ids, roleID(role.Ref)))
	return p.parts[role]
}
