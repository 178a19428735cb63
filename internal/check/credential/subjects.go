package credential

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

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

func asksAboutOthers(permission plan.Permission) bool {
	return !permission.Forbidden &&
		permission.Request == report.Request{Verb: "create", APIGroup: "authorization.k8s.io", Resource: "subjectaccessreviews"}
}

// isMeantToAsk spares the audit log the refusals of trying every credential.
func (o *outcome) isMeantToAsk() bool {
	// These authorize their own callers that way.
	byDefault := []string{kubelet, "kube-controller-manager", "kube-scheduler"}
	return slices.ContainsFunc(o.components, func(c plan.Component) bool {
		return slices.Contains(byDefault, c.Name) || slices.ContainsFunc(c.Permissions, asksAboutOthers)
	})
}

// deniedAsking returns the need, if any, for lack of which o may not ask.
func (o *outcome) deniedAsking() (report.Need, bool) {
	for _, found := range o.findings.Permissions {
		if permission := (plan.Permission{Request: found.Request, Forbidden: found.Forbidden}); asksAboutOthers(permission) && !found.Allowed {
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

// withoutAsker blames the first of askers that is broken, if one is.
func withoutAsker(component plan.Component, askers []*outcome) report.Findings {
	for _, o := range askers {
		if need, denied := o.deniedAsking(); denied {
			return access.Unasked(component, report.Unknown, report.ReasonDenied, need.Component+" may no longer ask about others", report.Stalled{Needs: []report.Need{need}})
		}
		if (o.connection == nil || o.outage) && o.result.Status.IsProblem() {
			return o.unasked(component)
		}
	}
	return access.Unasked(component, report.Skipped, report.ReasonNotVisible, "no credential that can be used on this host may create subjectaccessreviews")
}
