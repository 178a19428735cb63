package credential

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// credential is a client certificate or a token, never both: a good token
// would hide a bad certificate. The zero credential is anonymous.
type credential struct {
	source      string
	certificate tls.Certificate
	token       string
	claims      pki.Claims

	// who is zero when only the API server can tell.
	who rbac.Subject
	// life has a zero NotAfter when it has no known end.
	life pki.Life
	// details tell it from others in a message, and hold no secret.
	details string
}

func fromCertificate(source string, pair tls.Certificate) credential {
	leaf := pair.Leaf
	return credential{
		source:      source,
		certificate: pair,
		who:         rbac.Subject{User: leaf.Subject.CommonName, Groups: leaf.Subject.Organization},
		life:        pki.LifeOf(leaf),
		details:     fmt.Sprintf("Its subject is %.200q, and its issuer %s.", leaf.Subject, pki.DescribeIssuer(leaf)),
	}
}

func fromToken(source, bearer string) credential {
	claims, isJWT := pki.ParseToken(bearer)
	c := credential{source: source, token: bearer, claims: claims, details: "It is opaque, so it names no subject or issuer."}
	if !isJWT {
		return c
	}
	c.details = fmt.Sprintf("Its subject is %.200q, its issuer %.200q, and its key ID %.200q.", claims.Subject, claims.Issuer, claims.KeyID)
	c.life = pki.Life{Validity: report.Validity{NotBefore: claims.NotBefore, NotAfter: claims.Expires}}
	if claims.NotBefore.IsZero() {
		c.life.NotBefore = claims.IssuedAt
	}
	// How any other subject maps to a user is up to the API server's flags.
	account := rbac.Subject{User: claims.Subject}
	if _, _, ok := account.ServiceAccount(); ok {
		c.who = account
	}
	return c
}

func (c credential) isCertificate() bool { return c.certificate.Leaf != nil }

// String names c by where it is kept, so that printing it gives nothing away.
func (c credential) String() string {
	if c.isCertificate() {
		return "the client certificate in " + c.source
	}
	return "the token in " + c.source
}

// judgeDates returns what c's own dates say of it.
func (c credential) judgeDates(policy pki.Policy) report.Result {
	result := report.Result{Status: report.OK}
	if c.life.NotBefore.After(policy.Now.Add(pki.Leeway)) {
		return report.Result{
			Status: report.Failing, Reason: report.ReasonNotYetValid,
			Message: fmt.Sprintf("%s is not valid until %s, which is in the future by this host's clock", c, timestamp(c.life.NotBefore)),
			Fix:     report.Advise("Compare the clocks of this host, the API server and the issuer. If the issuer's was wrong, issue it anew."),
		}
	}
	if !c.life.NotAfter.IsZero() && !policy.Now.Before(c.life.NotBefore) {
		result.Status, result.Reason = policy.Judge(c.life)
	}
	switch {
	case result.Reason == report.ReasonExpired:
		result.Message = fmt.Sprintf("%s expired at %s", c, timestamp(c.life.NotAfter))
	case result.Reason == report.ReasonExpiring:
		result.Message = fmt.Sprintf("%s expires at %s", c, timestamp(c.life.NotAfter))
	case !c.claims.WarnAfter.IsZero() && policy.Now.After(c.claims.WarnAfter):
		result.Status, result.Reason = report.Warning, report.ReasonExpiring
		result.Message = fmt.Sprintf("%s should have been replaced by %s, and works only on an extension that ends at %s",
			c, timestamp(c.claims.WarnAfter), timestamp(c.life.NotAfter))
	default:
		return result
	}
	result.Fix = report.Advise("Restart whatever writes this token, and find out why it does not refresh it.")
	if c.isCertificate() {
		result.Fix = report.Advise("Renew the certificate, and restart the component if it does not reload it.")
	}
	return result
}

// rejected is the fact that c gets 401, or would.
func (c credential) rejected() report.Rejected {
	fault := report.Rejected{Validity: c.life.Validity}
	if c.isCertificate() {
		fault.Certificate = pki.Fingerprint(c.certificate.Leaf)
	}
	return fault
}

// outOfDate is the fact behind a verdict of judgeDates. A token is told from others by its place.
func (c credential) outOfDate() report.OutOfDate {
	id := report.Fingerprint(sha256.Sum256([]byte(c.source)))
	if c.isCertificate() {
		id = pki.Fingerprint(c.certificate.Leaf)
	}
	return report.OutOfDate{Certificate: id, Leaf: id, Validity: c.life.Validity}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
