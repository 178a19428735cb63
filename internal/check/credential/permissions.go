package credential

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// inquiry is the review of one component.
type inquiry struct {
	component plan.Component
	method    report.Method
	who       rbac.Subject
	// node stands for report.NodeName, and is empty if nothing does.
	node string
}

// question returns false if permission needs a node's name and there is none.
func (q inquiry) question(permission plan.Permission) (review.Question, bool) {
	question := review.Question{Method: q.method, Request: permission.Request.ForNode(q.node)}
	if q.method == report.MethodSubject {
		question.As = rbac.Subject{User: q.component.Identity.UserOn(q.node), Groups: q.who.Groups}.LoggedIn()
	}
	return question, q.node != "" || (!permission.Request.NamesNode() && !strings.Contains(q.who.User, report.NodeName))
}

// reviewOwn reviews the permissions of the components that use o's kubeconfig.
func (o *outcome) reviewOwn(ctx context.Context) report.Findings {
	var inquiries []inquiry
	for _, component := range o.components {
		inquiries = append(inquiries, inquiry{component, report.MethodCredential, o.who, o.node()})
	}
	return o.judge(inquiries, o.ask(ctx, &o.memory.own, inquiries))
}

// ask returns the answers to the inquiries by ID, fresh or remembered.
func (o *outcome) ask(ctx context.Context, r *rotation, inquiries []inquiry) map[string]review.Answer {
	var rules []rule
	for _, q := range inquiries {
		for _, permission := range q.component.Permissions {
			if question, ok := q.question(permission); ok {
				rules = append(rules, rule{Question: question, forbidden: permission.Forbidden})
			}
		}
	}
	return r.advance(ctx, review.NewPass(o.connection.client), rules, o.probed, o.policy.Now)
}

// judge turns answers into findings. Reviews that went unanswered make a problem
// of the verdict on the credential, so that they have one cause.
func (o *outcome) judge(inquiries []inquiry, answers map[string]review.Answer) report.Findings {
	var findings report.Findings
	outage := false
	for _, q := range inquiries {
		trials := make([][]review.Trial, len(q.component.Permissions))
		for i, permission := range q.component.Permissions {
			if question, ok := q.question(permission); ok {
				answer := answers[idOf(question)]
				trials[i] = []review.Trial{{Node: q.node, Answer: answer}}
				outage = outage || (answer.Err != nil && !review.ConcernsOneQuestion(answer.Err))
			}
		}
		findings.Add(review.Judge(q.component, q.who, trials))
	}

	for i := range findings.Results {
		result := &findings.Results[i]
		if result.Status != report.Unknown {
			continue
		}
		result.Blind, result.Suspects = false, []report.Key{o.key()}
		result.Fix = "Check that the API server is ready, and that its authorizers work."
		if o.result.Status != report.Unknown {
			o.result.Status, o.result.Reason, o.result.Fix = report.Unknown, result.Reason, result.Fix
			o.result.Message += "\nReviews went unanswered: " + result.Message
			o.result.Suspects, o.fault = nil, "reviews at "+o.server
		}
	}
	if outage && !o.outage {
		o.outage = true
		o.memory.backoff.fail(&o.login, o.connection, o.now())
	}
	return findings
}

// givenNode returns the name of this host's node if it is known for sure, or "".
func (e examination) givenNode() string {
	if e.onHost && !e.plan.NodeNameIsGuess && len(e.plan.Nodes) > 0 {
		return e.plan.Nodes[0]
	}
	return ""
}

// node returns the name that stands for report.NodeName, or "" if none does.
func (o *outcome) node() string {
	return cmp.Or(append([]string{o.givenNode(), o.who.NodeName()}, o.plan.Nodes...)...)
}

// unasked returns the results of a component's permissions when the verdict on
// o's credential kept them from being reviewed.
func (o *outcome) unasked(component plan.Component) report.Findings {
	status, reason := report.Unknown, o.result.Reason
	if !o.result.Status.IsProblem() || reason == report.ReasonExpiring {
		// A credential that is only expiring was held back for another reason.
		status = report.Skipped
		if reason != report.ReasonExecPlugin {
			reason = report.ReasonNotVisible
		}
	}
	return review.Unasked(component, status, reason, fmt.Sprintf("the credential in %s could not be used", o.key().Target), o.key())
}
