// Package rbac reasons about roles and bindings, without I/O. It never decides
// access: the API server does, and may have other authorizers.
// It is in the model layer, and may import only that and the base layer.
package rbac

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Policy is a cluster's roles and bindings at one moment. It is never changed,
// and readers must not change what it returns.
type Policy struct {
	// Expectations are set by Expecting.
	Expectations Expectations

	roles    map[Ref]*Role
	bindings map[Ref]*Binding
	byRole   map[Ref][]*Binding
	// The lists of bindings are sorted by namespace and name.
	byUser, byGroup map[string][]*Binding
	broken          []*Binding

	// A policy is rebuilt after every change, so these are built only on first use.
	roleIndex        func() roleIndex
	accountIndex     func() accountIndex
	releases         func() map[Release][]*Role
	onlyBroken       func() *Policy
	administrators   func() []Subject
	hasAccessManager func() bool
	// parts caches PartsOf, by *Role.
	parts *sync.Map
}

// NewPolicy indexes roles and bindings, which must not change afterwards.
func NewPolicy(roles []*Role, bindings []*Binding) *Policy {
	p := &Policy{
		roles:    make(map[Ref]*Role, len(roles)),
		bindings: make(map[Ref]*Binding, len(bindings)),
		byRole:   map[Ref][]*Binding{},
		byUser:   map[string][]*Binding{},
		byGroup:  map[string][]*Binding{},
		parts:    &sync.Map{},
	}
	p.roleIndex = sync.OnceValue(p.indexRoles)
	p.accountIndex = sync.OnceValue(p.indexAccounts)
	p.releases = sync.OnceValue(p.indexReleases)
	p.onlyBroken = sync.OnceValue(func() *Policy { return NewPolicy(nil, p.broken) })
	p.administrators = sync.OnceValue(func() []Subject { return p.peopleWith(Grant.IsAdministrative) })
	p.hasAccessManager = sync.OnceValue(func() bool { return len(p.peopleWith(Grant.ManagesAccess)) > 0 })
	for _, role := range roles {
		p.roles[role.Ref] = role
	}
	for _, binding := range bindings {
		p.bindings[binding.Ref] = binding
		p.byRole[binding.Role] = append(p.byRole[binding.Role], binding)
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
	slices.SortFunc(p.broken, byRef)
	for _, list := range p.byUser {
		slices.SortFunc(list, byRef)
	}
	for _, list := range p.byGroup {
		slices.SortFunc(list, byRef)
	}
	return p
}

func policyFrom(roles map[Ref]*Role, bindings map[Ref]*Binding) *Policy {
	return NewPolicy(slices.Collect(maps.Values(roles)), slices.Collect(maps.Values(bindings)))
}

// Role returns the role at ref, or nil.
func (p *Policy) Role(ref Ref) *Role { return p.roles[ref] }

// Binding returns the binding at ref, or nil.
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

// HasBindingTo reports whether any binding names the ClusterRole, even if the
// role is gone or the binding has lost its subjects.
func (p *Policy) HasBindingTo(clusterRole string) bool {
	return len(p.byRole[Ref{Name: clusterRole}]) > 0
}

// BindingsTo returns the bindings of the role at ref, in no order.
func (p *Policy) BindingsTo(ref Ref) []*Binding { return p.byRole[ref] }

// HistoryName returns the namespace/name of the history ConfigMap, or "" if no ClusterRole is annotated
// with one. If several are, the first by name decides.
func (p *Policy) HistoryName() string {
	var first *Role
	for _, role := range p.roles {
		isFirst := role.Namespace == "" && (first == nil || role.Name < first.Name)
		if isFirst && role.Annotations.Map()[historyAnnotation] != "" {
			first = role
		}
	}
	return cmp.Or(first, &Role{}).Annotations.Map()[historyAnnotation]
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

// GivesRequests reports whether g allows any API request. The verb "use" does not count, since only
// admission checks it.
func (g Grant) GivesRequests() bool {
	return g.Role != nil && slices.ContainsFunc(g.Role.Rules, func(rule rbacv1.PolicyRule) bool {
		return !slices.Equal(rule.Verbs, []string{"use"})
	})
}

// NamesAnyGroup reports whether a rule of g's lists one of these API groups by its name.
func (g Grant) NamesAnyGroup(groups []string) bool {
	return g.Role != nil && slices.ContainsFunc(g.Role.Rules, func(rule rbacv1.PolicyRule) bool {
		return slices.ContainsFunc(groups, func(group string) bool { return slices.Contains(rule.APIGroups, group) })
	})
}

// Grants returns what is bound to the subject's user or to one of its groups,
// ordered by binding. It adds no groups: see Subject.LoggedIn.
func (p *Policy) Grants(subject Subject) []Grant { return p.grantsOf(p.bindingsOf(subject)) }

// GrantsIn is Grants for the bindings in namespaces, in that order. The namespace "" selects the
// ClusterRoleBindings.
func (p *Policy) GrantsIn(namespaces []string, subject Subject) []Grant {
	var bindings []*Binding
	for _, namespace := range namespaces {
		bindings = append(bindings, p.bindingsIn(namespace, subject)...)
	}
	return p.grantsOf(bindings)
}

func (p *Policy) grantsOf(bindings []*Binding) []Grant {
	var grants []Grant
	for _, binding := range bindings {
		grants = append(grants, Grant{Binding: binding, Role: p.roles[binding.Role]})
	}
	return grants
}

// bindingsOf returns the bindings that name the subject's user or one of its groups, in order.
func (p *Policy) bindingsOf(subject Subject) []*Binding {
	bindings := slices.Clone(p.byUser[subject.User])
	for _, group := range subject.Groups {
		bindings = append(bindings, p.byGroup[group]...)
	}
	slices.SortFunc(bindings, byRef)
	return slices.Compact(bindings)
}

// bindingsIn is bindingsOf for one namespace, or for the ClusterRoleBindings if
// namespace is empty. Its cost does not grow with what tenants bind elsewhere.
func (p *Policy) bindingsIn(namespace string, subject Subject) []*Binding {
	var bindings []*Binding
	collect := func(sorted []*Binding) {
		i := sort.Search(len(sorted), func(i int) bool { return sorted[i].Namespace >= namespace })
		for ; i < len(sorted) && sorted[i].Namespace == namespace; i++ {
			bindings = append(bindings, sorted[i])
		}
	}
	collect(p.byUser[subject.User])
	for _, group := range subject.Groups {
		collect(p.byGroup[group])
	}
	slices.SortFunc(bindings, byRef)
	return slices.Compact(bindings)
}

// bindingsFor returns the subject's bindings that apply in namespace, the cluster-wide ones first.
func (p *Policy) bindingsFor(namespace string, subject Subject) []*Binding {
	if namespace == "" {
		return p.bindingsIn("", subject)
	}
	return append(p.bindingsIn("", subject), p.bindingsIn(namespace, subject)...)
}

// sortedSet returns the distinct values in order, in a new slice.
func sortedSet(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }
