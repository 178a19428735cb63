package scenario

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func metadata(path string, more ...string) (kind, text string) {
	ref := refOf(path)
	if ref.Namespace == "" {
		kind = "Cluster"
	}
	return kind, fmt.Sprintf("metadata: {namespace: %q, name: %q, %s}", ref.Namespace, ref.Name, strings.Join(more, ", "))
}

// requestOf takes "list pods" or "get widgets.example.org".
func requestOf(text string) report.Request {
	verb, resource, _ := strings.Cut(text, " ")
	resource, group, _ := strings.Cut(resource, ".")
	return report.Request{Verb: verb, Resource: resource, APIGroup: group}
}

// role is a ClusterRole, or a Role at namespace/name, with a rule for each request.
func role(path string, requests ...string) string { return roleWith(path, "", requests...) }

func roleWith(path, meta string, requests ...string) string {
	var rules []string
	for _, text := range requests {
		r := requestOf(text)
		rules = append(rules, fmt.Sprintf("{verbs: [%q], apiGroups: [%q], resources: [%q]}", r.Verb, r.APIGroup, r.Resource))
	}
	kind, meta := metadata(path, meta)
	return fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: %sRole, %s, rules: [%s]}", kind, meta, strings.Join(rules, ", "))
}

// subjectOf takes "namespace/account", "user NAME" or "group NAME".
func subjectOf(text string) rbac.Subject {
	switch kind, name, _ := strings.Cut(text, " "); kind {
	case "user":
		return rbac.Subject{User: name}
	case "group":
		return rbac.Subject{Groups: []string{name}}
	}
	return rbac.Subject{User: userOf(text)}
}

// bind is a binding of a ClusterRole, or of a Role at namespace/name.
func bind(path, role string, subjects ...string) string {
	var listed []string
	for _, text := range subjects {
		if who := subjectOf(text); who.User != "" {
			listed = append(listed, fmt.Sprintf("{kind: User, name: %q}", who.User))
		} else {
			listed = append(listed, fmt.Sprintf("{kind: Group, name: %q}", who.Groups[0]))
		}
	}
	kind, meta := metadata(path)
	roleKind, _ := metadata(role)
	return fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: %sRoleBinding, %s, roleRef: {kind: %sRole, name: %s}, subjects: [%s]}",
		kind, meta, roleKind, strconv.Quote(refOf(role).Name), strings.Join(listed, ", "))
}

// app is a Deployment with an account of its name.
func app(path, image string, meta ...string) string {
	_, own := metadata(path, meta...)
	return fmt.Sprintf(`{apiVersion: v1, kind: ServiceAccount, %s}
---
{apiVersion: apps/v1, kind: Deployment, %[1]s, spec: {template: {spec: {serviceAccountName: %s, containers: [{name: main, image: %q}]}}}}`,
		own, refOf(path).Name, image)
}

func helm(namespace, name string) string {
	return fmt.Sprintf("annotations: {meta.helm.sh/release-name: %s, meta.helm.sh/release-namespace: %s}", name, namespace)
}

// outcome is a report that a test asks about.
type outcome struct {
	*report.Report
	t tester
}

func (o outcome) roots() []report.Result {
	return slices.DeleteFunc(slices.Clone(o.Results), func(r report.Result) bool { return !r.IsRootProblem() })
}

func headline(r report.Result) string {
	return fmt.Sprintf("%s %s: %s", r.Status, r.Component, r.Target)
}

func (o outcome) String() string {
	var text strings.Builder
	for _, r := range o.roots() {
		fmt.Fprintf(&text, "%s\n%s\n%s\n", headline(r), r.Message, r.Fix)
	}
	return text.String()
}

// require asserts that the roots are these, each as "STATUS COMPONENT: TARGET", and returns them in that order.
func (o outcome) require(headlines ...string) []report.Result {
	o.t.Helper()
	roots := o.roots()
	found := make([]report.Result, len(headlines))
	for i, want := range headlines {
		at := slices.IndexFunc(roots, func(r report.Result) bool { return headline(r) == want })
		if at < 0 {
			o.t.Fatalf("want the root %q, got:\n%s", want, o)
		}
		found[i] = roots[at]
	}
	if len(roots) != len(headlines) {
		o.t.Fatalf("want %d roots, got:\n%s", len(headlines), o)
	}
	return found
}

// series returns what kubeauth_problem has, as headlines.
func (o outcome) series() []string {
	var lines []string
	for _, p := range o.Problems {
		lines = append(lines, headline(p.Result))
	}
	return slices.Sorted(slices.Values(lines))
}

func (f *fixture) requireAllows(want bool, subject string, requests ...string) {
	f.t.Helper()
	for _, text := range requests {
		if f.policy().Allows(subjectOf(subject), requestOf(text)) != want {
			f.t.Fatalf("%s may %s: want %t", subject, text, want)
		}
	}
}

func requireAdviceOnly(t tester, r report.Result, phrases ...string) {
	t.Helper()
	if script := r.Fix.Script(); script != "" {
		t.Fatalf("want no command for %s, got:\n%s", r.Key, script)
	}
	requireSays(t, r.Fix.Prose(), phrases...)
}

func requireSays(t tester, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Fatalf("%q is not in:\n%s", phrase, text)
		}
	}
}
