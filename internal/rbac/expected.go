package rbac

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Origin is how we know that a grant should be there.
type Origin int

// The origins, in the order in which a fix prefers them.
const (
	// Seen grants were there earlier.
	Seen Origin = iota
	// Shipped grants come with Kubernetes or kubeadm.
	Shipped
	// Meant grants are those that an existing role was plainly made for.
	Meant
)

// Expected is a binding with its role, as they should be.
type Expected struct {
	Grant
	Origin Origin
	// Gated are those of the role's requests that a feature gate may have taken away.
	Gated []rbacv1.PolicyRule
	// Parts are the roles that an aggregated role was filled from.
	Parts []*Role
	// Optional is set when its absence alone is no fault. It still explains a denial.
	Optional bool
	// Lost is when a seen grant was found to have changed.
	Lost time.Time
}

// Expectations are the grants that a cluster should hold.
type Expectations struct {
	// Own is keyed by user name. Shipped grants apply to whomever their bindings name.
	Own     map[string][]*Expected
	Shipped []*Expected
}

// Of returns what who should hold.
func (e Expectations) Of(who Subject) []*Expected {
	expected, loggedIn := slices.Clone(e.Own[who.User]), who.LoggedIn()
	for _, shipped := range e.Shipped {
		if shipped.Binding.Names(loggedIn) {
			expected = append(expected, shipped)
		}
	}
	slices.SortStableFunc(expected, func(a, b *Expected) int { return cmp.Compare(a.Origin, b.Origin) })
	return expected
}

// Expecting returns p with what Explain should compare it to.
func (p *Policy) Expecting(expectations Expectations) *Policy {
	with := *p
	with.Expectations = expectations
	return &with
}

// maxExpanded bounds the requests that one role is taken to stand for.
const maxExpanded = 10_000

// requests returns what e's role allows, in namespace.
func (e *Expected) requests(namespace string) []report.Request {
	var requests []report.Request
	gated := &Role{Rules: e.Gated}
	for _, rule := range e.Role.Rules {
		for request := range Requests(rule, namespace) {
			if len(requests) == maxExpanded {
				return requests
			}
			if !gated.allows(request) && (Ref{Namespace: namespace}).reaches(request) {
				requests = append(requests, request)
			}
		}
	}
	return requests
}

// Lacking returns the requests of e that no binding allows to who.
func (p *Policy) Lacking(who Subject, e *Expected) []report.Request {
	if live := p.bindings[e.Binding.Ref]; live == e.Binding && p.roles[live.Role] == e.Role {
		return nil
	}
	var grants []Grant
	for _, binding := range p.bindingsFor(e.Binding.Namespace, who.LoggedIn()) {
		role := p.roles[binding.Role]
		grants = append(grants, Grant{binding, role})
		// An aggregated role is empty for a moment whenever its manifest is applied.
		for _, part := range p.PartsOf(role) {
			grants = append(grants, Grant{binding, part})
		}
	}
	return slices.DeleteFunc(e.requests(e.Binding.Namespace), func(request report.Request) bool {
		return slices.ContainsFunc(grants, func(g Grant) bool { return g.Binding.reaches(request) && g.Role.allows(request) })
	})
}

// isFrozen reports whether an administrator has turned off the automatic update of e's objects.
func (p *Policy) isFrozen(e *Expected) bool {
	binding, role := p.bindings[e.Binding.Ref], p.roles[e.Role.Ref]
	return (binding != nil && binding.isFrozen()) || (role != nil && role.isFrozen())
}

// Restoration returns what kubectl auth reconcile must be given to bring back
// e, and no more. Of a binding that is still there, it restores only the
// subjects that stand for one of whom, or all of them if whom is empty.
func (p *Policy) Restoration(e *Expected, whom ...Subject) []runtime.Object {
	var objects []runtime.Object
	if live := p.roles[e.Role.Ref]; live == nil {
		objects = append(objects, e.Role.Object())
	} else if live.Aggregation != nil {
		for _, part := range p.lostParts(e) {
			objects = append(objects, part.Object())
		}
	} else if lost := slices.DeleteFunc(e.requests(""), live.allows); len(lost) > 0 {
		objects = append(objects, RoleFor(live.Ref, lost).Object())
	}
	binding := *e.Binding
	if live := p.bindings[binding.Ref]; live != nil && live.Role == binding.Role {
		binding.Meta, binding.Users, binding.Groups = Meta{}, nil, nil
		for _, subject := range e.Binding.Subjects() {
			alone := &Binding{Users: []string{subject.User}, Groups: subject.Groups}
			if !live.Names(subject) && (len(whom) == 0 || slices.ContainsFunc(whom, func(who Subject) bool { return alone.Names(who.LoggedIn()) })) {
				binding.add(subject)
			}
		}
		if len(binding.Subjects()) == 0 {
			return objects
		}
	}
	return append(objects, binding.ObjectFor(binding.Role))
}

// KeeperOf returns what looks after e's objects, and so may undo their repair.
func (p *Policy) KeeperOf(e *Expected) string {
	metas := []Meta{e.Binding.Meta}
	if live := p.roles[e.Role.Ref]; live != nil {
		metas = append(metas, live.Meta)
	}
	for _, meta := range append(metas, e.Role.Meta) {
		if keeper := meta.ManagedBy(); keeper != "" {
			return keeper
		}
	}
	return ""
}

// lost finds the expected grant that would allow the request, and says how it has changed.
func (q inquiry) lost() Cause {
	expected := q.Expectations.Of(q.who)
	i := slices.IndexFunc(expected, func(e *Expected) bool {
		return e.Binding.reaches(q.request) && e.Role.allows(q.request) && !q.isFrozen(e)
	})
	if i < 0 {
		return Cause{}
	}
	if expected[i].Origin == Meant {
		return q.meant(expected[i])
	}
	cause := q.change(expected[i])
	cause.IsShipped = cause.Kind != "" && slices.ContainsFunc(q.Expectations.Shipped, func(e *Expected) bool { return e.Binding.Ref == cause.Expected.Binding.Ref && e.Role.allows(q.request) })
	return cause
}

// change says how the live objects differ from e.
func (q inquiry) change(e *Expected) Cause {
	binding, role := q.bindings[e.Binding.Ref], q.roles[e.Role.Ref]
	cause := Cause{Kind: GrantLost, Expected: e, Binding: binding, Object: e.Binding.String()}
	var what, by string
	switch {
	case binding == nil && role == nil:
		what = "is gone, and so is its " + e.Role.AsRole()
	case binding == nil:
		what = "is gone"
	case binding.Role != e.Role.Ref:
		what, by = fmt.Sprintf("names %s instead of %s", binding.Role.AsRole(), e.Role.AsRole()), binding.Manager
	case role == nil:
		cause.Kind, what = RoleMissing, fmt.Sprintf("names %s, which is gone", e.Role.AsRole())
	case !binding.Names(q.who.LoggedIn()):
		what, by = "no longer names this subject", binding.Manager
	case role.Aggregation != nil:
		parts := q.lostParts(e)
		i := slices.IndexFunc(parts, func(part *Role) bool { return part.allows(q.request) })
		if i < 0 {
			return Cause{} // Its rules come from other roles, so restoring it would not help.
		}
		cause.Object, what = parts[i].AsRole(), "no longer gives these rules to the aggregated "+role.AsRole()
	default:
		cause.Object, what, by = role.AsRole(), "has lost rules", role.Manager
	}
	cause.Why = cause.Object + " " + what
	if e.Origin == Shipped {
		cause.Why = "The stock " + cause.Why
	}
	if !e.Lost.IsZero() {
		cause.Why += ", as of " + report.Second(e.Lost)
	}
	cause.Why += "."
	if by != "" {
		cause.Why += fmt.Sprintf(" Its latest field manager is %q.", by)
	}
	return cause
}
