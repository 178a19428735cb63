package credential

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// reviewOwn reviews the permissions of the components that use o's kubeconfig.
func (o *outcome) reviewOwn(ctx context.Context) report.Findings {
	var reviews []access.Review
	for _, component := range o.components {
		reviews = append(reviews, access.Review{Component: component, Who: o.who, Method: report.MethodCredential, Nodes: o.nodes(), Credential: o.credential.source})
	}
	return o.judge(reviews, o.ask(ctx, &o.memory.own, reviews))
}

// ask returns the answers to the reviews, fresh or remembered.
func (o *outcome) ask(ctx context.Context, r *rotation, reviews []access.Review) map[access.ID]access.Answer {
	var rules []rule
	for _, review := range reviews {
		for _, permission := range review.Component.Permissions {
			for _, question := range review.Questions(permission) {
				rules = append(rules, rule{Question: question, forbidden: permission.Forbidden})
			}
		}
	}
	return r.advance(ctx, access.NewPass(o.connection.Client), rules, o.probed, o.policy.Now)
}

// judge turns answers into findings. Reviews that went unanswered make a problem
// of the verdict on the credential, so that they have one cause.
func (o *outcome) judge(reviews []access.Review, answers map[access.ID]access.Answer) report.Findings {
	var findings report.Findings
	outage := false
	for _, review := range reviews {
		findings.Add(review.Judge(func(question access.Question) access.Answer {
			answer := answers[question.ID()]
			outage = outage || (answer.Err != nil && !access.ConcernsOneQuestion(answer.Err))
			return answer
		}))
	}
	for i := range findings.Results {
		result := &findings.Results[i]
		if result.Status != report.Unknown {
			continue
		}
		result.Faults = report.Faults(o.unchecked())
		result.Fix = report.Advise("Check that the API server is ready, and that its authorizers work.")
		if o.result.Status != report.Unknown {
			o.result.Status, o.result.Reason, o.result.Fix = report.Unknown, result.Reason, result.Fix
			o.result.Message += "\nReviews went unanswered: " + result.Message
			o.unanswered = true
		}
	}
	if outage && !o.outage {
		o.outage = true
		o.memory.backoff.fail(&o.login, o.connection, o.now())
	}
	return findings
}

// givenNode returns the name of this host's node if it is known for sure, or "".
func (k kubeconfig) givenNode() string {
	if k.onHost && !k.plan.NodeNameIsGuess && len(k.plan.Nodes) > 0 {
		return k.plan.Nodes[0]
	}
	return ""
}

// nodes returns the name that stands for report.NodeName, if one does.
func (o *outcome) nodes() []string {
	if node := cmp.Or(append([]string{o.givenNode(), o.who.NodeName()}, o.plan.Nodes...)...); node != "" {
		return []string{node}
	}
	return nil
}

// unchecked is the fact that the verdict on the credential kept a question from being answered.
func (k kubeconfig) unchecked() report.Unchecked { return report.Unchecked{Source: k.key().Target} }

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
	return access.Unasked(component, status, reason, fmt.Sprintf("the credential in %s could not be used", o.key().Target), o.unchecked())
}
