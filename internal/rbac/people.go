package rbac

import (
	"cmp"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// KubeadmAdmins is the group of kubeadm's admin.conf.
const KubeadmAdmins = "kubeadm:cluster-admins"

// IsPerson reports whether s, as a binding names it, is a person or a group of people, and no cluster component.
// The group system:masters is left out, since it needs no binding.
func (s Subject) IsPerson() bool {
	name := s.name()
	isComponent := IsSystemName(name) || strings.HasPrefix(name, BootstrapUserPrefix)
	isAdmin := slices.Contains([]string{KubeadmAdmins, "system:cluster-admins", "system:admin"}, name)
	return s.IsKnown() && (!isComponent || isAdmin)
}

// IsAdministrative reports whether g is an administrator's grant: one that manages
// access to the whole cluster, or makes its holder an admin of every namespace.
func (g Grant) IsAdministrative() bool {
	return g.ManagesAccess() || (g.Binding.Namespace == "" && g.Role != nil && g.Role.Name == "admin")
}

// ManagesAccess reports whether g lets its holder bind roles in the whole cluster.
func (g Grant) ManagesAccess() bool {
	bind := report.Request{Verb: "create", APIGroup: rbacv1.GroupName, Resource: "clusterrolebindings"}
	return g.Binding.Namespace == "" && g.Role.allows(bind)
}

// Administrators returns the people and groups of people that have an administrative grant, in no order.
func (p *Policy) Administrators() []Subject { return p.administrators() }

// HasAccessManager reports whether a binding lets any person manage access to the whole cluster.
func (p *Policy) HasAccessManager() bool { return p.hasAccessManager() }

func (p *Policy) peopleWith(counts func(Grant) bool) []Subject {
	var people []Subject
	for ref, bindings := range p.byRole {
		if ref.Namespace != "" || !counts(Grant{&Binding{}, p.roles[ref]}) {
			continue
		}
		for _, b := range bindings {
			if b.Namespace == "" {
				people = append(people, b.Subjects()...)
			}
		}
	}
	return report.Distinct(report.Filter(people, Subject.IsPerson), Subject.String, nil)
}

// IsWholeGrant reports whether loss is that of a whole grant, and not of some of its role's rules.
func (d *Diff) IsWholeGrant(loss Change) bool {
	binding := d.After.bindings[loss.Binding.Ref]
	if binding == nil || binding.Role != loss.Role.Ref || !binding.Names(loss.Who) {
		return true
	}
	now := Grant{binding, d.After.roles[binding.Role]}
	return now.Role == nil || len(now.Role.Rules) == 0 || (loss.ManagesAccess() && !now.ManagesAccess())
}

// IsRename reports whether loss is the last step of renaming a person or a group: a successor held the
// same permissions before, and still does. A successor has a similar name, or is a group that was recently
// added to the same binding. arrived returns when a subject first appeared, or zero if it was there from
// the start.
func (d *Diff) IsRename(loss Change, arrived func(Subject) time.Time, now time.Time) bool {
	const overlap = 30 * 24 * time.Hour
	held := &Expected{Grant: Grant{loss.Binding, &Role{Rules: loss.Rules}}}
	return slices.ContainsFunc(d.Before.Administrators(), func(other Subject) bool {
		isNew := arrived(other).After(arrived(loss.Who)) && now.Sub(arrived(other)) < overlap
		areGroups := other.User == "" && loss.Who.User == ""
		isSystem := IsSystemName(other.name()) || IsSystemName(loss.Who.name())
		isSuccessor := areGroups && !isSystem && isNew && loss.Binding.Names(other)
		if other.HasSimilarName(loss.Who) {
			// Two different prefixes may also be two organizations, so those need further evidence.
			lacksPrefix := other.name() == other.bareName() || loss.Who.name() == loss.Who.bareName()
			isSuccessor = isNew || loss.Binding.Names(other) || lacksPrefix
		}
		return isSuccessor && len(d.Before.Lacking(other, held)) == 0 && len(d.After.Lacking(other, held)) == 0
	})
}

// HasSimilarName reports whether s and other differ at most in case, or in the prefix that an identity provider adds.
func (s Subject) HasSimilarName(other Subject) bool {
	return (s.User == "") == (other.User == "") && strings.EqualFold(s.bareName(), other.bareName())
}

func (s Subject) name() string { return cmp.Or(s.User, cmp.Or(s.Groups...)) }

// bareName returns the name of s without an identity provider's prefix.
func (s Subject) bareName() string {
	if IsSystemName(s.name()) {
		return s.name()
	}
	return s.name()[strings.LastIndexAny(s.name(), ":#/")+1:]
}
