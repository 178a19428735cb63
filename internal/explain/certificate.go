package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// withCredentialsListed adds its kubeconfig as a source of certificates to each
// component that has no other, so that the report lists its client certificate.
func withCredentialsListed(components []plan.Component) []plan.Component {
	components = slices.Clone(components)
	for i, c := range components {
		if c.Identity != nil && c.Identity.Kubeconfig != "" && len(c.Certificates) == 0 {
			source := config.Source{Kubeconfig: c.Identity.Kubeconfig}
			components[i].Certificates = []config.Certificate{{Source: source}}
		}
	}
	return components
}

func answerCertificate(rejected *refusal.Rejected, found *report.Report) (report.LogEntry, report.Result) {
	entry := report.LogEntry{Count: rejected.Count, Certificate: rejected.CertificateID}
	result := report.Result{
		Key:    report.Key{Check: report.CheckLog, Component: "client certificate", Target: describe(rejected)},
		Status: report.Unknown, Reason: report.ReasonNotVisible,
		Impact: "Its client gets 401 to every request.",
	}
	i := slices.IndexFunc(found.Certificates, func(c *report.Certificate) bool {
		return c.CertificateID == rejected.CertificateID
	})
	if i < 0 {
		result.Message = "No certificate that this scope can see is the one in the log. " +
			"It is elsewhere, or has been replaced."
		if rejected.Serial == "" {
			result.Message = "The log does not say which certificate it was."
		}
		result.Fix = report.Advise("Run this with --scope=node on each node that has lost its access. " +
			"check --scope=node finds a rejected credential without a log.")
	} else {
		cert := found.Certificates[i]
		identified := fmt.Sprintf("It is %q in %s, of the component %s, issued by %q.",
			cert.SubjectCN, cert.Source, cert.Component, cert.IssuerCN)
		entry.Notes, result.Message = []string{identified}, identified
		judge(&result, cert, found)
	}
	if rejected.AuthorityKeyID != "" {
		entry.Notes = append(entry.Notes, describeIssuer(rejected.AuthorityKeyID, found))
	}
	return entry, result
}

func describe(rejected *refusal.Rejected) string {
	text := "serial " + cmp.Or(rejected.Serial, "not logged")
	if rejected.KeyID != "" {
		text += ", key ID " + rejected.KeyID
	}
	if rejected.AuthorityKeyID != "" {
		text += ", authority key ID " + rejected.AuthorityKeyID
	}
	return text + ": " + string(rejected.Reason)
}

// judge sets result from the present results about cert. Only a successful login shows that it is accepted.
func judge(result *report.Result, cert *report.Certificate, found *report.Report) {
	logins := map[report.Key]bool{}
	for _, credential := range found.Credentials {
		logins[credential.Key] = credential.Source == cert.Source
	}
	for _, own := range found.Results {
		isLogin := logins[own.Key]
		if own.Component != cert.Component || (!isLogin && own.Source != cert.Source) {
			continue
		}
		switch {
		case own.Status.IsFault() && own.Reason != report.ReasonExpiring:
			result.Status, result.Reason, result.CausedBy = own.Status, own.Reason, cmp.Or(own.CausedBy, &own.Key)
			return
		case isLogin && own.Status == report.OK:
			result.Status, result.Reason = report.OK, ""
			return
		}
	}
	result.Message += " Nothing on disk is wrong with it, and no API server was asked to accept it."
	result.Fix = report.Advise("Compare its issuer with the --client-ca-file of the server that wrote the log.")
}

func describeIssuer(keyID string, found *report.Report) string {
	var name string
	var sources []string
	for _, ca := range found.Certificates {
		if ca.Authority != "" && ca.KeyID == keyID {
			name, sources = ca.SubjectCN, append(sources, ca.Source)
		}
	}
	if len(sources) == 0 {
		return "No CA that this scope can see has that key ID."
	}
	slices.Sort(sources)
	text := fmt.Sprintf("Its CA is %q, in %s.", name, report.Join(slices.Compact(sources)))
	isIssuer := func(advertised string) bool { return strings.Contains(advertised+",", "CN="+name+",") }
	if name != "" && len(found.ClientCAs) > 0 && !slices.ContainsFunc(found.ClientCAs, isIssuer) {
		text += " It is not among the client CAs that every API server advertises: " +
			"add it to their --client-ca-file, or issue the certificate anew."
	}
	return text
}
