package review

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestJudge(t *testing.T) {
	yes, no, unsure := Trial{"a", Answer{Allowed: true, AllowedBy: "by x"}}, Trial{"b", Answer{}}, Trial{"c", Answer{Err: ErrNotReady}}
	for name, tc := range map[string]struct {
		forbidden bool
		trials    []Trial
		status    report.Status
		reason    report.Reason
		says      string
		observed  []bool
	}{
		"allowed":           {false, []Trial{yes}, report.OK, "", "user u may get pods", []bool{true}},
		"one node denied":   {false, []Trial{yes, no, unsure}, report.Warning, report.ReasonDenied, "may not get pods, on b (tried on a, b, c)", []bool{false}},
		"one node unknown":  {false, []Trial{yes, unsure}, report.Unknown, report.ReasonNotReady, "not ready", nil},
		"no nodes":          {false, nil, report.Skipped, report.ReasonNotVisible, "no node", nil},
		"rightly refused":   {true, []Trial{no}, report.OK, "", "may not", []bool{false}},
		"wrongly allowed":   {true, []Trial{no, yes}, report.Warning, report.ReasonAllowed, "by x", []bool{true}},
		"refused, it seems": {true, []Trial{unsure}, report.Unknown, report.ReasonNotReady, "not ready", nil},
	} {
		t.Run(name, func(t *testing.T) {
			permission := plan.Permission{Request: report.Request{Verb: "get", Resource: "pods"}, Forbidden: tc.forbidden, Severity: report.Warning}
			findings := Judge(plan.Component{Name: "c", Impact: "Down."}, rbac.Subject{User: "u"}, permission, tc.trials...)
			got := findings.Results[0]
			if got.Status != tc.status || got.Reason != tc.reason || !strings.Contains(got.Message, tc.says) || got.Impact != "Down." {
				t.Errorf("got %+v", got)
			}
			var observed []bool
			for _, p := range findings.Permissions {
				observed = append(observed, p.Allowed)
			}
			if diff := cmp.Diff(tc.observed, observed); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestGrantFix(t *testing.T) {
	ownNode := report.Request{Verb: "get", Resource: "nodes", Name: report.NodeName}
	for name, tc := range map[string]struct {
		who     rbac.Subject
		request report.Request
		want    []string
	}{
		"namespaced": {
			rbac.Subject{User: "system:serviceaccount:n:app"},
			report.Request{Verb: "update", APIGroup: "apps", Resource: "deployments/scale", Namespace: "n", Name: "web"},
			[]string{
				"kubectl create role c:update:deployments.apps-scale:web --namespace=n --verb=update --resource=deployments.apps/scale --resource-name=web",
				"kubectl create rolebinding c:update:deployments.apps-scale:web --namespace=n --role=c:update:deployments.apps-scale:web --serviceaccount=n:app",
			},
		},
		"every node, not only the sample": {
			rbac.Subject{User: "system:node:" + report.NodeName, Groups: []string{"system:nodes"}},
			ownNode,
			[]string{
				"kubectl create clusterrole c:get:nodes --verb=get --resource=nodes",
				"kubectl create clusterrolebinding c:get:nodes --clusterrole=c:get:nodes --group=system:nodes",
			},
		},
		"one node": {
			rbac.Subject{User: "a b"},
			ownNode,
			[]string{
				"kubectl create clusterrole c:get:nodes:n1 --verb=get --resource=nodes --resource-name=n1",
				"kubectl create clusterrolebinding c:get:nodes:n1 --clusterrole=c:get:nodes:n1 '--user=a b'",
			},
		},
		"unknown user": {rbac.Subject{}, ownNode, []string{}},
	} {
		t.Run(name, func(t *testing.T) {
			lines := strings.Split(grantFix("c", tc.who, tc.request, []Trial{{Node: "n1"}}), "\n")
			if diff := cmp.Diff(tc.want, lines[1:]); diff != "" {
				t.Error(diff)
			}
		})
	}
}
