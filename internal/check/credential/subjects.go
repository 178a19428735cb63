package credential

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// reviewSubjects reviews the identities that have no kubeconfig, through the
// first of the host's credentials that may ask about others.
func reviewSubjects(ctx context.Context, fs *hostfs.FS, p *plan.Plan, outcomes []*outcome) report.Findings {
	components, findings := review.Subjects(fs, p)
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

// deniedAsking returns the key of the result, if any, that says o may not ask.
func (o *outcome) deniedAsking() (report.Key, bool) {
	for _, found := range o.findings.Permissions {
		if permission := (plan.Permission{Request: found.Request, Forbidden: found.Forbidden}); asksAboutOthers(permission) && !found.Allowed {
			return permission.Key(found.Component), true
		}
	}
	return report.Key{}, false
}

// reviewOthers returns false if the API server does not let o ask.
func (o *outcome) reviewOthers(ctx context.Context, components []plan.Component) (report.Findings, bool) {
	var inquiries []inquiry
	for _, component := range components {
		who := rbac.Subject{User: component.Identity.User, Groups: component.Identity.Groups}
		inquiries = append(inquiries, inquiry{component, report.MethodSubject, who, o.node()})
	}
	answers := o.ask(ctx, &o.memory.others, inquiries)
	for _, answer := range answers {
		if apierrors.IsForbidden(answer.Err) {
			o.memory.others = rotation{}
			return report.Findings{}, false
		}
	}
	findings := o.judge(inquiries, answers)
	for _, q := range inquiries {
		findings.Identities = append(findings.Identities, report.Identity{Component: q.component.Name, User: q.who.User, Method: q.method})
	}
	return findings, true
}

// withoutAsker blames the first of askers that is broken, if one is.
func withoutAsker(component plan.Component, askers []*outcome) report.Findings {
	for _, o := range askers {
		if key, denied := o.deniedAsking(); denied {
			return review.Unasked(component, report.Unknown, report.ReasonDenied, key.Component+" may no longer ask about others", key)
		}
		if (o.connection == nil || o.outage) && o.result.Status.IsProblem() {
			return o.unasked(component)
		}
	}
	return review.Unasked(component, report.Skipped, report.ReasonNotVisible, "no credential that can be used on this host may create subjectaccessreviews")
}
