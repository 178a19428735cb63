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
		hasNeeds := len(component.Permissions) > 0 || component.Stock
		if component.Identity == nil || component.Identity.Kubeconfig != "" || !hasNeeds {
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
				why := "no user could be read from " + path
				findings.Add(NotReviewed(component, status, reason, why, report.Unchecked{Source: path}))
				continue
			}
			component.Identity = &identity
		}
		components = append(components, component)
	}
	return components, findings
}

// NotReviewed returns the results of a component's permissions when none was reviewed.
func NotReviewed(
	component plan.Component, status report.Status, reason report.Reason, why string, faults ...report.Fault,
) report.Findings {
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

// readSubject returns identity with the user and groups of its certificate. Like a client, it uses the
// first in the file.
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
		return identity, report.ReasonMalformed,
			fmt.Errorf("%s has no certificate with a common name, so it names no user", identity.Certificate)
	}
	subject := bundle.Certificates[0].Subject
	identity.User, identity.Groups = subject.CommonName, subject.Organization
	return identity, "", nil
}

// unidentified returns the result about a client certificate from which no user could be read.
func unidentified(component plan.Component, reason report.Reason, err error) report.Result {
	path := component.Identity.Certificate
	result := report.Result{
		Key:    report.Key{Check: report.CheckPermission, Component: component.Name, Target: path},
		Status: report.Failing, Reason: reason, Message: err.Error(), Impact: component.Impact,
		Fix:    report.Advise("Restore the certificate, or issue it again.").And(component.CredentialFixes().Reissue),
		Source: path, Faults: report.Faults(report.Unusable{Source: path}),
	}
	switch reason {
	case report.ReasonUnreadable, report.ReasonTooLarge, report.ReasonTimeout:
		result.Status = report.Unknown
		result.Fix = report.Advise("Check that this is the right file, and that the exporter may read it.")
	case report.ReasonNotVisible:
		result.Status, result.Fix = report.Skipped, report.Fix{}
	}
	return result
}
