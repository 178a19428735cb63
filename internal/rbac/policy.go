// Package rbac reasons about roles and bindings, without I/O. It never decides
// access: the API server does, and may have other authorizers.
package rbac

import (
	"cmp"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
)

// Ref names a role or a binding. The cluster-wide kinds have no namespace.
type Ref struct {
	Namespace string
	Name      string
}

// Role is a Role or a ClusterRole.
type Role struct {
	Ref
	Rules []rbacv1.PolicyRule
}

// Binding is a RoleBinding or a ClusterRoleBinding.
type Binding struct {
	Ref
	Role Ref
	// Users holds service accounts too, under their user names.
	Users  []string
	Groups []string
}

// NewBinding reads a binding's role and subjects as the RBAC authorizer does.
func NewBinding(ref Ref, role rbacv1.RoleRef, subjects []rbacv1.Subject) *Binding {
	binding := &Binding{Ref: ref, Role: Ref{Name: role.Name}}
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
				binding.Users = append(binding.Users, serviceAccountPrefix+namespace+":"+subject.Name)
			}
		}
	}
	return binding
}

// Policy is a cluster's roles and bindings at one moment. It is never changed,
// and readers must not change what it returns.
type Policy struct {
	roles   map[Ref]*Role
	bound   map[Ref]bool
	byUser  map[string][]*Binding
	byGroup map[string][]*Binding
}

// NewPolicy indexes roles and bindings, which must not change afterwards.
func NewPolicy(roles []*Role, bindings []*Binding) *Policy {
	p := &Policy{
		roles:   make(map[Ref]*Role, len(roles)),
		bound:   map[Ref]bool{},
		byUser:  map[string][]*Binding{},
		byGroup: map[string][]*Binding{},
	}
	for _, role := range roles {
		p.roles[role.Ref] = role
	}
	for _, binding := range bindings {
		p.bound[binding.Role] = true
		for _, user := range binding.Users {
			p.byUser[user] = append(p.byUser[user], binding)
		}
		for _, group := range binding.Groups {
			p.byGroup[group] = append(p.byGroup[group], binding)
		}
	}
	return p
}

// HasBindingTo reports whether any binding names the ClusterRole, even if the
// role is gone or the binding has lost its subjects.
func (p *Policy) HasBindingTo(clusterRole string) bool {
	return p.bound[Ref{Name: clusterRole}]
}

// Grant is what one binding gives a subject, in the binding's namespace.
type Grant struct {
	Binding Ref
	// Role is nil when the binding names a role that does not exist.
	Role *Role
}

// Grants returns what is bound to the subject's user or to one of its groups,
// ordered by binding. It adds no groups: see Subject.LoggedIn.
func (p *Policy) Grants(subject Subject) []Grant {
	bindings := slices.Clone(p.byUser[subject.User])
	for _, group := range subject.Groups {
		bindings = append(bindings, p.byGroup[group]...)
	}
	slices.SortFunc(bindings, func(a, b *Binding) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	var grants []Grant
	for _, binding := range slices.Compact(bindings) {
		grants = append(grants, Grant{Binding: binding.Ref, Role: p.roles[binding.Role]})
	}
	return grants
}
