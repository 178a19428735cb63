package access

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// trial is the answer on one node.
type trial struct {
	node   string
	answer Answer
}

func TestJudge(t *testing.T) {
	yes, no, unsure := trial{"a", Answer{Allowed: true, AllowedBy: "by x"}}, trial{"b", Answer{}}, trial{"c", Answer{Err: ErrNotReady}}
	for name, tc := range map[string]struct {
		forbidden bool
		trials    []trial
		status    report.Status
		reason    report.Reason
		says      string
		observed  []bool
	}{
		"allowed":           {false, []trial{yes}, report.OK, "", "user ua may get pods", []bool{true}},
		"one node denied":   {false, []trial{yes, no, unsure}, report.Warning, report.ReasonDenied, "may not get pods, on b (tried on a, b, c)", []bool{false}},
		"one node unknown":  {false, []trial{yes, unsure}, report.Unknown, report.ReasonNotReady, "not ready", nil},
		"no nodes":          {false, nil, report.Skipped, report.ReasonNotVisible, "no node", nil},
		"rightly refused":   {true, []trial{no}, report.OK, "", "may not", []bool{false}},
		"wrongly allowed":   {true, []trial{no, yes}, report.Warning, report.ReasonAllowed, "by x", []bool{true}},
		"refused, it seems": {true, []trial{unsure}, report.Unknown, report.ReasonNotReady, "not ready", nil},
	} {
		t.Run(name, func(t *testing.T) {
			permission := plan.Permission{Request: report.Request{Verb: "get", Resource: "pods"}, Forbidden: tc.forbidden, Severity: report.Warning}
			review := Review{Component: plan.Component{Name: "c", Impact: "Down.", Permissions: []plan.Permission{permission}}, Who: rbac.Subject{User: "u" + report.NodeName}}
			answers := map[string]Answer{}
			for _, trial := range tc.trials {
				review.Nodes, answers[trial.node] = append(review.Nodes, trial.node), trial.answer
			}
			findings := review.Judge(func(q Question) Answer { return answers[q.Node] })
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
		causes        int
		says, saysNot string
	}{
		"a shared user":  {rbac.Subject{User: "system:node", Groups: nodes}, []report.Request{namespaces, ownNode}, 1, "kind: User\n  name: system:node\n", "Node authorizer"},
		"sampled nodes":  {rbac.Subject{User: "system:node:" + report.NodeName, Groups: nodes}, []report.Request{ownNode, renewal}, 2, "Node authorizer", "n1"},
		"one node's own": {rbac.Subject{User: "system:node:n1", Groups: nodes}, []report.Request{ownNode}, 1, "resourceNames: [n1]", "kind: Group"},
		"renewal":        {rbac.Subject{User: "system:node:n1", Groups: nodes}, []report.Request{renewal}, 1, "kind: User\n  name: system:node:n1\n", "kind: Group"},
		"unknown user":   {rbac.Subject{}, []report.Request{ownNode, namespaces}, 1, "get nodes n1, get namespaces", "kubectl"},
	} {
		t.Run(name, func(t *testing.T) {
			component := plan.Component{Name: "c"}
			for _, request := range tc.requests {
				component.Permissions = append(component.Permissions, plan.Permission{Request: request, Severity: report.Failing})
			}
			findings := Review{Component: component, Who: tc.who, Nodes: []string{"n1"}}.Judge(func(Question) Answer { return Answer{} })
			fixes, roots := "", 0
			for _, result := range (diagnose.Case{Findings: findings, Policy: rbac.NewPolicy(nil, nil)}).Report().Results {
				if result.IsRootProblem() {
					fixes += result.Fix.String() + "\n"
					roots++
				}
				if strings.Contains(result.Message+result.Fix.String(), report.NodeName) {
					t.Errorf("got %+v", result)
				}
			}
			if !strings.Contains(fixes, tc.says) || strings.Contains(fixes, tc.saysNot) || roots != tc.causes || strings.Count(fixes, "roleRef") > roots {
				t.Errorf("got %s", fixes)
			}
		})
	}
}
