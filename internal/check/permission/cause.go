package permission

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// explainer adds causes to denials. It works from the current policy each time,
// since a cause can change while the subject's own grants do not.
type explainer struct {
	// policy is nil when it is not known.
	policy *rbac.Policy
	broken []*review.Broken
	blamed []*review.Broken
}

// explained returns the outcome's findings, with a cause in each denial.
func (e *explainer) explained(o *outcome) report.Findings {
	findings := o.findings
	if e.policy == nil {
		return findings
	}
	findings.Results = slices.Clone(findings.Results)
	component := o.basis.component
	for i, node := range o.refusedOn {
		result := &findings.Results[i]
		if result.Reason != report.ReasonDenied || !result.Status.IsFault() {
			continue
		}
		who := rbac.Subject{User: component.Identity.UserOn(node), Groups: component.Identity.Groups}
		cause := review.Explain(e.policy, component.Name, who, component.Permissions[i].Request.ForNode(node))
		result.Message += ". " + cause.Why
		if cause.Advice != "" {
			result.Fix = cause.Advice + " " + result.Fix
		}
		for _, broken := range e.broken {
			if cause.Kind == rbac.RoleMissing && broken.Binding == cause.Binding {
				result.Suspects = []report.Key{broken.Key()}
				if !slices.Contains(e.blamed, broken) {
					e.blamed = append(e.blamed, broken)
				}
			}
		}
	}
	return findings
}

// bindings returns the results of the bindings that were blamed. The binding
// check says more under the same keys, but reports at its own pace: without
// these, a denial could be a root problem just before or after its cause is.
func (e *explainer) bindings() []report.Result {
	var results []report.Result
	for _, broken := range e.blamed {
		results = append(results, broken.Result(nil))
	}
	return results
}
