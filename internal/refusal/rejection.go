package refusal

import (
	"cmp"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Rejection is a client certificate that a server did not accept.
type Rejection struct {
	// CertificateID is zero when an old server did not log it.
	report.CertificateID
	Reason report.Reason
}

const (
	// authenticationFailed starts the message that a server logs for each 401.
	authenticationFailed = "Unable to authenticate the request"
	keyIDPattern         = `((?:[0-9A-F]{2}:){0,63}[0-9A-F]{2})?`
)

var rejectionPattern = lazyRegexp(`^(-?\d{1,200}), SKID=` + keyIDPattern + `, AKID=` + keyIDPattern +
	` failed: x509: `)

// findRejection reads a line of the API server's log.
func findRejection(line string) (Rejection, bool) {
	// Any error before this text is from trying the same certificate as the front proxy's.
	if _, rest, found := strings.Cut(line, "verifying certificate SN="); found {
		m := rejectionPattern().FindStringSubmatch(rest)
		if m == nil {
			return Rejection{}, false
		}
		return Rejection{report.CertificateID{Serial: m[1], KeyID: m[2], AuthorityKeyID: m[3]}, reasonIn(rest)}, true
	}
	_, rest, _ := strings.Cut(line, authenticationFailed)
	last := strings.LastIndex(rest, "x509: certificate ")
	// A token gets the same error when the API server does not trust its webhook or issuer.
	if last < 0 || strings.Contains(rest, "https:") {
		return Rejection{}, false
	}
	return Rejection{Reason: reasonIn(rest[last:])}, true
}

func reasonIn(text string) report.Reason {
	return cmp.Or(pki.ReasonIn(text), report.ReasonUnauthenticated)
}
