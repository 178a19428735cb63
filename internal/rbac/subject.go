package rbac

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Anonymous is the user of a request that has no credential.
const Anonymous = "system:anonymous"

// DefaultAccount is the service account of a pod that names none.
const DefaultAccount = "default"

const (
	authenticated        = "system:authenticated"
	unauthenticated      = "system:unauthenticated"
	serviceAccounts      = "system:serviceaccounts"
	serviceAccountPrefix = "system:serviceaccount:"
)

// Subject is a user with groups. User is empty for groups alone.
type Subject report.Subject

// IsKnown reports whether s has a user or a group.
func (s Subject) IsKnown() bool { return s.User != "" || len(s.Groups) > 0 }

// ServiceAccount returns the service account that s is, if it is one.
func (s Subject) ServiceAccount() (namespace, name string, ok bool) {
	rest, ok := strings.CutPrefix(s.User, serviceAccountPrefix)
	namespace, name, _ = strings.Cut(rest, ":")
	if !ok || namespace == "" || name == "" || strings.Contains(name, ":") {
		return "", "", false
	}
	return namespace, name, true
}

// AccountUser returns the user name of a service account.
func AccountUser(namespace, name string) string {
	return serviceAccountPrefix + namespace + ":" + name
}

// AccountsOf returns the namespace whose service accounts make up group, if it is such a group.
func AccountsOf(group string) (namespace string, ok bool) {
	return strings.CutPrefix(group, serviceAccounts+":")
}

// Everyone lists the subjects whose members no administrator chooses, the widest first.
func Everyone() []Subject {
	return []Subject{
		{User: Anonymous},
		{Groups: []string{unauthenticated}},
		{Groups: []string{authenticated}},
		{Groups: []string{serviceAccounts}},
	}
}

// IsEveryone reports whether s is one of the subjects that Everyone lists.
func (s Subject) IsEveryone() bool {
	return slices.ContainsFunc(Everyone(), func(e Subject) bool {
		return e.User == s.User && slices.Equal(e.Groups, s.Groups)
	})
}

// IsBroad reports whether s is everyone, or all accounts of a namespace.
func (s Subject) IsBroad() bool {
	return s.IsEveryone() || s.isAccountsOfNamespace()
}

func (s Subject) isAccountsOfNamespace() bool {
	return s.User == "" && slices.ContainsFunc(s.Groups, func(group string) bool {
		_, ok := AccountsOf(group)
		return ok
	})
}

// IsSystemName reports whether a user or group is Kubernetes' or a distribution's own.
func IsSystemName(name string) bool {
	prefixes := []string{"system:", "kubeadm:", "eks:", "k3s-", "rke2-"}
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	// A bootstrap token's user is left out, since it lives for only a day.
	return IsControlPlane(name) || (!hasPrefix(BootstrapUserPrefix) && slices.ContainsFunc(prefixes, hasPrefix))
}

// PeopleAndJoining has the subjects of kubeadm's bindings for administrators and
// for new nodes. Removing those bindings is common hardening.
func PeopleAndJoining() Subject {
	return Subject{User: Anonymous, Groups: []string{
		KubeadmAdmins, "system:bootstrappers", "system:bootstrappers:kubeadm:default-node-token",
	}}
}

// IsForPeopleOrJoining reports whether s is one of PeopleAndJoining.
func (s Subject) IsForPeopleOrJoining() bool {
	return s.User == Anonymous || slices.Contains(PeopleAndJoining().Groups, cmp.Or(s.Named().Groups...))
}

// Is reports whether a binding would name s and other in the same way.
func (s Subject) Is(other Subject) bool {
	return s.User == other.User && slices.Equal(s.Named().Groups, other.Named().Groups)
}

// Named returns s as a binding names it: by its user, or else by its first group.
func (s Subject) Named() Subject {
	if s.User != "" {
		return Subject{User: s.User}
	}
	return Subject{Groups: s.Groups[:min(1, len(s.Groups))]}
}

// LoggedIn returns s with the groups that the API server adds at login.
func (s Subject) LoggedIn() Subject {
	groups := slices.Clone(s.Groups)
	if namespace, _, ok := s.ServiceAccount(); ok {
		groups = append(groups, serviceAccounts, serviceAccounts+":"+namespace)
	}
	if s.isAccountsOfNamespace() {
		groups = append(groups, serviceAccounts)
	}
	if s.User == Anonymous {
		groups = append(groups, unauthenticated)
	} else if !slices.Contains(groups, unauthenticated) {
		groups = append(groups, authenticated)
	}
	slices.Sort(groups)
	return Subject{User: s.User, Groups: slices.Compact(groups)}
}

// String describes s for a message, such as "user jane (group admins)".
func (s Subject) String() string {
	user := "user " + s.User
	if namespace, name, ok := s.ServiceAccount(); ok {
		user = "service account " + namespace + "/" + name
	}
	groups := "group " + strings.Join(s.Groups, ", group ")
	switch {
	case len(s.Groups) == 0:
		return report.Escape(user)
	case s.User == "":
		return report.Escape(groups)
	default:
		return report.Escape(user + " (" + groups + ")")
	}
}
