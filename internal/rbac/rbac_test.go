package rbac

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestLoggedIn(t *testing.T) {
	for _, tc := range []struct {
		subject Subject
		want    []string
	}{
		{Subject{User: "jane"}, []string{authenticated}},
		{Subject{Groups: []string{"ops", authenticated}}, []string{"ops", authenticated}},
		{Subject{User: Anonymous}, []string{unauthenticated}},
		{Subject{Groups: []string{unauthenticated}}, []string{unauthenticated}},
		{Subject{User: "system:serviceaccount:a:b"}, []string{authenticated, "system:serviceaccounts", "system:serviceaccounts:a"}},
		{Subject{User: "system:serviceaccount:a"}, []string{authenticated}},
	} {
		if diff := cmp.Diff(tc.want, tc.subject.LoggedIn().Groups); diff != "" {
			t.Errorf("%s: %s", tc.subject, diff)
		}
	}
}

func TestPolicy(t *testing.T) {
	clusterRole, role := &Role{Ref: Ref{Name: "r"}}, &Role{Ref: Ref{"a", "r"}}
	account := rbacv1.Subject{Kind: "ServiceAccount", Name: "app"}
	group := rbacv1.Subject{Kind: "Group", Name: "ops"}
	policy := NewPolicy([]*Role{clusterRole, role}, []*Binding{
		NewBinding(&metav1.ObjectMeta{Namespace: "a", Name: "twice"}, rbacv1.RoleRef{Kind: "Role", Name: "r"}, []rbacv1.Subject{account, group}),
		NewBinding(&metav1.ObjectMeta{Namespace: "b", Name: "other-namespace"}, rbacv1.RoleRef{Kind: "Role", Name: "local"}, []rbacv1.Subject{account}),
		NewBinding(&metav1.ObjectMeta{Namespace: "a", Name: "cluster-role"}, rbacv1.RoleRef{Kind: "ClusterRole", Name: "r"}, []rbacv1.Subject{account}),
		NewBinding(&metav1.ObjectMeta{Namespace: "", Name: "dangling"}, rbacv1.RoleRef{Kind: "ClusterRole", Name: "gone"}, []rbacv1.Subject{group}),
		NewBinding(&metav1.ObjectMeta{Namespace: "", Name: "user-not-group"}, rbacv1.RoleRef{Kind: "ClusterRole", Name: "r"}, []rbacv1.Subject{{Kind: "User", Name: "ops"}}),
	})

	bound := policy.bindings
	want := []Grant{{bound[Ref{"", "dangling"}], nil}, {bound[Ref{"a", "cluster-role"}], clusterRole}, {bound[Ref{"a", "twice"}], role}}
	if diff := cmp.Diff(want, policy.Grants(Subject{User: "system:serviceaccount:a:app", Groups: []string{"ops"}})); diff != "" {
		t.Error(diff)
	}
	for name, want := range map[string]bool{"r": true, "gone": true, "local": false} {
		if got := policy.HasBindingTo(name); got != want {
			t.Errorf("HasBindingTo(%q) = %v", name, got)
		}
	}
}

func TestAllowingFindsTheBindingOfEachNamespace(t *testing.T) {
	role := &Role{Ref: Ref{Name: "r"}, Rules: RulesFor([]report.Request{{Verb: "get", Resource: "pods"}})}
	bindings := map[string]*Binding{}
	var unsorted []*Binding
	for _, namespace := range []string{"d", "a", "e", "b"} {
		bindings[namespace] = &Binding{Ref: Ref{namespace, "b"}, Role: role.Ref, Groups: []string{authenticated}}
		unsorted = append(unsorted, bindings[namespace])
	}
	policy := NewPolicy([]*Role{role}, unsorted)
	for _, namespace := range []string{"", "a", "b", "c", "d", "e", "f"} {
		if got := policy.Allowing(Subject{User: "jane"}, report.Request{Verb: "get", Resource: "pods", Namespace: namespace}); got != bindings[namespace] {
			t.Errorf("in %q: got %v", namespace, got)
		}
	}
}
