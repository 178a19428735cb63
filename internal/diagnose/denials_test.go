package diagnose

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const scheduler = "system:kube-scheduler"

// refusals are failing denials of getting each resource, with that resource as their target.
func refusals(who report.Subject, holder *report.Holder, resources ...string) []report.Result {
	var results []report.Result
	for _, resource := range resources {
		results = append(results, faulty(resource, report.Failing, report.Denied{
			Who: who, Request: report.Request{Verb: "get", Resource: resource}, Nodes: []string{"n1"}, Holder: holder,
		}))
	}
	return results
}

func roleOf(name string, resources ...string) *rbac.Role {
	return &rbac.Role{Ref: rbac.Ref{Name: name}, Rules: []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: resources}}}
}

func bindingOf(name, user string) []*rbac.Binding {
	return []*rbac.Binding{{Ref: rbac.Ref{Name: name}, Role: rbac.Ref{Name: name}, Users: []string{user}}}
}

func TestDenialsThatShareACause(t *testing.T) {
	jane := refusals(report.Subject{User: "jane"}, nil, "a", "b")
	holder := &report.Holder{Source: "client.crt", Usual: report.Subject{Groups: []string{"g"}}, Reissue: report.Advise("Run renew.")}
	stock := rbac.Grant{Binding: bindingOf(scheduler, scheduler)[0], Role: roleOf(scheduler, "a", "b")}
	lostBinding := rbac.NewPolicy([]*rbac.Role{stock.Role}, nil).Expecting(rbac.Expectations{Shipped: []*rbac.Expected{{Grant: stock, Evidence: report.Shipped}}})
	orphaned := &rbac.Expected{Grant: rbac.Grant{Binding: bindingOf("r", "jane")[0], Role: roleOf("r", "a", "b", "unasked")}, Evidence: report.Seen}
	lostRole := rbac.NewPolicy(nil, bindingOf("r", "jane")).Expecting(rbac.Expectations{Orphaned: []*rbac.Expected{orphaned}})
	for name, test := range map[string]struct {
		found        []report.Result
		policy       *rbac.Policy
		target, fix  string
		consequences int
	}{
		"a stock binding is gone": {refusals(report.Subject{User: scheduler}, nil, "a", "b"), lostBinding, "ClusterRoleBinding " + scheduler, "kubectl auth reconcile", 2},
		"a role is gone":          {jane, lostRole, "ClusterRoleBinding r", "[a, b, unasked]", 2},
		"a role lacks rules":      {jane, rbac.NewPolicy([]*rbac.Role{roleOf("r", "c")}, bindingOf("r", "jane")), "ClusterRole r", "just the requests that are known", 2},
		"one of two roles does":   {jane, rbac.NewPolicy([]*rbac.Role{roleOf("r", "c"), roleOf("s", "d")}, append(bindingOf("r", "jane"), bindingOf("s", "jane")...)), "grants", "name: jane", 2},
		"no policy is known":      {jane, nil, "grants", "cluster scope", 2},
		"a group is lost":         {refusals(report.Subject{User: "jane"}, holder, "a", "b"), nil, "identity", "Run renew.", 2},
		"a lone denial":           {jane[:1], rbac.NewPolicy(nil, nil), "a", "name: jane", 0},
	} {
		results := Case{Findings: report.Findings{Results: test.found}, Policy: test.policy}.Report().Results
		roots := rootsOf(results)
		if len(roots) != 1 || len(results) != 1+test.consequences || roots[0].Target != test.target || roots[0].Status != report.Failing {
			t.Errorf("%s: got %q", name, summary(results))
		} else if fix := roots[0].Fix.String(); !strings.Contains(fix, test.fix) {
			t.Errorf("%s: the fix lacks %q:\n%s", name, test.fix, fix)
		}
	}

	// The stock role never granted c, so restoring the binding would not fix it.
	results := Case{Findings: report.Findings{Results: refusals(report.Subject{User: scheduler}, nil, "a", "b", "c")}, Policy: lostBinding}.Report().Results
	if len(rootsOf(results)) != 2 {
		t.Errorf("want two causes, got %q", summary(results))
	}
}

func TestAcceptedDenialsRaiseNoRoot(t *testing.T) {
	found := refusals(report.Subject{User: "jane"}, nil, "a", "b")
	if diff := cmp.Diff([]string{"a accepted", "b accepted"}, summary(diagnosed(found, config.Acceptance{Target: "a"}, config.Acceptance{Target: "b"}))); diff != "" {
		t.Error(diff)
	}
}

func TestABrokenBindingKeepsItsKey(t *testing.T) {
	broken := report.Result{
		Key:    report.Key{Check: report.CheckBinding, Component: report.NoComponent, Target: "ClusterRoleBinding r"},
		Status: report.Warning, Reason: report.ReasonRoleMissing, Faults: report.Faults(report.BrokenBinding{Name: "r"}),
	}
	alone, withDenial := []report.Result{broken}, append(refusals(report.Subject{User: "jane"}, nil, "a"), broken)
	for want, rounds := range map[string][][]report.Result{"component": {withDenial, alone, withDenial}, report.NoComponent: {alone, withDenial, alone}} {
		c := Case{Policy: rbac.NewPolicy(nil, bindingOf("r", "jane"))}
		for i, found := range rounds {
			c.Results = slices.Clone(found)
			roots := rootsOf(c.Report().Results)
			if len(roots) != 1 || roots[0].Component != want {
				t.Fatalf("round %d: want the component %s, got %v", i, want, roots)
			}
			c.Earlier = []report.Key{roots[0].Key}
		}
	}
}

func TestAGrantToNodesIsNarrowOrSaysSo(t *testing.T) {
	for node, subject := range map[string]string{"n1": "kind: User\n  name: system:node:n1\n", report.NodeName: "kind: Group\n  name: system:nodes\n"} {
		who := report.Subject{User: rbac.NodeUserPrefix + node, Groups: []string{rbac.NodesGroup}}
		fix := diagnosed(refusals(who, nil, "a"))[0].Fix
		if !strings.Contains(fix.Script(), subject) || strings.Contains(fix.Prose(), "Caution: This grants to every node") != (node == report.NodeName) {
			t.Errorf("for %s, got %s", node, fix)
		}
	}
}
