package rbac

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// IsBoundClusterWide reports whether a ClusterRoleBinding names user. p may be nil.
func (p *Policy) IsBoundClusterWide(user string) bool {
	return p != nil && slices.ContainsFunc(p.byUser[user], func(b *Binding) bool { return b.Namespace == "" })
}

// HasClusterRoleOf reports whether a ClusterRole says that it belongs to release,
// and that the release is in namespace. Only an administrator can make it say so.
// p may be nil.
func (p *Policy) HasClusterRoleOf(release Release, namespace string) bool {
	return p != nil && release.Namespace == namespace && slices.ContainsFunc(p.releases()[release], func(r *Role) bool { return r.Namespace == "" })
}

// Misaddressed returns the ClusterRoleBindings that name user's account in the
// wrong namespace: one where no account of that name exists. p may be nil.
func (p *Policy) Misaddressed(user string, exists func(user string) bool) []*Binding {
	_, name, _ := Subject{User: user}.ServiceAccount()
	// Every namespace has an account called default, so its namesakes mean nothing.
	if p == nil || name == DefaultAccount {
		return nil
	}
	var bindings []*Binding
	for _, namesake := range p.accountIndex().clusterWide[name] {
		for _, binding := range p.bindingsIn("", Subject{User: namesake}) {
			// Kubernetes itself binds accounts that may never exist, whose names anyone could take.
			if !slices.Contains(binding.Users, user) && !exists(namesake) && binding.Labels.Map()["kubernetes.io/bootstrapping"] == "" {
				bindings = append(bindings, binding)
			}
		}
	}
	slices.SortFunc(bindings, byRef)
	return bindings
}

// Meant returns the grants that a workload's account was plainly meant to have,
// going by the objects as they are.
func (p *Policy) Meant(user, workload string, release Release, exists func(user string) bool) []*Expected {
	who := Subject{User: user}
	namespace, account, _ := who.ServiceAccount()
	var meant []*Expected
	// An account with cluster-wide grants of its own does not need those that an earlier install left behind.
	if !p.IsBoundClusterWide(user) {
		for _, binding := range p.Misaddressed(user, exists) {
			if p.roles[binding.Role] != nil {
				meant = append(meant, p.joining(binding, who))
			}
		}
	}
	var unbound []*Role
	for _, role := range p.releases()[release] {
		isOwn := release.Namespace == namespace && (role.Namespace == "" || role.Namespace == namespace)
		if !isOwn || p.bound[role.Ref] || role.isForPeople() {
			continue
		}
		hasNoBinding := len(p.byUser[user]) == 0 && account != DefaultAccount
		if likenessToAny(role.Name, []string{account, workload}) >= synonymous || (hasNoBinding && !p.namesAnother(role, account)) {
			unbound = append(unbound, role)
		}
	}
	slices.SortFunc(unbound, func(a, b *Role) int { return a.compare(b.Ref) })
	for _, role := range unbound {
		meant = append(meant, p.newBinding(role, account, who))
	}
	return meant
}

// namesAnother reports whether role is called after some other account that is bound.
func (p *Policy) namesAnother(role *Role, account string) bool {
	return slices.ContainsFunc(p.accountIndex().synonyms()[stem(role.Name)], func(name string) bool { return name != account })
}

// isForPeople reports whether r is one of those that charts ship for others to bind.
func (r *Role) isForPeople() bool {
	return r.Aggregation != nil || strings.Contains(string(r.Labels), "aggregate") ||
		slices.ContainsFunc([]string{"view", "read", "edit", "admin", "user", "psp"}, func(word string) bool { return strings.Contains(r.Name, word) })
}

// joining returns binding with who as its only subject.
func (p *Policy) joining(binding *Binding, who Subject) *Expected {
	joined := &Binding{Ref: binding.Ref, Meta: binding.Meta, Role: binding.Role, Users: []string{who.User}}
	return &Expected{Grant: Grant{joined, p.roles[binding.Role]}, Origin: Meant}
}

// newBinding binds role to who, under the role's name if that is free.
func (p *Policy) newBinding(role *Role, owner string, who Subject) *Expected {
	binding := &Binding{Ref: role.Ref, Role: role.Ref}
	if who.IsNode() {
		who = Subject{Groups: []string{NodesGroup}}
	}
	binding.add(who)
	if role.isSinglePurpose() || p.bindings[binding.Ref] != nil {
		binding.Name = hashedName(owner, fmt.Sprint(role.Ref, binding.Subjects()))
	} else {
		binding.Labels, binding.Annotations = role.Labels, role.Annotations // They let the role's release adopt the binding.
	}
	return &Expected{Grant: Grant{binding, role}, Origin: Meant}
}

// meant says what is amiss with a grant that was meant.
func (q inquiry) meant(e *Expected) Cause {
	_, name, _ := q.who.ServiceAccount()
	live, namesake := q.bindings[e.Binding.Ref], -1
	if live != nil {
		namesake = slices.IndexFunc(live.Users, func(user string) bool { return strings.HasSuffix(user, ":"+name) })
	}
	if namesake < 0 {
		return Cause{
			Kind: RoleUnbound, Expected: e, Object: e.Role.AsRole(),
			Why: fmt.Sprintf("%s would grant it, and is not bound to this subject.", e.Role.AsRole()),
		}
	}
	return Cause{
		Kind: WrongNamespace, Expected: e, Binding: live, Object: live.String(),
		Why: fmt.Sprintf("%s grants it to %s, an account of the same name in another namespace.", live, Subject{User: live.Users[namesake]}),
	}
}

// accountElsewhere finds a binding that grants the request to an account of the
// same name in another namespace.
func (q inquiry) accountElsewhere() Cause {
	_, name, ok := q.who.ServiceAccount()
	if !ok || name == DefaultAccount {
		return Cause{}
	}
	for _, namesake := range q.accountIndex().users[name] {
		for _, binding := range q.bindingsFor(q.request.Namespace, Subject{User: namesake}) {
			if binding.reaches(q.request) && q.roles[binding.Role].allows(q.request) && !binding.isFrozen() {
				return q.meant(q.joining(binding, q.who))
			}
		}
	}
	return Cause{}
}

// unboundRole finds a role that was plainly made for the subject or for this
// very request, and that only lacks a binding.
func (q inquiry) unboundRole() Cause {
	role := closest(q.roleIndex().spare.usableIn(q.request.Namespace), q.names, []report.Request{q.request}, func(role *Role, like likeness) bool {
		return role.isSinglePurpose() || like >= synonymous || (like == related && !strings.HasPrefix(role.Name, systemPrefix) && !role.isForPeople())
	})
	if role == nil {
		return Cause{}
	}
	return q.meant(q.newBinding(role, q.names[0], q.who))
}
