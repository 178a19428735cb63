package access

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
			findings := Judge(plan.Component{Name: "c", Impact: "Down.", Permissions: []plan.Permission{permission}}, rbac.Subject{User: "u"}, [][]Trial{tc.trials})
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

func TestDenialsShareOneFix(t *testing.T) {
	ownNode := report.Request{Verb: "get", Resource: "nodes", Name: report.NodeName}
	renewal := report.Request{Verb: "create", APIGroup: "certificates.k8s.io", Resource: "certificatesigningrequests/selfnodeclient"}
	namespaces := report.Request{Verb: "get", Resource: "namespaces"}
	nodes := []string{"system:nodes"}
	for name, tc := range map[string]struct {
		who           rbac.Subject
		requests      []report.Request
		says, saysNot string
	}{
		"a shared user":  {rbac.Subject{User: "system:node", Groups: nodes}, []report.Request{namespaces, ownNode}, "kind: User\n  name: system:node\n", "Node authorizer"},
		"sampled nodes":  {rbac.Subject{User: "system:node:" + report.NodeName, Groups: nodes}, []report.Request{ownNode, renewal}, "Node authorizer", "n1"},
		"one node's own": {rbac.Subject{User: "system:node:n1", Groups: nodes}, []report.Request{ownNode}, "resourceNames:\n  - n1", "kind: Group"},
		"renewal":        {rbac.Subject{User: "system:node:n1", Groups: nodes}, []report.Request{renewal}, "kind: Group", "Node authorizer"},
		"unknown user":   {rbac.Subject{}, []report.Request{ownNode, namespaces}, "get nodes n1; get namespaces", "kubectl"},
	} {
		t.Run(name, func(t *testing.T) {
			component := plan.Component{Name: "c"}
			var trials [][]Trial
			for _, request := range tc.requests {
				component.Permissions = append(component.Permissions, plan.Permission{Request: request, Severity: report.Failing})
				trials = append(trials, []Trial{{Node: "n1"}})
			}
			results := Judge(component, tc.who, trials).Results
			fix := results[0].Fix
			if !strings.Contains(fix, tc.says) || strings.Contains(fix, tc.saysNot) || strings.Count(fix, "roleRef") > 1 {
				t.Errorf("got %s", fix)
			}
			for _, result := range results {
				if result.Fix != fix || strings.Contains(result.Message+result.Fix, report.NodeName) {
					t.Errorf("got %+v", result)
				}
			}
		})
	}
}
