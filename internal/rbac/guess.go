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

// HasClusterRoleOf reports whether a ClusterRole's metadata names release, and places it in namespace.
// Only an administrator can write such metadata. p may be nil.
func (p *Policy) HasClusterRoleOf(release Release, namespace string) bool {
	return p != nil && release.Namespace == namespace &&
		slices.ContainsFunc(p.releases()[release], func(r *Role) bool { return r.Namespace == "" })
}

// Likely guesses, from the names of the existing objects, which grants a workload's account is meant to have.
func (p *Policy) Likely(user, workload string, release Release, exists func(user string) bool) []*Expected {
	namespace, account, _ := Subject{User: user}.ServiceAccount()
	var likely []*Expected
	// An account with cluster-wide grants of its own does not need those that an earlier install
	// left behind, and every namespace has an account called default.
	if !p.IsBoundClusterWide(user) && account != DefaultAccount {
		for _, sameName := range p.accountIndex().clusterWide[account] {
			for _, grant := range p.GrantsIn([]string{""}, Subject{User: sameName}) {
				// Kubernetes itself binds accounts that may never exist.
				if grant.Role != nil && !exists(sameName) && !grant.Binding.IsStock() {
					likely = append(likely, &Expected{Grant: grant, Evidence: report.Guessed})
				}
			}
		}
	}
	var synonyms, prefixed []*Expected
	for _, role := range p.releases()[release] {
		isOwn := release.Namespace == namespace && (role.Namespace == "" || role.Namespace == namespace)
		switch {
		case !isOwn || len(p.byRole[role.Ref]) > 0 || role.isForPeople():
		case similarityToAny(role.Name, []string{account, workload}) >= synonymous:
			synonyms = append(synonyms, guessBinding(role))
		// Many accounts need no binding, so the role must at least be called after this one.
		case len(p.byUser[user]) == 0 && startsWith(role.Name, account):
			prefixed = append(prefixed, guessBinding(role))
		}
	}
	likely = append(likely, synonyms...)
	if synonyms == nil {
		likely = append(likely, prefixed...)
	}
	slices.SortFunc(likely, func(a, b *Expected) int { return byRef(a.Binding, b.Binding) })
	return likely
}

// isForPeople reports whether r looks like a role that a chart ships for its users to bind.
func (r *Role) isForPeople() bool {
	return r.Aggregation != nil || strings.Contains(string(r.Labels), "aggregate") || r.hasPeoplesName()
}

func (r *Role) hasPeoplesName() bool {
	typical := []string{"view", "read", "edit", "admin", "user", "psp"}
	return slices.ContainsFunc(typical, func(word string) bool { return strings.Contains(r.Name, word) })
}

// guessBinding guesses that role should have a binding of the same name. The binding copies the role's
// metadata, so that the role's release can adopt it.
func guessBinding(role *Role) *Expected {
	binding := &Binding{Ref: role.Ref, Role: role.Ref, Meta: Meta{Labels: role.Labels, Annotations: role.Annotations}}
	return &Expected{Grant: Grant{binding, role}, Evidence: report.Guessed}
}

// BindLikely returns a binding of a guessed role to subjects alone, or nil if the role is too powerful to
// suggest. The binding may reuse the name of deleted, which may be nil.
func (p *Policy) BindLikely(owner string, e *Expected, subjects []Subject, deleted *Binding) *Binding {
	switch live := p.bindings[e.Binding.Ref]; {
	case e.Role.isPowerful():
		return nil
	case e.Role.IsSinglePurpose() || (live != nil && live != deleted):
		return Bind(owner, e.Binding.Namespace, e.Role.Ref, subjects)
	}
	return e.Binding.with(subjects)
}

// likely returns the cause for a guessed grant: its role is not bound, or is bound in another namespace.
func (q causeSearch) likely(e *Expected) Cause {
	_, name, _ := q.who.ServiceAccount()
	sameName := slices.IndexFunc(e.Binding.Users, func(user string) bool { return strings.HasSuffix(user, ":"+name) })
	if sameName < 0 {
		return Cause{
			Kind: RoleUnbound, Expected: e, Role: e.Role.Ref, Object: e.Role.AsRole(),
			Why: fmt.Sprintf("%s would grant it, and is not bound to this subject.", e.Role.AsRole()),
		}
	}
	return Cause{
		Kind: WrongNamespace, Expected: e, Binding: e.Binding, Object: e.Binding.String(),
		Why: fmt.Sprintf("%s grants it to %s, an account of the same name in another namespace.",
			e.Binding, Subject{User: e.Binding.Users[sameName]}),
	}
}

// accountElsewhere finds a binding that grants the request to an account of the
// same name in another namespace.
func (q causeSearch) accountElsewhere() Cause {
	_, name, ok := q.who.ServiceAccount()
	if !ok || name == DefaultAccount {
		return Cause{}
	}
	for _, sameName := range q.accountIndex().users[name] {
		for _, grant := range q.grantsOf(q.bindingsFor(q.request.Namespace, Subject{User: sameName})) {
			if e := (&Expected{Grant: grant, Evidence: report.Guessed}); e.allows(q.request) {
				return q.likely(e)
			}
		}
	}
	return Cause{}
}

// unboundRole finds a role that seems made for the subject or for this very
// request, and that only lacks a binding.
func (q causeSearch) unboundRole() Cause {
	fits := func(role *Role, match similarity) bool {
		isRelated := match == related && !strings.HasPrefix(role.Name, systemPrefix) && !role.isForPeople()
		return role.IsSinglePurpose() || (q.isUnused(role) && (match >= synonymous || (isRelated && !role.escalates())))
	}
	role := closest(q.roleIndex().all.usableIn(q.request.Namespace), q.names, []report.Request{q.request}, fits)
	if role == nil {
		return Cause{}
	}
	return q.likely(guessBinding(role))
}
