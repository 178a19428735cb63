package pki

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// ReasonIn says which kind of failure an error of crypto/x509 is. It reads the
// text, since most reach us by way of a log or another server. It returns ""
// for one that it does not know.
func ReasonIn(text string) report.Reason {
	// What follows the first words may quote a certificate's names.
	_, text, _ = strings.Cut(text, "x509: ")
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	}
	switch {
	case starts("certificate signed by unknown authority"):
		return report.ReasonUnknownAuthority
	case starts("certificate specifies an incompatible key usage"):
		return report.ReasonWrongUsage
	case starts("certificate is valid for", "certificate is not valid for any names", "certificate relies on legacy Common Name", "cannot validate certificate for"):
		return report.ReasonNameMismatch
	case !starts("certificate has expired or is not yet valid"):
		return ""
	case strings.Contains(text, " is before "):
		return report.ReasonNotYetValid
	default:
		return report.ReasonExpired
	}
}
