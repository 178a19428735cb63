package rbac

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Manifest returns YAML documents that allow who to make requests, and as
// little else as RBAC can express: a role and a binding for each namespace.
// They bind the user, or the first group if there is none. Their names start
// with owner and end in a hash of what they grant, so that applying one
// manifest never takes away what an earlier one gave.
func Manifest(owner string, who Subject, requests []report.Request) string {
	byNamespace := map[string][]report.Request{}
	for _, request := range requests {
		byNamespace[request.Namespace] = append(byNamespace[request.Namespace], request)
	}
	subjects := []rbacv1.Subject{bindable(who)}
	var documents []string
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		rules := rulesFor(byNamespace[namespace])
		role := &Role{Ref: Ref{Namespace: namespace, Name: hashedName(owner, fmt.Sprint(subjects, rules))}, Rules: rules}
		documents = append(documents, role.Manifest(), bindingManifest(role.Ref, role.Ref, subjects))
	}
	return strings.Join(documents, "---\n")
}

// Manifests is Manifest for each subject of grants, in their order.
func Manifests(owner string, grants []report.Grant) string {
	var subjects []Subject
	requests := map[rbacv1.Subject][]report.Request{}
	for _, grant := range grants {
		who := Subject{User: grant.User, Groups: grant.Groups}
		if requests[bindable(who)] == nil {
			subjects = append(subjects, who)
		}
		requests[bindable(who)] = append(requests[bindable(who)], grant.Request)
	}
	var documents []string
	for _, who := range subjects {
		documents = append(documents, Manifest(owner, who, requests[bindable(who)]))
	}
	return strings.Join(documents, "---\n")
}

// RoleFor returns a role at ref that allows requests.
func RoleFor(ref Ref, requests []report.Request) *Role {
	return &Role{Ref: ref, Rules: rulesFor(requests)}
}

// Manifest returns r as a YAML document.
func (r *Role) Manifest() string {
	// The cluster-wide kinds have the same fields.
	return toYAML(rbacv1.Role{TypeMeta: typeMeta(r.roleKind()), ObjectMeta: r.meta(), Rules: r.Rules})
}

// ManifestFor returns b as a YAML document that names role instead. A binding
// to a Role moves to that Role's namespace.
func (b *Binding) ManifestFor(role Ref) string {
	var subjects []rbacv1.Subject
	for _, group := range b.Groups {
		subjects = append(subjects, bindable(Subject{Groups: []string{group}}))
	}
	for _, user := range b.Users {
		subjects = append(subjects, bindable(Subject{User: user}))
	}
	return bindingManifest(Ref{Namespace: cmp.Or(role.Namespace, b.Namespace), Name: b.Name}, role, subjects)
}

func bindingManifest(binding, role Ref, subjects []rbacv1.Subject) string {
	return toYAML(rbacv1.RoleBinding{
		TypeMeta: typeMeta(binding.roleKind() + "Binding"), ObjectMeta: binding.meta(), Subjects: subjects,
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.roleKind(), Name: role.Name},
	})
}

func (r Ref) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name}
}

// ObjectName is the name that r is authorized under. A real list or watch
// takes it from a selector on metadata.name, which a review does not do.
func ObjectName(r report.Request) string {
	selector, err := fields.ParseSelector(r.FieldSelector)
	if r.Name != "" || err != nil || (r.Verb != "list" && r.Verb != "watch") {
		return r.Name
	}
	name, _ := selector.RequiresExactMatch("metadata.name")
	return name
}

// rulesFor gives requests that differ only in their verb one rule.
func rulesFor(requests []report.Request) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	index := map[report.Request]int{}
	for _, request := range requests {
		object := report.Request{APIGroup: request.APIGroup, Resource: request.Resource, Name: ObjectName(request)}
		i, seen := index[object]
		if !seen {
			i, index[object] = len(rules), len(rules)
			rules = append(rules, ruleOn(object))
		}
		if !slices.Contains(rules[i].Verbs, request.Verb) {
			rules[i].Verbs = append(rules[i].Verbs, request.Verb)
		}
	}
	return rules
}

func ruleOn(object report.Request) rbacv1.PolicyRule {
	if object.IsNonResource() {
		return rbacv1.PolicyRule{NonResourceURLs: []string{object.Resource}}
	}
	rule := rbacv1.PolicyRule{APIGroups: []string{object.APIGroup}, Resources: []string{object.Resource}}
	if object.Name != "" {
		rule.ResourceNames = []string{object.Name}
	}
	return rule
}

func bindable(who Subject) rbacv1.Subject {
	if namespace, name, ok := who.ServiceAccount(); ok {
		return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
	}
	if who.User == "" && len(who.Groups) > 0 {
		return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: who.Groups[0]}
	}
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: who.User}
}

// hashedName is valid in the API, and safe to type after kubectl delete.
func hashedName(owner, content string) string {
	plain := regexp.MustCompile(`[^A-Za-z0-9:]+`).ReplaceAllString(owner, "-")
	sum := sha256.Sum256([]byte(content))
	return strings.TrimLeft(fmt.Sprintf("%.100s-%x", plain, sum[:4]), "-")
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}

// toYAML goes by way of a map, since the API's types have only JSON tags.
func toYAML[T rbacv1.Role | rbacv1.RoleBinding](object T) string {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&object)
	utilruntime.Must(err) // These types hold only strings.
	text, err := yaml.Marshal(content)
	utilruntime.Must(err)
	return string(text)
}
