package permission

import (
	"slices"
	"strconv"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// allowing is a policy under which jane may get the resources.
func allowing(resources ...string) *rbac.Policy {
	ref := rbac.Ref{Name: "r"}
	role := &rbac.Role{Ref: ref, Rules: []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: resources}}}
	return rbac.NewPolicy([]*rbac.Role{role}, []*rbac.Binding{{Ref: ref, Role: ref, Users: []string{"jane"}}})
}

func TestQueue(t *testing.T) {
	s, q := newFixture(t), &queue{}
	component := plan.Component{Identity: &plan.Identity{User: "jane"}}
	var all []string
	for i := range minBudget + 10 {
		all = append(all, strconv.Itoa(i))
		component.Permissions = append(component.Permissions, plan.Permission{Request: report.Request{Verb: "get", Resource: all[i]}, Severity: report.Warning})
	}
	component.Permissions[300].Severity = report.Failing
	jobs := []*job{{Review: access.NewReview(component, nil)}}
	without := func(lost ...string) *rbac.Policy {
		return allowing(slices.DeleteFunc(slices.Clone(all), func(r string) bool { return slices.Contains(lost, r) })...)
	}
	changed := false
	expect := func(when string, policy *rbac.Policy, budget int, wantMore bool, want ...string) {
		t.Helper()
		q.update(jobs, policy, false)
		more := q.ask(t.Context(), access.NewPass(s.client), budget, func() bool { return changed })
		var asked []string
		for _, e := range q.order {
			if e.round == q.round {
				asked = append(asked, e.question.Request.Resource)
			}
		}
		if more != wantMore || !slices.Equal(asked, want) {
			t.Fatalf("%s: asked %v with more %t, want %v", when, asked, more, want)
		}
	}

	expect("a likely denial", without("400"), 1, true, "400")
	expect("what is critical", without("400"), 1, true, "300")
	expect("the plan's order", without("400"), 2, true, "0", "1")
	if err := q.order[2].answer.Err; kube.ReasonFor(err) != report.ReasonThrottled {
		t.Errorf("a question that waits has %v", err)
	}
	expect("a change", without("0", "400"), 1, true, "0")
	expect("no limit", without("0", "400"), 0, false, slices.Concat(all[2:300], all[301:400], all[401:])...)
	expect("nothing is due", without("0", "400"), 1, false)

	q.markAllDue()
	expect("a change ahead of routine", without("0", "7", "400"), 1, true, "7")
	expect("the oldest answer", without("0", "7", "400"), 1, true, "400")

	s.down.Store(true)
	expect("an outage", without("0", "7", "400"), 1, false, "300")
	if err := q.order[2].answer.Err; kube.ReasonFor(err) != report.ReasonServerError || err == nil {
		t.Errorf("an old answer outlives the outage: %v", err)
	}

	s.down.Store(false)
	component.Permissions[300].Severity, changed = report.Warning, true
	expect("what has no answer waits for no change", without("0", "7", "400"), 0, false, slices.Concat(all[:7], all[8:400], all[401:])...)
	q.markAllDue()
	expect("routine does", without("0", "7", "400"), 0, true, slices.Concat(all[:batchSize-1], []string{"400"})...)
	changed = false
	expect("and then goes on", without("0", "7", "400"), 0, false, slices.Concat(all[batchSize-1:400], all[401:])...)
}
