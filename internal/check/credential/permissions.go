package credential

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// reviewOwn reviews the permissions of the components that use o's kubeconfig.
func (o *outcome) reviewOwn(ctx context.Context) report.Findings {
	var reviews []access.Review
	for _, component := range o.components {
		reviews = append(reviews, access.Review{Component: component, Who: o.who, Method: report.MethodCredential, Nodes: o.nodes(), Credential: o.credential.Source})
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

// judge turns answers into findings. If reviews went unanswered, the verdict on
// the credential becomes unknown too, and is reported as their one cause.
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

// unchecked is the fault of a permission that was not reviewed because of this kubeconfig's verdict.
func (k kubeconfig) unchecked() report.Unchecked { return report.Unchecked{Source: k.path} }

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
	return access.NotReviewed(component, status, reason, fmt.Sprintf("the credential in %s could not be used", o.path), o.unchecked())
}

// reviewSubjects reviews the identities that have no kubeconfig, through the
// first of the host's credentials that may ask about others.
func reviewSubjects(ctx context.Context, fs *host.FS, p *plan.Plan, outcomes []*outcome) report.Findings {
	components, findings := access.Subjects(fs, p)
	if len(components) == 0 {
		return findings
	}
	askers := slices.DeleteFunc(slices.Clone(outcomes), func(o *outcome) bool { return !o.isMeantToAsk() })
	for _, o := range askers {
		if _, denied := o.deniedAsking(); o.connection == nil || o.outage || denied {
			continue
		}
		if found, ok := o.reviewOthers(ctx, components); ok {
			findings.Add(found)
			return findings
		}
	}
	for _, component := range components {
		findings.Add(withoutAsker(component, askers))
	}
	return findings
}

// WithReviewClient calls use with a client for the first of the host's credentials that works
// and is meant to create SubjectAccessReviews. It reports whether there was one.
func (c *Check) WithReviewClient(ctx context.Context, p *plan.Plan, use func(*kube.Client)) bool {
	for _, k := range c.kubeconfigs(p) {
		if setup, obstacle := k.read(); obstacle == nil && k.isMeantToAsk() {
			if l := k.logIn(ctx, setup); l.connection != nil {
				defer l.close()
				use(l.connection.Client)
				return true
			}
		}
	}
	return false
}

// askAboutOthers is the request that reviews another identity's permissions.
func askAboutOthers() report.Request {
	return report.Request{Verb: "create", APIGroup: "authorization.k8s.io", Resource: "subjectaccessreviews"}
}

// isMeantToAsk reports whether one of k's components should be allowed to ask
// about others. Trying every credential would fill the audit log with refusals.
func (k kubeconfig) isMeantToAsk() bool {
	// These send SubjectAccessReviews to authorize their own callers.
	byDefault := []string{kubelet, "kube-controller-manager", "kube-scheduler"}
	return slices.ContainsFunc(k.components, func(c plan.Component) bool {
		return slices.Contains(byDefault, c.Name) ||
			slices.ContainsFunc(c.Permissions, func(p plan.Permission) bool { return p.Request == askAboutOthers() && !p.Forbidden })
	})
}

// deniedAsking returns the permission to ask about others, if o was found to lack it.
func (o *outcome) deniedAsking() (report.Need, bool) {
	for _, found := range o.findings.Permissions {
		if found.Request == askAboutOthers() && !found.Forbidden && !found.Allowed {
			return report.Need{Component: found.Component, Request: found.Request}, true
		}
	}
	return report.Need{}, false
}

// reviewOthers returns false if the API server does not let o ask.
func (o *outcome) reviewOthers(ctx context.Context, components []plan.Component) (report.Findings, bool) {
	var reviews []access.Review
	for _, component := range components {
		reviews = append(reviews, access.NewReview(component, o.nodes()))
	}
	answers := o.ask(ctx, &o.memory.others, reviews)
	for _, answer := range answers {
		if apierrors.IsForbidden(answer.Err) {
			o.memory.others = rotation{}
			return report.Findings{}, false
		}
	}
	findings := o.judge(reviews, answers)
	for _, r := range reviews {
		findings.Identities = append(findings.Identities, report.Identity{Component: r.Component.Name, User: r.Who.User, Method: r.Method})
	}
	return findings, true
}

// withoutAsker returns the results of a component that no credential could ask
// about. They point to the first of askers that is broken, if there is one.
func withoutAsker(component plan.Component, askers []*outcome) report.Findings {
	for _, o := range askers {
		if need, denied := o.deniedAsking(); denied {
			return access.NotReviewed(component, report.Unknown, report.ReasonDenied, need.Component+" may no longer ask about others", report.Stalled{Needs: []report.Need{need}})
		}
		if (o.connection == nil || o.outage) && o.result.Status.IsProblem() {
			return o.unasked(component)
		}
	}
	return access.NotReviewed(component, report.Skipped, report.ReasonNotVisible, "no credential that can be used on this host may create subjectaccessreviews")
}
