package discover

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestBuildKeepsWhatApplies(t *testing.T) {
	file, _, err := config.Parse("test.yaml", []byte(`
disable: [unwanted]
components:
  - name: a
    identity: {user: a}
    rules:
      - {apiGroups: [""], resources: [pods], verbs: [get, list], severity: warning}
      - {apiGroups: [""], resources: [pods], verbs: [get]}
      - {apiGroups: [""], resources: [endpoints], verbs: [get], before: "1.21"}
      - {apiGroups: [""], resources: [services], verbs: [get], since: "1.21"}
      - {apiGroups: [""], resources: [nodes], verbs: [get], when: nodes-renew}
  - name: b
    when: account-exists
    identity: {serviceAccount: ns/b}
    rules: [{nonResourceURLs: [/healthz], verbs: [get]}]
  - name: unwanted
    identity: {user: c}
    rules: [{nonResourceURLs: [/healthz], verbs: [get]}]
`))
	if err != nil {
		t.Fatal(err)
	}
	always := []string{"a: get pods failing", "a: list pods warning"}
	for name, test := range map[string]struct {
		known facts
		more  []string
	}{
		"nothing known":  {},
		"old cluster":    {facts{minor: 20}, []string{"a: get endpoints failing"}},
		"new cluster":    {facts{minor: 21}, []string{"a: get services failing"}},
		"nodes renew":    {facts{nodesRenew: true}, []string{"a: get nodes failing"}},
		"account exists": {facts{accounts: map[rbac.Ref]*kube.Account{{Namespace: "ns", Name: "b"}: {}}}, []string{"system:serviceaccount:ns:b: get /healthz failing"}},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, c := range build(&Settings{Config: file, Method: report.MethodAuto}, file.Components, test.known).Components {
				for _, p := range c.Permissions {
					got = append(got, c.Identity.User+": "+p.Request.String()+" "+string(p.Severity))
				}
			}
			if diff := cmp.Diff(append(always, test.more...), got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
