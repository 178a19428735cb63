package rbac

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Diff says who loses and who gains what between two policies. It compares what
// is allowed, so neither the names of roles nor the shape of their rules matter.
type Diff struct {
	Before, After *Policy
	// removed and added hold the bindings of Before and of After whose subjects or rules differ in the other policy.
	removed, added func() *Policy
}

// Change is the part of a grant that Who has in one policy, and not in the other.
type Change struct {
	Who Subject
	Grant
	Rules []rbacv1.PolicyRule
}

// NewDiff returns the difference between two policies. It is computed on first use.
func NewDiff(before, after *Policy) *Diff {
	return &Diff{
		Before: before, After: after,
		removed: sync.OnceValue(func() *Policy { return before.differingFrom(after) }),
		added:   sync.OnceValue(func() *Policy { return after.differingFrom(before) }),
	}
}

// Lost returns what who, once logged in, loses through any of its names and groups.
func (d *Diff) Lost(who Subject) []Change {
	return d.Before.changes(who, d.removed().bindingsOf(who.LoggedIn()), d.After)
}

// LostByName returns what who loses of the grants that name it as Subject.Named does.
func (d *Diff) LostByName(who Subject) []Change {
	return d.Before.changes(who, d.removed().bindingsOf(who.Named()), d.After)
}

// LostByMoving returns what a workload loses if it logged in as was, and now does as who.
func (d *Diff) LostByMoving(was, who Subject) []Change {
	return d.Before.changes(who, d.Before.bindingsOf(was.LoggedIn()), d.After)
}

// GainedByName is LostByName for what who gains.
func (d *Diff) GainedByName(who Subject) []Change {
	return d.After.changes(who, d.added().bindingsOf(who.Named()), d.Before)
}

// Losses returns what each user and each group loses of the grants that name it.
func (d *Diff) Losses() []Change { return forEach(d.removed().Bound(), d.LostByName) }

// Gains is Losses for what they gain.
func (d *Diff) Gains() []Change { return forEach(d.added().Bound(), d.GainedByName) }

// Touches reports whether any of who's grants in namespaces has changed, even if it still allows the same.
func (d *Diff) Touches(namespaces []string, who Subject) bool {
	who = who.LoggedIn()
	return len(d.removed().GrantsIn(namespaces, who))+len(d.added().GrantsIn(namespaces, who)) > 0
}

func forEach(subjects []Subject, changesOf func(Subject) []Change) []Change {
	slices.SortFunc(subjects, func(a, b Subject) int { return cmp.Compare(a.String(), b.String()) })
	var changes []Change
	for _, who := range subjects {
		changes = append(changes, changesOf(who)...)
	}
	return changes
}

// changes returns the parts of p's bindings that other does not allow to who.
func (p *Policy) changes(who Subject, bindings []*Binding, other *Policy) []Change {
	var changes []Change
	uncovered := other.uncovered(who)
	for _, binding := range bindings {
		seen := p.Seen(binding)
		if rules := uncovered(binding.Namespace, seen.Rules()); len(rules) > 0 {
			changes = append(changes, Change{Who: who, Grant: seen.Grant, Rules: rules})
		}
	}
	return changes
}

// differingFrom returns a policy of just those bindings of p whose subjects or rules differ in other.
func (p *Policy) differingFrom(other *Policy) *Policy {
	var bindings []*Binding
	for ref, bound := range p.byRole {
		if p == other || p.roles[ref] == nil {
			continue
		}
		isSame := sameRules(p.rulesOf(p.roles[ref]), other.rulesOf(other.roles[ref]))
		for _, b := range bound {
			if !isSame || !b.equal(other.bindings[b.Ref]) {
				bindings = append(bindings, b)
			}
		}
	}
	return NewPolicy(nil, bindings)
}

func sameRules(a, b []rbacv1.PolicyRule) bool {
	return slices.EqualFunc(a, b, func(a, b rbacv1.PolicyRule) bool {
		return slices.Equal(a.Verbs, b.Verbs) && slices.Equal(a.APIGroups, b.APIGroups) &&
			slices.Equal(a.Resources, b.Resources) && slices.Equal(a.ResourceNames, b.ResourceNames) &&
			slices.Equal(a.NonResourceURLs, b.NonResourceURLs)
	})
}

// Allows reports whether c's rules allow request.
func (c Change) Allows(request report.Request) bool {
	return c.Binding.reaches(request) && (&Role{Rules: c.Rules}).allows(request)
}

// IsExposure reports whether c lets everyone escalate, which the exporter itself reports.
func (c Change) IsExposure() bool {
	isEveryone := c.Who.IsEveryone() || c.Binding.IsWideFor(c.Who)
	return isEveryone && slices.ContainsFunc(c.Rules, func(rule rbacv1.PolicyRule) bool {
		_, escalation := UnsafeForEveryone(rule, c.Binding.Namespace)
		return escalation != ""
	})
}

// Unexposed returns p as it would be if no binding in the trusted namespaces let everyone escalate.
func (p *Policy) Unexposed(trusts func(namespace string) bool) *Policy {
	closed := map[Ref]*Binding{}
	for _, who := range Everyone() {
		for _, grant := range p.Grants(who) {
			b := grant.Binding
			if trusts(b.Namespace) && (Change{Who: who, Grant: grant, Rules: p.rulesOf(grant.Role)}).IsExposure() {
				emptied := &Binding{Ref: b.Ref, Meta: b.Meta, Role: b.Role}
				closed[b.Ref] = emptied.with(slices.DeleteFunc(b.Subjects(), Subject.IsEveryone))
			}
		}
	}
	if len(closed) == 0 {
		return p
	}
	bindings := maps.Clone(p.bindings)
	maps.Copy(bindings, closed)
	return policyFrom(p.roles, bindings)
}
