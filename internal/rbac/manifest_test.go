package rbac

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestManifest(t *testing.T) {
	const odd = "a'$(b)\nEOF\n---\n\x1b\x7f"
	requests := []report.Request{
		{Verb: "get", Resource: "pods", Namespace: "n", Name: odd},
		{Verb: "watch", Resource: "pods", Namespace: "n", Name: odd},
		{Verb: "get", Resource: "/metrics"},
	}
	manifest := func(requests []report.Request) string {
		var grants []report.Grant
		for _, request := range requests {
			grants = append(grants, report.Grant{User: "a\nEOF\n", Request: request})
		}
		return report.YAML(Granting("-my/app", grants).Objects()...)
	}
	text := manifest(requests)
	documents := strings.SplitAfter(text, "\n---\n")
	if len(documents) != 4 || slices.Contains(strings.Split(text, "\n"), "EOF") || strings.Contains(text, "\x1b") {
		t.Fatalf("got %s", text)
	}
	var cluster, role rbacv1.Role
	var binding rbacv1.RoleBinding
	for _, err := range []error{
		yaml.UnmarshalStrict([]byte(documents[1]), &cluster), yaml.UnmarshalStrict([]byte(documents[0]), &role), yaml.UnmarshalStrict([]byte(documents[2]), &binding),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	want := []rbacv1.PolicyRule{
		{Verbs: []string{"get"}, NonResourceURLs: []string{"/metrics"}},
		{Verbs: []string{"get", "watch"}, APIGroups: []string{""}, Resources: []string{"pods"}, ResourceNames: []string{odd}},
	}
	if diff := cmp.Diff(want, slices.Concat(cluster.Rules, role.Rules)); diff != "" {
		t.Error(diff)
	}
	if cluster.Kind != "ClusterRole" || binding.Namespace != "n" || binding.RoleRef.Name != role.Name || binding.Subjects[0].Name != "a\nEOF\n" || !strings.HasPrefix(role.Name, "my-app-") {
		t.Errorf("got %s", text)
	}
	if strings.Contains(manifest(requests[:1]), role.Name) {
		t.Error("a later manifest would replace this one's role")
	}
}
