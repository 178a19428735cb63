package compare

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// misboundGrant is a grant in the manifests that seems intended for one of their workloads, but is not bound
// to that workload's account.
type misboundGrant struct {
	rbac.Change
	result report.Result
}

// findMisbound fills in p.misbound. It assumes that the manifests are one release, so it can match grants to
// workloads that a look at the cluster alone could not.
func (p *prediction) findMisbound() {
	p.misbound = map[string][]misboundGrant{}
	var candidates []rbac.Candidate
	for _, o := range p.Applied.Sorted() {
		if w := o.Workload; w != nil && w.UsesAccount() && !w.NoToken {
			candidates = append(candidates, rbac.Candidate{User: w.User(), Workload: w.Name})
		}
	}
	holders := rbac.NewCandidates(p.after.Policy, candidates)
	for _, binding := range p.touchedBindings() {
		for _, user := range binding.Users {
			if w := p.successorOf(user, holders); w != nil {
				p.addWrongSubject(binding, user, w)
			}
		}
	}
	for _, o := range p.Applied.Sorted() {
		if o.Role != nil && p.isNewlyUnbound(o.Role) {
			if user, found := holders.Of(p.after.Policy.Role(o.Role.Ref)); found {
				p.addUnbound(o, rbac.Subject{User: user})
			}
		}
	}
}

// findMoves pairs each retired account with the new workload that replaces its workload.
func (p *prediction) findMoves() {
	removed := report.Filter(p.before.Workloads, func(w *kube.Workload) bool {
		return p.edit.removed[workloadID(w)] != nil && p.retired[w.User()]
	})
	added := report.Filter(p.after.Workloads, func(w *kube.Workload) bool { return p.oldWorkloads[workloadID(w)] == nil })
	p.movedTo = map[string]*kube.Workload{}
	for _, w := range added {
		if old := p.predecessorOf(w, removed, added); old != nil && w.UsesAccount() {
			p.movedTo[old.User()] = w
		}
	}
}

// predecessorOf returns the removed workload that w clearly replaces, or nil. That is the only one with the
// same name, or the only one with the same program, or the only one at all if its binding stays.
func (p *prediction) predecessorOf(w *kube.Workload, removed, added []*kube.Workload) *kube.Workload {
	for _, isLike := range []func(*kube.Workload) bool{
		func(other *kube.Workload) bool { return other.Name == w.Name },
		func(other *kube.Workload) bool { return programOf(other) == programOf(w) },
		func(*kube.Workload) bool {
			return len(removed) == 1 && p.after.Policy.IsBoundClusterWide(removed[0].User())
		},
	} {
		if old := report.Filter(removed, isLike); len(old) == 1 && len(report.Filter(added, isLike)) == 1 {
			return old[0]
		}
	}
	return nil
}

// touchedBindings returns the bindings in the manifests, and the ClusterRoleBindings that name an account
// which the manifests remove.
func (p *prediction) touchedBindings() []*rbac.Binding {
	var bindings []*rbac.Binding
	for _, o := range p.Applied.Sorted() {
		if o.Binding != nil && p.after.Policy.Binding(o.Binding.Ref) != nil {
			bindings = append(bindings, p.after.Policy.Binding(o.Binding.Ref))
		}
	}
	for _, o := range p.Replaced.Sorted() {
		if o.Kind == manifest.ServiceAccount && p.edit.removed[o.ID] != nil {
			who := rbac.Subject{User: rbac.AccountUser(o.Namespace, o.Name)}
			for _, grant := range p.after.Policy.GrantsIn([]string{""}, who) {
				bindings = append(bindings, grant.Binding)
			}
		}
	}
	return report.Distinct(bindings, func(b *rbac.Binding) rbac.Ref { return b.Ref }, nil)
}

// successorOf returns the workload that a binding to user may be intended for, if no workload in the manifests
// runs as user.
func (p *prediction) successorOf(user string, holders *rbac.Candidates) *kube.Workload {
	account := accountID(user)
	isApplied := func(w *kube.Workload) bool { return p.Applied.Objects[workloadID(w)] != nil }
	isDefault := account.Name == rbac.DefaultAccount && !p.retired[user] // Every namespace has this account.
	if !isAccount(rbac.Subject{User: user}) || isDefault || p.hook(account) != nil ||
		slices.ContainsFunc(p.newByUser[user], isApplied) {
		return nil
	}
	if w := p.movedTo[user]; w != nil {
		return w
	}
	// The program that ran as this account may come back under another name.
	programs := sets.New[string]()
	for _, old := range p.oldByUser[user] {
		programs.Insert(programOf(old))
	}
	isSameProgram := func(other string) bool {
		return slices.ContainsFunc(p.newByUser[other], func(w *kube.Workload) bool {
			return p.oldWorkloads[workloadID(w)] == nil && programs.Has(programOf(w))
		})
	}
	if p.Applied.Objects[account] != nil && !p.retired[user] {
		return nil // It is for pods that the release does not run itself.
	}
	successor := holders.Successor(user, p.after.LacksAccount(user), isSameProgram)
	// An account that still runs another program has no successor.
	if successor == "" || (len(p.newByUser[user]) > 0 && !isSameProgram(successor)) {
		return nil
	}
	return p.newByUser[successor][slices.IndexFunc(p.newByUser[successor], isApplied)]
}

func programOf(w *kube.Workload) string { return programIn(cmp.Or(w.Images...)) }

// programIn returns the last path element of an image's repository, which stays the same in a mirror.
func programIn(image string) string {
	repository, _ := kube.SplitImage(image)
	return path.Base(repository)
}

func (p *prediction) addWrongSubject(binding *rbac.Binding, named string, w *kube.Workload) {
	who, grant := rbac.Subject{User: w.User()}, p.after.Policy.Seen(binding)
	if grant.Role == nil {
		return // missingRoles reports this.
	}
	lacking := p.after.Policy.Lacking(who, grant)
	oldBinding, oldWorkload := p.before.Policy.Binding(binding.Ref), p.oldWorkloads[workloadID(w)]
	wasNamed := oldBinding != nil && slices.Contains(oldBinding.Users, named)
	isUnchanged := wasNamed && oldWorkload != nil && oldWorkload.Account == w.Account &&
		len(p.before.Policy.Lacking(who, grant)) > 0 && p.before.LacksAccount(named) == p.after.LacksAccount(named)
	if len(lacking) == 0 || isUnchanged {
		return
	}
	object := p.locate(bindingID(binding.Ref), workloadID(w))
	result := report.Result{
		Key: keyOf(report.CheckBinding, p.nameOf(who.User), binding.String()), Status: report.Warning,
		Message: fmt.Sprintf("%s: %s names %s, which the manifests do not run. %s runs as %s.",
			object.At, binding, rbac.Subject{User: named}, w, who),
		Fix: advise("If that grant is meant for this workload, name %s among the subjects. "+
			"Otherwise take the other account out, or accept this.", who),
	}
	// This is no guess: the named account held the grant, for a workload that w replaces.
	if wasNamed && p.retired[named] {
		result.Status = report.Failing
	}
	p.addMisbound(rbac.Change{Who: who, Grant: grant.Grant, Rules: lacking}, object, result)
}

// isNewlyUnbound reports whether role would have no binding, and either is new or was bound to a retired
// account. If its holder still runs, that is reported as a loss instead.
func (p *prediction) isNewlyUnbound(role *rbac.Role) bool {
	wasOfRetired := slices.ContainsFunc(p.before.Policy.BindingsTo(role.Ref), func(b *rbac.Binding) bool {
		return len(b.Users) > 0 && p.retired[b.Users[0]]
	})
	isUnbound := p.after.Policy.Role(role.Ref) != nil && len(p.after.Policy.BindingsTo(role.Ref)) == 0
	return isUnbound && (p.before.Policy.Role(role.Ref) == nil || wasOfRetired)
}

// addUnbound records a role that has no binding. who is its likely holder, or zero if that is unknown.
func (p *prediction) addUnbound(object *manifest.Object, who rbac.Subject) {
	role, whose := p.after.Policy.Role(object.Role.Ref), "one of the workloads"
	if who.IsKnown() {
		whose = p.describe(who)
	}
	grant := rbac.Grant{Binding: &rbac.Binding{Ref: role.Ref, Role: role.Ref}, Role: role}
	lacking := p.after.Policy.Lacking(who, &rbac.Expected{Grant: grant})
	p.addMisbound(rbac.Change{Who: who, Grant: grant, Rules: lacking}, object, report.Result{
		Key: keyOf(report.CheckBinding, p.nameOf(who.User), role.AsRole()), Status: report.Warning,
		Message: fmt.Sprintf("%s: %s would have no binding, and seems to be made for %s.",
			object.At, role.AsRole(), whose),
		Fix: report.Advise("If so, add its binding to the manifests."),
	})
}

func (p *prediction) addMisbound(lack rbac.Change, object *manifest.Object, result report.Result) {
	if requests := rbac.Expand(lack.Rules, lack.Binding.Namespace, maxReviews); len(requests) > 0 {
		result.Reason, result.At = report.ReasonDenied, object.At
		result.Impact = fmt.Sprintf("It may not: %s.", report.Join(rbac.Summarize(requests)))
		p.misbound[lack.Who.User] = append(p.misbound[lack.Who.User], misboundGrant{lack, result})
	}
}

func (p *prediction) misboundResults() []report.Result {
	var results []report.Result
	for _, user := range slices.Sorted(maps.Keys(p.misbound)) {
		for _, s := range p.misbound[user] {
			results = append(results, s.result)
		}
	}
	return results
}
