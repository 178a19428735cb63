// Package rbac reasons about roles and bindings, without I/O. It never decides
// access: the API server does, and may have other authorizers.
package rbac

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Ref names a role or a binding. The cluster-wide kinds have no namespace.
type Ref struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (r Ref) compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name))
}

func (r Ref) roleKind() string {
	if r.Namespace == "" {
		return "ClusterRole"
	}
	return "Role"
}

// AsRole names the role at r, such as "Role kube-system/reader".
func (r Ref) AsRole() string { return r.roleKind() + " " + r.path() }

// path is quoted if need be: a name may hold anything, even a line that looks like a command.
func (r Ref) path() string {
	if r.Namespace == "" {
		return report.Quote(r.Name)
	}
	return report.Quote(r.Namespace + "/" + r.Name)
}

// Role is a Role or a ClusterRole.
type Role struct {
	Ref
	Meta
	Rules []rbacv1.PolicyRule `json:"rules"`
	// Aggregation is set when a controller fills in the rules.
	Aggregation *rbacv1.AggregationRule `json:"aggregationRule,omitempty"`
}

// Binding is a RoleBinding or a ClusterRoleBinding.
type Binding struct {
	Ref
	Meta
	Role Ref `json:"role"`
	// Users holds service accounts too, under their user names.
	Users  []string `json:"users,omitempty"`
	Groups []string `json:"groups,omitempty"`
}

// String names b, such as "ClusterRoleBinding calico-node".
func (b *Binding) String() string { return b.roleKind() + "Binding " + b.path() }

// Names reports whether b names who's user, or one of its groups.
func (b *Binding) Names(who Subject) bool {
	return (who.User != "" && slices.Contains(b.Users, who.User)) || slices.ContainsFunc(who.Groups, func(group string) bool { return slices.Contains(b.Groups, group) })
}

// add names who's user, or its first group if it has none.
func (b *Binding) add(who Subject) {
	if who.User != "" {
		b.Users = append(b.Users, who.User)
	} else {
		b.Groups = append(b.Groups, who.Groups[0])
	}
}

// NewRole keeps what matters of a role. aggregation is nil for most.
func NewRole(object metav1.Object, rules []rbacv1.PolicyRule, aggregation *rbacv1.AggregationRule) *Role {
	return &Role{Ref: Ref{object.GetNamespace(), object.GetName()}, Meta: MetaOf(object), Rules: rules, Aggregation: aggregation}
}

// Subjects returns each group and each user that b names.
func (b *Binding) Subjects() []Subject {
	var subjects []Subject
	for _, group := range b.Groups {
		subjects = append(subjects, Subject{Groups: []string{group}})
	}
	for _, user := range b.Users {
		subjects = append(subjects, Subject{User: user})
	}
	return subjects
}

// NewBinding reads a binding's role and subjects as the RBAC authorizer does.
func NewBinding(object metav1.Object, role rbacv1.RoleRef, subjects []rbacv1.Subject) *Binding {
	ref := Ref{object.GetNamespace(), object.GetName()}
	binding := &Binding{Ref: ref, Meta: MetaOf(object), Role: Ref{Name: role.Name}}
	if role.Kind == "Role" {
		binding.Role.Namespace = ref.Namespace
	}
	for _, subject := range subjects {
		switch subject.Kind {
		case rbacv1.UserKind:
			binding.Users = append(binding.Users, subject.Name)
		case rbacv1.GroupKind:
			binding.Groups = append(binding.Groups, subject.Name)
		case rbacv1.ServiceAccountKind:
			if namespace := cmp.Or(subject.Namespace, ref.Namespace); namespace != "" {
				binding.Users = append(binding.Users, AccountUser(namespace, subject.Name))
			}
		}
	}
	return binding
}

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

func byRef(a, b *Binding) int { return a.compare(b.Ref) }

// spare yields the roles that want a binding, and that can serve in namespace.
func (p *Policy) spare(namespace string) iter.Seq[*Role] {
	if namespace == "" {
		return slices.Values(p.spares[""])
	}
	return slices.Values(slices.Concat(p.spares[""], p.spares[namespace]))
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
