package rbac

import (
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Expected is a binding with its role, as they should be.
type Expected struct {
	Grant
	// Evidence is report.Seen, report.Shipped, or report.Guessed for a role with a likely name.
	Evidence report.Evidence
	// Gated are the role's rules that a feature gate may have removed.
	Gated []rbacv1.PolicyRule
	// Parts are the roles that an aggregated role was filled from.
	Parts []*Role
	// Optional is set when its absence alone is no fault. It still explains a denial.
	Optional bool
	// IsRebound is set for a distribution's own binding of a shipped role.
	IsRebound bool
	// Lost is when a seen grant was found to have changed.
	Lost time.Time
	// Substitute is the minor version that a shipped grant was recorded from, if that is not the server's.
	Substitute int
	// New is set if the grant is one that a newer version needs. Role, or its single part, then has only the
	// added rules.
	New *NewNeed
}

// Seen returns what one of p's bindings grants now, for comparing it with later.
func (p *Policy) Seen(binding *Binding) *Expected {
	role := p.roles[binding.Role]
	return &Expected{Grant: Grant{binding, role}, Evidence: report.Seen, Parts: p.PartsOf(role)}
}

// IsSame reports whether e and other are one binding of the same rules.
func (e *Expected) IsSame(other *Expected) bool {
	return e.Binding.Ref == other.Binding.Ref && e.Role.Ref == other.Role.Ref && sameRules(e.Rules(), other.Rules())
}

// PolicyOf returns a policy of just these grants. Bindings of the same name and role are merged.
func PolicyOf(held []*Expected) *Policy {
	roles, bindings := map[Ref]*Role{}, map[Ref]*Binding{}
	for _, e := range held {
		b := bindings[e.Binding.Ref]
		if b == nil || b.Role != e.Binding.Role {
			b = &Binding{Ref: e.Binding.Ref, Meta: e.Binding.Meta, Role: e.Binding.Role}
		}
		b.Users, b.Groups = append(b.Users, e.Binding.Users...), append(b.Groups, e.Binding.Groups...)
		roles[e.Role.Ref], bindings[b.Ref] = e.Role, b
	}
	for _, b := range bindings {
		b.Users, b.Groups = sortedSet(b.Users), sortedSet(b.Groups)
	}
	p := policyFrom(roles, bindings)
	for _, e := range held {
		p.parts.Store(e.Role, e.Parts)
	}
	return p
}

// Rules returns what e grants, without what a feature gate may have taken away.
func (e *Expected) Rules() []rbacv1.PolicyRule {
	if e.Role == nil {
		return nil
	}
	var parts []rbacv1.PolicyRule
	for _, part := range e.Parts {
		parts = append(parts, part.Rules...)
	}
	return Subtract(append(parts, Subtract(e.Role.Rules, parts)...), e.Gated)
}

// IsForPeopleOrJoining reports whether e is one of kubeadm's bindings for administrators or for joining
// nodes, which many clusters remove on purpose.
func (e *Expected) IsForPeopleOrJoining() bool {
	subjects := e.Binding.Subjects()
	return len(subjects) > 0 && report.Every(subjects, Subject.IsForPeopleOrJoining)
}

func (e *Expected) allows(request report.Request) bool {
	grants := func(r *Role) bool { return r.allows(request) }
	return e.Binding.reaches(request) && (grants(e.Role) || slices.ContainsFunc(e.Parts, grants))
}

// Expectations are the grants that a cluster should hold.
type Expectations struct {
	// Own has the grants of each user, the strongest evidence first. The grants of groups are under "".
	Own map[string][]*Expected
	// Shipped and Orphaned apply to whomever their bindings name. The roles of
	// Orphaned were deleted while their bindings stayed.
	Shipped, Orphaned []*Expected
	// New also apply to whomever their bindings name, and have the rules that newer versions need.
	New []*Expected
	// Had are the bindings for people and for joining that the cluster was seen to have.
	Had map[Ref]bool
	// Trusts reports whether only administrators write to a namespace. It may be nil.
	Trusts func(namespace string) bool
}

// Of returns what who should hold, stock grants first. An optional stock grant, which the cluster may
// never have had, comes after the grants in Own.
func (e Expectations) Of(who Subject) []*Expected {
	loggedIn := who.LoggedIn()
	naming := func(all []*Expected) []*Expected {
		return report.Filter(all, func(e *Expected) bool { return e.Binding.Names(loggedIn) })
	}
	own := naming(e.Own[""])
	if who.User != "" {
		own = slices.Concat(e.Own[who.User], own)
	}
	all := slices.Concat(naming(e.Shipped), own)
	all = report.Prefer(all, func(e *Expected) bool { return !e.Optional || len(own) == 0 })
	return slices.Concat(all, naming(e.Orphaned), naming(e.New))
}

// IsPlatform reports whether an object in namespace can only be an administrator's.
func (e Expectations) IsPlatform(namespace string) bool {
	return namespace == "" || (e.Trusts != nil && e.Trusts(namespace))
}

// Expecting returns a copy of p that Explain compares with expectations.
func (p *Policy) Expecting(expectations Expectations) *Policy {
	with := *p
	with.Expectations = expectations
	return &with
}

// Lacking returns the rules of e that no binding allows to who.
func (p *Policy) Lacking(who Subject, e *Expected) []rbacv1.PolicyRule {
	binding, role := p.bindings[e.Binding.Ref], p.roles[e.Role.Ref]
	isBound := e.Binding.equal(binding) && binding.Names(who.LoggedIn())
	if isBound && e.Parts == nil && sameRules(p.rulesOf(role), e.Role.Rules) {
		return nil
	}
	return p.uncovered(who)(e.Binding.Namespace, e.Rules())
}

// isFrozen reports whether an administrator has turned off the automatic update of e's objects.
func (p *Policy) isFrozen(e *Expected) bool {
	binding, role := p.bindings[e.Binding.Ref], p.roles[e.Role.Ref]
	return (binding != nil && binding.isFrozen()) || (role != nil && role.isFrozen())
}

// ManagerOf names the tool that manages the objects of e, and so may undo a fix. It returns "" if there is none.
func (p *Policy) ManagerOf(e *Expected) string {
	metas := []Meta{e.Binding.Meta}
	if live := p.roles[e.Role.Ref]; live != nil {
		metas = append(metas, live.Meta)
	}
	for _, meta := range append(metas, e.Role.Meta) {
		if manager := meta.ManagedBy(); manager != "" {
			return manager
		}
	}
	return ""
}
