package rbac

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"pgregory.net/rapid"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestUncoveredIsExactlyWhatIsNotAllowed(t *testing.T) {
	some := func(least int, words ...string) *rapid.Generator[[]string] {
		return rapid.SliceOfNDistinct(rapid.SampledFrom(words), least, len(words), rapid.ID)
	}
	rules := rapid.Custom(func(t *rapid.T) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{
			Verbs: some(1, "get", "list", "*").Draw(t, "verbs"), APIGroups: some(0, "", "apps", "*").Draw(t, "groups"),
			Resources: some(0, "pods", "pods/scale", "*/scale", "jobs", "*").Draw(t, "resources"), ResourceNames: some(0, "a", "b").Draw(t, "names"),
			NonResourceURLs: some(0, "/a", "/a/*", "/a/b", "*").Draw(t, "paths"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		who, rule := Subject{User: "u"}, rules.Draw(t, "rule")
		policy := NewPolicy([]*Role{{Ref: Ref{Name: "r"}, Rules: rapid.SliceOfN(rules, 0, 3).Draw(t, "held")}}, []*Binding{{Role: Ref{Name: "r"}, Users: []string{who.User}}})
		left := map[report.Request]bool{}
		for _, part := range policy.uncovered(who)("", []rbacv1.PolicyRule{rule}) {
			for request := range Requests(part, "") {
				left[request] = true
			}
		}
		for request := range Requests(rule, "") {
			if policy.Allows(who, request) == left[request] {
				t.Fatalf("%s: left is %t", request, left[request])
			}
		}
	})
}
