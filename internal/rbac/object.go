package rbac

import (
	"cmp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Ref names a role or a binding. The cluster-wide kinds have no namespace.
type Ref struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Compare orders refs by namespace and name.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(strings.Compare(r.Namespace, other.Namespace), strings.Compare(r.Name, other.Name))
}

func (r Ref) roleKind() string {
	if r.Namespace == "" {
		return "ClusterRole"
	}
	return "Role"
}

// AsRole names the role at r, such as "Role kube-system/reader".
func (r Ref) AsRole() string { return r.roleKind() + " " + r.path() }

// path returns namespace/name, quoted if need be. A name may hold anything, even a line that looks like a command.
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

// NewRole returns the Role for an API object. aggregation may be nil.
func NewRole(object metav1.Object, rules []rbacv1.PolicyRule, aggregation *rbacv1.AggregationRule) *Role {
	ref := Ref{object.GetNamespace(), object.GetName()}
	return &Role{Ref: ref, Meta: MetaOf(object), Rules: rules, Aggregation: aggregation}
}

// Inheriting returns a copy of r that also has labels, and the annotations of live. r's own values take precedence.
func (r *Role) Inheriting(labels map[string]string, live *Role) *Role {
	merged := *r
	merged.Labels = r.Labels.withDefaults(labels)
	merged.Annotations = r.Annotations.withDefaults(live.Annotations.Map())
	return &merged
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

// String names b, such as "ClusterRoleBinding calico-node".
func (b *Binding) String() string { return b.roleKind() + "Binding " + b.path() }

// Names reports whether b names who's user, or one of its groups.
func (b *Binding) Names(who Subject) bool {
	return (who.User != "" && slices.Contains(b.Users, who.User)) ||
		slices.ContainsFunc(who.Groups, func(group string) bool { return slices.Contains(b.Groups, group) })
}

// NamesOf returns b's subjects that match who, once logged in.
func (b *Binding) NamesOf(who Subject) []Subject {
	return b.For(who).Subjects()
}

// For returns b with only the subjects that match who, once logged in.
func (b *Binding) For(who Subject) *Binding {
	narrowed := &Binding{Ref: b.Ref, Meta: b.Meta, Role: b.Role}
	if slices.Contains(b.Users, who.User) {
		narrowed.Users = []string{who.User}
	}
	for _, group := range who.LoggedIn().Groups {
		if slices.Contains(b.Groups, group) {
			narrowed.Groups = append(narrowed.Groups, group)
		}
	}
	return narrowed
}

// IsWideFor reports whether b reaches who only through a group that everyone is in.
func (b *Binding) IsWideFor(who Subject) bool {
	names := b.NamesOf(who)
	return len(names) > 0 && report.Every(names, Subject.IsEveryone)
}

// equal reports whether other, which may be nil, gives the same role to the same subjects.
func (b *Binding) equal(other *Binding) bool {
	return other != nil && b.Role == other.Role &&
		slices.Equal(b.Users, other.Users) && slices.Equal(b.Groups, other.Groups)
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

func byRef(a, b *Binding) int { return a.Compare(b.Ref) }

func rolesByRef(a, b *Role) int { return a.Compare(b.Ref) }
