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

const keyIDPattern = `((?:[0-9A-F]{2}:){0,63}[0-9A-F]{2})?`

var rejectionPattern = lazyRegexp(`^(-?\d{1,200}), SKID=` + keyIDPattern + `, AKID=` + keyIDPattern + ` failed: x509: `)

// findRejection reads a line of the API server's log.
func findRejection(line string) (Rejection, bool) {
	// What comes before this mark is the front proxy's opinion of the same certificate.
	if _, rest, found := strings.Cut(line, "verifying certificate SN="); found {
		m := rejectionPattern().FindStringSubmatch(rest)
		if m == nil {
			return Rejection{}, false
		}
		return Rejection{report.CertificateID{Serial: m[1], KeyID: m[2], AuthorityKeyID: m[3]}, reasonIn(rest)}, true
	}
	_, rest, _ := strings.Cut(line, "Unable to authenticate the request")
	last := strings.LastIndex(rest, "x509: certificate ")
	// A token's lookup fails in the same words when its webhook or issuer is not trusted.
	if last < 0 || strings.Contains(rest, "https:") {
		return Rejection{}, false
	}
	return Rejection{Reason: reasonIn(rest[last:])}, true
}

func reasonIn(text string) report.Reason {
	return cmp.Or(pki.ReasonIn(text), report.ReasonUnauthenticated)
}
