// Package rbac reasons about roles and bindings, without I/O. It never decides
// access: the API server does, and may have other authorizers.
package rbac

import (
	"iter"
	"maps"
	"slices"
	"sync"
)

// Policy is a cluster's roles and bindings at one moment. It is never changed,
// and readers must not change what it returns.
type Policy struct {
	// Expectations are set by Expecting.
	Expectations Expectations

	roles    map[Ref]*Role
	departed map[Ref]*Role
	bindings map[Ref]*Binding
	bound    map[Ref]bool
	byUser   map[string][]*Binding
	byGroup  map[string][]*Binding
	// accounts holds the user names of bound service accounts, by account name.
	accounts map[string][]string
	broken   []*Binding
	// spares are the roles that want a binding, by namespace.
	spares   map[string][]*Role
	releases func() map[Release][]*Role
}

// NewPolicy indexes roles and bindings, which must not change afterwards.
// departed are roles that were seen before they were deleted.
func NewPolicy(roles []*Role, bindings []*Binding, departed ...*Role) *Policy {
	p := &Policy{
		roles:    make(map[Ref]*Role, len(roles)),
		departed: map[Ref]*Role{},
		bindings: make(map[Ref]*Binding, len(bindings)),
		accounts: map[string][]string{},
		bound:    map[Ref]bool{},
		byUser:   map[string][]*Binding{},
		byGroup:  map[string][]*Binding{},
		spares:   map[string][]*Role{},
	}
	for _, role := range roles {
		p.roles[role.Ref] = role
	}
	for _, binding := range bindings {
		p.bindings[binding.Ref], p.bound[binding.Role] = binding, true
		if p.roles[binding.Role] == nil {
			p.broken = append(p.broken, binding)
		}
		for _, user := range binding.Users {
			p.byUser[user] = append(p.byUser[user], binding)
		}
		for _, group := range binding.Groups {
			p.byGroup[group] = append(p.byGroup[group], binding)
		}
	}
	p.releases = sync.OnceValue(func() map[Release][]*Role { return indexReleases(p.roles) })
	slices.SortFunc(p.broken, byRef)
	for _, role := range roles {
		if !p.bound[role.Ref] || role.isSinglePurpose() {
			p.spares[role.Namespace] = append(p.spares[role.Namespace], role)
		}
	}
	for _, user := range slices.Sorted(maps.Keys(p.byUser)) {
		if _, name, ok := (Subject{User: user}).ServiceAccount(); ok {
			p.accounts[name] = append(p.accounts[name], user)
		}
	}
	for _, role := range departed {
		if p.bound[role.Ref] && p.roles[role.Ref] == nil {
			p.departed[role.Ref] = role
		}
	}
	return p
}

// spare yields the roles that want a binding, and that can serve in namespace.
func (p *Policy) spare(namespace string) iter.Seq[*Role] {
	if namespace == "" {
		return slices.Values(p.spares[""])
	}
	return slices.Values(slices.Concat(p.spares[""], p.spares[namespace]))
}

// Role returns nil if there is none at ref.
func (p *Policy) Role(ref Ref) *Role { return p.roles[ref] }

// Binding returns nil if there is none at ref.
func (p *Policy) Binding(ref Ref) *Binding { return p.bindings[ref] }

// Objects returns p's roles and bindings, in maps that the caller may change.
func (p *Policy) Objects() (map[Ref]*Role, map[Ref]*Binding) {
	return maps.Clone(p.roles), maps.Clone(p.bindings)
}

// Broken returns the bindings whose role does not exist, in order.
func (p *Policy) Broken() []*Binding { return p.broken }

// BrokenBinding returns the binding at ref if its role does not exist. p may be nil.
func (p *Policy) BrokenBinding(ref Ref) *Binding {
	if p == nil || p.bindings[ref] == nil || p.roles[p.bindings[ref].Role] != nil {
		return nil
	}
	return p.bindings[ref]
}

// Departed returns a deleted role that a binding still names, or nil if it was never seen.
func (p *Policy) Departed(role Ref) *Role { return p.departed[role] }

// HasBindingTo reports whether any binding names the ClusterRole, even if the
// role is gone or the binding has lost its subjects.
func (p *Policy) HasBindingTo(clusterRole string) bool {
	return p.bound[Ref{Name: clusterRole}]
}

// Bound returns each user and each group that some binding names, in no order.
func (p *Policy) Bound() []Subject {
	var subjects []Subject
	for user := range p.byUser {
		subjects = append(subjects, Subject{User: user})
	}
	for group := range p.byGroup {
		subjects = append(subjects, Subject{Groups: []string{group}})
	}
	return subjects
}

// Grant is what one binding gives a subject, in the binding's namespace.
type Grant struct {
	Binding *Binding
	// Role is nil when the binding names a role that does not exist.
	Role *Role
}

// Grants returns what is bound to the subject's user or to one of its groups,
// ordered by binding. It adds no groups: see Subject.LoggedIn.
func (p *Policy) Grants(subject Subject) []Grant {
	var grants []Grant
	for _, binding := range p.bindingsOf(subject) {
		grants = append(grants, Grant{Binding: binding, Role: p.roles[binding.Role]})
	}
	return grants
}

// GrantsAnything reports whether a binding that names who itself gives it any rule.
func (p *Policy) GrantsAnything(who Subject) bool {
	return slices.ContainsFunc(p.Grants(who), func(g Grant) bool { return g.Role != nil && len(g.Role.Rules) > 0 })
}

func (p *Policy) bindingsOf(subject Subject) []*Binding {
	bindings := slices.Clone(p.byUser[subject.User])
	for _, group := range subject.Groups {
		bindings = append(bindings, p.byGroup[group]...)
	}
	slices.SortFunc(bindings, byRef)
	return slices.Compact(bindings)
}
