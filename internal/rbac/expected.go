package rbac

import (
	"fmt"
	"maps"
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
	// Gated are those of the role's requests that a feature gate may have taken away.
	Gated []rbacv1.PolicyRule
	// Parts are the roles that an aggregated role was filled from.
	Parts []*Role
	// Optional is set when its absence alone is no fault. It still explains a denial.
	Optional bool
	// IsRebound is set for a distribution's own binding of a shipped role.
	IsRebound bool
	// Lost is when a seen grant was found to have changed.
	Lost time.Time
	// Substitute is the minor that a shipped grant was recorded from, if that is not the server's.
	Substitute int
	// New is set if Role, or else its one part, has just the rules that a newer version calls for.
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

// PolicyOf returns a policy that holds just these grants. Bindings of one name become one, with all their subjects.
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
		slices.Sort(b.Users)
		slices.Sort(b.Groups)
		b.Users, b.Groups = slices.Compact(b.Users), slices.Compact(b.Groups)
	}
	p := NewPolicy(slices.Collect(maps.Values(roles)), slices.Collect(maps.Values(bindings)))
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

// IsForPeopleOrJoining reports whether e is one of kubeadm's bindings that many remove on purpose.
func (e *Expected) IsForPeopleOrJoining() bool {
	subjects := e.Binding.Subjects()
	return len(subjects) > 0 && !slices.ContainsFunc(subjects, func(s Subject) bool { return !s.IsForPeopleOrJoining() })
}

func (e *Expected) allows(request report.Request) bool {
	grants := func(r *Role) bool { return r.allows(request) }
	return e.Binding.reaches(request) && (grants(e.Role) || slices.ContainsFunc(e.Parts, grants))
}

// Expectations are the grants that a cluster should hold.
type Expectations struct {
	// Own is keyed by user name, and has the strongest evidence first. Those of groups are under "".
	Own map[string][]*Expected
	// Shipped and Orphaned apply to whomever their bindings name. The roles of
	// Orphaned were deleted while their bindings stayed.
	Shipped, Orphaned []*Expected
	// New do too, and have rules that newer versions call for.
	New []*Expected
	// Had are the bindings for people and for joining that the cluster was seen to have.
	Had map[Ref]bool
	// Trusts reports whether only administrators write to a namespace. It may be nil.
	Trusts func(namespace string) bool
}

// Of returns what who should hold, the stock policy first. What it was seen to hold
// goes before a stock binding that the cluster may never have had.
func (e Expectations) Of(who Subject) []*Expected {
	loggedIn := who.LoggedIn()
	naming := func(all []*Expected) []*Expected {
		return slices.DeleteFunc(slices.Clone(all), func(e *Expected) bool { return !e.Binding.Names(loggedIn) })
	}
	own := naming(e.Own[""])
	if who.User != "" {
		own = slices.Concat(e.Own[who.User], own)
	}
	all := slices.Concat(naming(e.Shipped), own)
	return slices.Concat(report.Prefer(all, func(e *Expected) bool { return !e.Optional || len(own) == 0 }), naming(e.Orphaned), naming(e.New))
}

// IsPlatform reports whether an object in namespace can only be an administrator's.
func (e Expectations) IsPlatform(namespace string) bool {
	return namespace == "" || (e.Trusts != nil && e.Trusts(namespace))
}

// Expecting returns p with what Explain should compare it to.
func (p *Policy) Expecting(expectations Expectations) *Policy {
	with := *p
	with.Expectations = expectations
	return &with
}

// Lacking returns the rules of e that no binding allows to who.
func (p *Policy) Lacking(who Subject, e *Expected) []rbacv1.PolicyRule {
	binding, role := p.bindings[e.Binding.Ref], p.roles[e.Role.Ref]
	if e.Binding.equal(binding) && binding.Names(who.LoggedIn()) && e.Parts == nil && sameRules(p.rulesOf(role), e.Role.Rules) {
		return nil
	}
	return p.uncovered(who)(e.Binding.Namespace, e.Rules())
}

// Expand returns at most limit of the distinct requests that rules stand for in namespace.
func Expand(rules []rbacv1.PolicyRule, namespace string, limit int) []report.Request {
	var requests []report.Request
	seen := map[report.Request]bool{}
	for _, rule := range rules {
		for request := range Requests(rule, namespace) {
			if len(requests) >= limit {
				return requests
			} else if !seen[request] {
				seen[request], requests = true, append(requests, request)
			}
		}
	}
	return requests
}

// isFrozen reports whether an administrator has turned off the automatic update of e's objects.
func (p *Policy) isFrozen(e *Expected) bool {
	binding, role := p.bindings[e.Binding.Ref], p.roles[e.Role.Ref]
	return (binding != nil && binding.isFrozen()) || (role != nil && role.isFrozen())
}

// ManagerOf returns what looks after e's objects, and so may undo their repair.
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

// lost finds the expected grant that would allow the request, and says how it has changed.
func (q inquiry) lost() Cause {
	for _, e := range q.Expectations.Of(q.who) {
		switch {
		case !e.allows(q.request) || !q.considers(e.Binding.Namespace):
		case e.New != nil:
			return e.shortfall()
		case e.Evidence == report.Guessed:
			return q.likely(e)
		default:
			return q.change(e)
		}
	}
	return Cause{}
}

// change says how the live objects differ from e.
func (q inquiry) change(e *Expected) Cause {
	binding, role := q.bindings[e.Binding.Ref], q.roles[e.Role.Ref]
	cause := Cause{Kind: GrantLost, Expected: e, Binding: binding, Object: e.Binding.String()}
	seen := q.seenLoss(e)
	var what string
	// live is the metadata of the object that changed, and former of one that is gone.
	var live, former Meta
	switch {
	case binding == nil && role == nil:
		what, former = "is gone, and so is its "+e.Role.AsRole(), seen.Binding.Meta
	case binding == nil:
		what, former = "is gone", seen.Binding.Meta
	case binding.Role != e.Role.Ref:
		what, live = fmt.Sprintf("names %s instead of %s", binding.Role.AsRole(), e.Role.AsRole()), binding.Meta
	case role == nil:
		cause.Kind, what = RoleMissing, fmt.Sprintf("names %s, which is gone", e.Role.AsRole())
	case !binding.Names(q.who.LoggedIn()):
		what, live = "no longer names this subject", binding.Meta
	case role.Aggregation != nil:
		grants := func(part *Role) bool { return part.allows(q.request) }
		i := slices.IndexFunc(e.Parts, grants)
		if i < 0 || slices.ContainsFunc(q.PartsOf(role), grants) {
			return Cause{} // Its rules come from other roles, so restoring it would not help.
		}
		cause.Role, cause.Object, what = e.Parts[i].Ref, e.Parts[i].AsRole(), "no longer gives these rules to the aggregated "+role.AsRole()
		if part := q.roles[cause.Role]; part != nil {
			live = part.Meta
		} else {
			former = e.Parts[i].Meta
		}
	default:
		cause.Role, cause.Object, what, live = role.Ref, role.AsRole(), "has lost rules", role.Meta
	}
	cause.Why = cause.Object + " " + what
	if e.Evidence == report.Shipped {
		cause.Why = "The stock " + cause.Why
	}
	if !seen.Lost.IsZero() {
		cause.Why += ", as of " + report.Second(seen.Lost)
	}
	cause.Why += "."
	if live.Manager != "" {
		cause.Why += fmt.Sprintf(" Its latest field manager is %q.", live.Manager)
	}
	// A deletion leaves no field manager, and an object's owner need not be who changed it.
	switch {
	case live.ManagedBy() != "":
		cause.Why += " It belongs to " + live.ManagedBy() + "."
	case former.ManagedBy() != "":
		cause.Why += " It belonged to " + former.ManagedBy() + "."
	case role == nil && seen.Role.ManagedBy() != "":
		cause.Why += " The role belonged to " + seen.Role.ManagedBy() + "."
	}
	return cause
}

// seenLoss returns what the history has on the loss of e, or else e. A stock grant has no time or owner of its own.
func (q inquiry) seenLoss(e *Expected) *Expected {
	if e.Evidence != report.Shipped {
		return e
	}
	for _, own := range q.Expectations.Of(q.who) {
		if !own.Lost.IsZero() && own.Binding.Ref == e.Binding.Ref && own.allows(q.request) {
			return own
		}
	}
	return e
}
