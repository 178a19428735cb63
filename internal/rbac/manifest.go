package rbac

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// GrantsFor returns the grants that would end the denial at key, or nil if the subject is not known. A
// request that was reviewed on a sample of nodes is granted for all nodes, since anything less would end
// the alert and leave the other nodes broken.
func GrantsFor(key report.Key, denied report.Denied) []report.Grant {
	who, request := Subject(denied.Who), denied.Request
	switch {
	case !who.IsKnown():
		return nil
	case who.NamesNode() && len(who.Groups) > 0:
		if who.IsNode() {
			who.Groups = []string{NodesGroup}
		}
		return []report.Grant{{Key: key, Groups: who.Groups, Request: onAnyNode(request)}}
	case who.NodeName() == "" && !who.NamesNode() && request.NamesNode():
		return []report.Grant{{Key: key, User: who.User, Groups: who.Groups, Request: onAnyNode(request)}}
	}
	var grants []report.Grant
	for _, node := range denied.Nodes {
		grants = append(grants, report.Grant{
			Key: key, User: who.OnNode(node).User, Groups: who.Groups, Request: request.ForNode(node),
		})
	}
	return grants
}

// maxRules keeps a suggested role within the 256 KiB of the annotation that
// kubectl apply copies it to.
const maxRules = 500

// Granting returns an edit that allows grants, and as little else as RBAC can express. It has a role and a
// binding for each subject and namespace. Their names start with owner and end in a hash of what they
// grant, so that one fix never overwrites the objects of another.
func Granting(owner string, grants []report.Grant) Edit {
	var edit Edit
	holder := func(g report.Grant) [2]string { return [2]string{HolderOf(g).String(), g.Request.Namespace} }
	for _, own := range report.GroupBy(grants, holder) {
		subjects := []Subject{HolderOf(own[0])}
		for rules := range slices.Chunk(RulesFor(RequestsOf(own)), maxRules) {
			ref := Ref{Namespace: own[0].Request.Namespace, Name: hashedName(owner, fmt.Sprint(subjects, rules))}
			edit.Roles = append(edit.Roles, &Role{Ref: ref, Rules: rules})
			edit.Bindings = append(edit.Bindings, (&Binding{Ref: ref, Role: ref}).with(subjects))
		}
	}
	return edit
}

// HolderOf returns the one user or group that a grant is bound to.
func HolderOf(g report.Grant) Subject { return Subject{User: g.User, Groups: g.Groups}.Named() }

// RequestsOf returns the request of each grant.
func RequestsOf(grants []report.Grant) []report.Request {
	requests := make([]report.Request, len(grants))
	for i, grant := range grants {
		requests[i] = grant.Request
	}
	return requests
}

// Object returns r as an API object.
func (r *Role) Object() runtime.Object {
	// A Role has the same fields.
	return &rbacv1.ClusterRole{
		TypeMeta: typeMeta(r.roleKind()), ObjectMeta: r.meta(r.Meta), Rules: r.Rules, AggregationRule: r.Aggregation,
	}
}

// Object returns b as an API object.
func (b *Binding) Object() runtime.Object {
	binding := &rbacv1.RoleBinding{
		TypeMeta: typeMeta(b.roleKind() + "Binding"), ObjectMeta: b.meta(b.Meta),
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: b.Role.roleKind(), Name: b.Role.Name},
	}
	for _, who := range b.Subjects() {
		binding.Subjects = append(binding.Subjects, apiSubject(who))
	}
	return binding
}

func (r Ref) meta(m Meta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: r.Namespace, Name: r.Name, Labels: m.Labels.Map(), Annotations: m.Annotations.Map(),
	}
}

// ObjectName returns the name that r is authorized under. For a list or watch, the API server takes the
// name from a field selector on metadata.name. It does not do so for a review, so the name must be sent.
func ObjectName(r report.Request) string {
	if r.Name != "" || (r.Verb != "list" && r.Verb != "watch") {
		return r.Name
	}
	selector, err := fields.ParseSelector(r.FieldSelector)
	if err != nil {
		return ""
	}
	name, _ := selector.RequiresExactMatch("metadata.name")
	return name
}

// RulesFor merges requests that differ only in their verb into one rule.
func RulesFor(requests []report.Request) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	index := map[report.Request]int{}
	for _, request := range requests {
		object := report.Request{APIGroup: request.APIGroup, Resource: request.Resource, Name: ObjectName(request)}
		if i, seen := index[object]; !seen {
			index[object] = len(rules)
			rules = append(rules, ruleFor(request))
		} else if !slices.Contains(rules[i].Verbs, request.Verb) {
			rules[i].Verbs = append(rules[i].Verbs, request.Verb)
		}
	}
	return rules
}

// ruleFor returns the narrowest rule that allows request.
func ruleFor(request report.Request) rbacv1.PolicyRule {
	if request.IsNonResource() {
		return rbacv1.PolicyRule{Verbs: []string{request.Verb}, NonResourceURLs: []string{request.Resource}}
	}
	rule := rbacv1.PolicyRule{
		Verbs: []string{request.Verb}, APIGroups: []string{request.APIGroup}, Resources: []string{request.Resource},
	}
	if name := ObjectName(request); name != "" {
		rule.ResourceNames = []string{name}
	}
	return rule
}

func apiSubject(who Subject) rbacv1.Subject {
	if namespace, name, ok := who.ServiceAccount(); ok {
		return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
	}
	if who.User == "" && len(who.Groups) > 0 {
		return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: who.Groups[0]}
	}
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: who.User}
}

// hashedName returns a name that the API accepts, and that needs no quotes in a shell.
func hashedName(owner, content string) string {
	plain := regexp.MustCompile(`[^A-Za-z0-9:]+`).ReplaceAllString(owner, "-")
	sum := sha256.Sum256([]byte(content))
	return strings.TrimLeft(fmt.Sprintf("%.100s-%x", plain, sum[:4]), "-")
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}
