package rbac

import (
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestALossSaysWhenAndThroughWhichTool(t *testing.T) {
	const asOf = ", as of 2027-01-15 08:00:00 UTC."
	meta := Meta{Manager: "helm", Annotations: releaseName + "=dns&" + releaseNamespace + "=ns"}
	rules := []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}}}
	role := &Role{Ref: Ref{Name: "r"}, Meta: meta, Rules: rules}
	binding := &Binding{Ref: Ref{Name: "b"}, Meta: meta, Role: role.Ref, Users: []string{"u"}}
	seen := &Expected{Grant: Grant{binding, role}, Evidence: report.Seen, Lost: time.Unix(1_800_000_000, 0)}
	stock := &Expected{Evidence: report.Shipped, Grant: Grant{
		&Binding{Ref: binding.Ref, Role: role.Ref, Users: binding.Users}, &Role{Ref: role.Ref, Rules: rules},
	}}
	edited := &Role{Ref: role.Ref, Meta: Meta{Manager: "kubectl-edit", Annotations: meta.Annotations}}

	for name, tc := range map[string]struct {
		policy  *Policy
		shipped []*Expected
		want    string
	}{
		"deleted binding": {
			policy: NewPolicy([]*Role{role}, nil),
			want:   "ClusterRoleBinding b is gone" + asOf + " It belonged to Helm release ns/dns.",
		},
		"deleted role": {
			policy: NewPolicy(nil, []*Binding{binding}),
			want: "ClusterRoleBinding b names ClusterRole r, which is gone" + asOf +
				" The role belonged to Helm release ns/dns.",
		},
		"changed stock role": {
			policy: NewPolicy([]*Role{edited}, []*Binding{binding}), shipped: []*Expected{stock},
			want: "The stock ClusterRole r has lost rules" + asOf +
				` Its latest field manager is "kubectl-edit". It belongs to Helm release ns/dns.`,
		},
	} {
		policy := tc.policy.Expecting(Expectations{Own: map[string][]*Expected{"u": {seen}}, Shipped: tc.shipped})
		if got := policy.Explain("", Subject{User: "u"}, report.Request{Verb: "get", Resource: "pods"}).Why; got != tc.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, tc.want)
		}
	}
}
