package access

import (
	"cmp"
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Subjects returns the components that have permissions to review and no
// credential to ask with. For one that is known by a client certificate, it reads
// the user and groups from that file. The findings are about the files that fail.
func Subjects(fs *host.FS, p *plan.Plan) ([]plan.Component, report.Findings) {
	var components []plan.Component
	var findings report.Findings
	for _, component := range p.Components {
		if component.Identity == nil || component.Identity.Kubeconfig != "" || (len(component.Permissions) == 0 && !component.Stock) {
			continue
		}
		if path := component.Identity.Certificate; path != "" {
			identity, reason, err := readSubject(fs, *component.Identity)
			if err != nil {
				cause := unidentified(component, reason, err)
				findings.Results = append(findings.Results, cause)
				status := report.Unknown
				if cause.Status == report.Skipped {
					status = report.Skipped
				}
				findings.Add(NotReviewed(component, status, reason, path+" does not say whom to ask about", report.Unchecked{Source: path}))
				continue
			}
			component.Identity = &identity
		}
		components = append(components, component)
	}
	return components, findings
}

// NotReviewed returns the results of a component's permissions when none was reviewed.
func NotReviewed(component plan.Component, status report.Status, reason report.Reason, why string, faults ...report.Fault) report.Findings {
	var findings report.Findings
	for _, permission := range component.Permissions {
		findings.Results = append(findings.Results, report.Result{
			Key: component.Key(permission.Request), Status: status, Reason: reason,
			Message: "not reviewed, since " + why,
			Impact:  cmp.Or(permission.Impact, component.Impact),
			Faults:  faults,
		})
	}
	return findings
}

// readSubject takes the first certificate of the file, as a client does.
func readSubject(fs *host.FS, identity plan.Identity) (plan.Identity, report.Reason, error) {
	data, err := fs.ReadFile(identity.Certificate)
	if err != nil {
		return identity, host.ReasonFor(err), err
	}
	bundle, err := pki.Parse(data)
	if err != nil {
		return identity, pki.ReasonFor(err), fmt.Errorf("%s cannot be used: %w", identity.Certificate, err)
	}
	if len(bundle.Certificates) == 0 || bundle.Certificates[0].Subject.CommonName == "" {
		return identity, report.ReasonMalformed, fmt.Errorf("%s has no certificate with a common name, so it names no user", identity.Certificate)
	}
	subject := bundle.Certificates[0].Subject
	identity.User, identity.Groups = subject.CommonName, subject.Organization
	return identity, "", nil
}

func unidentified(component plan.Component, reason report.Reason, err error) report.Result {
	path := component.Identity.Certificate
	result := report.Result{
		Key:    report.Key{Check: report.CheckPermission, Component: component.Name, Target: path},
		Status: report.Failing, Reason: reason, Message: err.Error(), Impact: component.Impact,
		Fix:    report.Advise("Restore the certificate, or issue it anew.").And(component.CredentialFixes().Reissue),
		Source: path, Faults: report.Faults(report.Unusable{Source: path}),
	}
	if reason == report.ReasonUnreadable || reason == report.ReasonTooLarge || reason == report.ReasonTimeout {
		result.Status, result.Fix = report.Unknown, report.Advise("Check that this is the right file, and that the exporter may read it.")
	}
	if reason == report.ReasonNotVisible {
		result.Status, result.Fix = report.Skipped, report.Fix{}
	}
	return result
}
