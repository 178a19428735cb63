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
		reviews = append(reviews, access.Review{
			Component: component, Who: o.who, Nodes: o.nodes(),
			Method: report.MethodCredential, Credential: o.credential.Source,
		})
	}
	return o.judge(reviews, o.ask(ctx, &o.state.own, reviews))
}

// ask returns the answers to the reviews, fresh or cached.
func (o *outcome) ask(ctx context.Context, r *reviewQueue, reviews []access.Review) map[access.ID]access.Answer {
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
		o.state.backoff.fail(&o.login, o.connection, o.now())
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

// nodes returns the name to put in place of report.NodeName, if one is known.
func (o *outcome) nodes() []string {
	if node := cmp.Or(append([]string{o.givenNode(), o.who.NodeName()}, o.plan.Nodes...)...); node != "" {
		return []string{node}
	}
	return nil
}

// unchecked is the fault of a permission that was not reviewed because of this kubeconfig's verdict.
func (k kubeconfig) unchecked() report.Unchecked { return report.Unchecked{Source: k.path} }

// notReviewed returns the results for a component's permissions when o's credential could not be used to review them.
func (o *outcome) notReviewed(component plan.Component) report.Findings {
	status, reason := report.Unknown, o.result.Reason
	if !o.result.Status.IsProblem() || reason == report.ReasonExpiring {
		// An expiring credential still works, so it was not sent for some other reason.
		status = report.Skipped
		if reason != report.ReasonExecPlugin {
			reason = report.ReasonNotVisible
		}
	}
	why := fmt.Sprintf("the credential in %s could not be used", o.path)
	return access.NotReviewed(component, status, reason, why, o.unchecked())
}

// reviewSubjects reviews the identities that have no kubeconfig, through the
// first of the host's credentials that may create SubjectAccessReviews.
func reviewSubjects(ctx context.Context, fs *host.FS, p *plan.Plan, outcomes []*outcome) report.Findings {
	components, findings := access.Subjects(fs, p)
	if len(components) == 0 {
		return findings
	}
	reviewers := report.Filter(outcomes, func(o *outcome) bool { return o.isReviewer() })
	for _, o := range reviewers {
		if _, denied := o.deniedSubjectReviews(); denied || !o.canReview() {
			continue
		}
		if found, ok := o.reviewOthers(ctx, components); ok {
			findings.Add(found)
			return findings
		}
	}
	for _, component := range components {
		findings.Add(withoutReviewer(component, reviewers))
	}
	return findings
}

// WithReviewClient calls use with a client for the first of the host's credentials that works
// and is meant to create SubjectAccessReviews. It reports whether there was one.
func (c *Check) WithReviewClient(ctx context.Context, p *plan.Plan, use func(*kube.Client)) bool {
	for _, k := range c.kubeconfigs(p) {
		if setup, failure := k.read(); failure == nil && k.isReviewer() {
			if l := k.logIn(ctx, setup); l.connection != nil {
				defer l.close()
				use(l.connection.Client)
				return true
			}
		}
	}
	return false
}

// createSubjectReview is the request that reviews another identity's permissions.
func createSubjectReview() report.Request {
	return report.Request{Verb: "create", APIGroup: "authorization.k8s.io", Resource: "subjectaccessreviews"}
}

// isReviewer reports whether one of k's components is expected to be allowed to create
// SubjectAccessReviews. Trying every credential would fill the audit log with refusals.
func (k kubeconfig) isReviewer() bool {
	// These send SubjectAccessReviews to authorize their own callers.
	byDefault := []string{kubelet, "kube-controller-manager", "kube-scheduler"}
	allowsReviews := func(p plan.Permission) bool { return p.Request == createSubjectReview() && !p.Forbidden }
	return slices.ContainsFunc(k.components, func(c plan.Component) bool {
		return slices.Contains(byDefault, c.Name) || slices.ContainsFunc(c.Permissions, allowsReviews)
	})
}

// isDenied reports whether p should be allowed, and is not.
func isDenied(p report.Permission) bool { return !p.Allowed && !p.Forbidden }

// deniedSubjectReviews returns the permission to create SubjectAccessReviews, if o was found to lack it.
func (o *outcome) deniedSubjectReviews() (report.Need, bool) {
	for _, found := range o.findings.Permissions {
		if found.Request == createSubjectReview() && isDenied(found) {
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
	answers := o.ask(ctx, &o.state.others, reviews)
	for _, answer := range answers {
		if apierrors.IsForbidden(answer.Err) {
			o.state.others = reviewQueue{}
			return report.Findings{}, false
		}
	}
	findings := o.judge(reviews, answers)
	for _, r := range reviews {
		identity := report.Identity{Component: r.Component.Name, User: r.Who.User, Method: r.Method}
		findings.Identities = append(findings.Identities, identity)
	}
	return findings, true
}

// withoutReviewer returns the results for a component that no credential could review.
// Their cause is the first of reviewers that is broken, if any.
func withoutReviewer(component plan.Component, reviewers []*outcome) report.Findings {
	for _, o := range reviewers {
		if need, denied := o.deniedSubjectReviews(); denied {
			why, fault := need.Component+" may no longer create subjectaccessreviews", report.Stalled{Needs: []report.Need{need}}
			return access.NotReviewed(component, report.Unknown, report.ReasonDenied, why, fault)
		}
		if !o.canReview() && o.result.Status.IsProblem() {
			return o.notReviewed(component)
		}
	}
	const why = "no credential that can be used on this host may create subjectaccessreviews"
	return access.NotReviewed(component, report.Skipped, report.ReasonNotVisible, why)
}
