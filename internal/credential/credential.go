// Package credential parses kubeconfigs, client certificates and tokens, judges their dates, and logs in
// with them. It runs no plugin, and none of its errors or messages holds a secret.
// It is in the client layer, and may import only that and the model and base layers.
package credential

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Credential is a client certificate or a token. It is never both, since a valid token
// would hide an invalid certificate. The zero Credential is anonymous.
type Credential struct {
	// Source is where it is kept.
	Source string
	// Who is zero if only the API server knows the user.
	Who rbac.Subject
	// Life has a zero NotAfter if the expiry is not known.
	Life pki.Life
	// Details is a sentence that identifies it in a message.
	Details string
	// Claims are zero unless it is a JWT.
	Claims Claims

	pair  tls.Certificate
	token string
}

// FromKeyPair joins a client certificate to its key.
func FromKeyPair(certificate, key Part) (Credential, error) {
	pair, err := tls.X509KeyPair(certificate.Data, key.Data)
	// These errors have no types, and some quote their input.
	switch {
	case err == nil:
		leaf := pair.Leaf
		return Credential{
			Source: certificate.Source, Life: pki.LifeOf(leaf), pair: pair,
			Who:     rbac.Subject{User: leaf.Subject.CommonName, Groups: leaf.Subject.Organization},
			Details: fmt.Sprintf("Its subject is %.200q, and its issuer %s.", leaf.Subject, pki.DescribeIssuer(leaf)),
		}, nil
	case strings.Contains(err.Error(), "does not match public key"):
		err = fmt.Errorf("the certificate in %s %w in %s", certificate.Source, host.ErrKeyMismatch, key.Source)
	case strings.Contains(err.Error(), "certificate input"):
		err = fmt.Errorf("%s %w: clients find no PEM certificate in it", certificate.Source, host.ErrMalformed)
	default:
		err = fmt.Errorf("%s %w: clients find no unencrypted PEM private key in it", key.Source, host.ErrMalformed)
	}
	return Credential{}, err
}

// FromToken returns the credential for a bearer token of any kind.
func FromToken(source, token string) Credential {
	claims, life, isJWT := parseClaims(token)
	c := Credential{Source: source, Life: pki.Life{Validity: life}, Claims: claims, token: token}
	if !isJWT {
		c.Details = "It is opaque, so it names no subject or issuer."
		return c
	}
	c.Details = fmt.Sprintf("Its subject is %.200q, its issuer %.200q, and its key ID %.200q.",
		claims.Subject, claims.Issuer, claims.KeyID)
	// How any other subject maps to a user is up to the API server's flags.
	account := rbac.Subject{User: claims.Subject}
	if _, _, ok := account.ServiceAccount(); ok {
		c.Who = account
	}
	return c
}

// Certificate is nil for a token.
func (c Credential) Certificate() *x509.Certificate { return c.pair.Leaf }

// IsCertificate reports whether c is a client certificate.
func (c Credential) IsCertificate() bool { return c.pair.Leaf != nil }

// IsToken reports whether c is a bearer token.
func (c Credential) IsToken() bool { return c.token != "" }

// MatchesRequest reports whether a server's certificate request accepts the issuer and the key type of c.
func (c Credential) MatchesRequest(request *tls.CertificateRequestInfo) bool {
	return request.SupportsCertificate(&c.pair) == nil
}

// ID returns a hash that identifies c, and holds no secret.
func (c Credential) ID() report.Fingerprint {
	if c.IsCertificate() {
		return pki.Fingerprint(c.pair.Leaf)
	}
	return sha256.Sum256([]byte(c.token))
}

// String names c by where it is kept, so that printing it reveals no secret.
func (c Credential) String() string {
	if c.IsCertificate() {
		return "the client certificate in " + c.Source
	}
	return "the token in " + c.Source
}

// HasExpired is false for a credential with no known expiry.
func (c Credential) HasExpired(now time.Time) bool {
	return !c.Life.NotAfter.IsZero() && !now.Before(c.Life.NotAfter)
}

// JudgeDates returns the verdict on the validity period of c. The result has no key.
func (c Credential) JudgeDates(policy pki.Policy) report.Result {
	result := report.Result{Status: report.OK}
	if !c.Life.NotAfter.IsZero() && !policy.Now.Before(c.Life.NotBefore) {
		result.Status, result.Reason = policy.Judge(c.Life)
	}
	advice, id := "Renew the certificate, and restart the component if it does not reload it.", c.ID()
	if !c.IsCertificate() {
		// In a fault, a token is identified by where it is kept.
		id = sha256.Sum256([]byte(c.Source))
		advice = "Restart whatever writes this token, and find out why it does not refresh it."
	}
	switch {
	case c.Life.NotBefore.After(policy.Now.Add(pki.Leeway)):
		result.Status, result.Reason = report.Failing, report.ReasonNotYetValid
		result.Message = fmt.Sprintf("%s is not valid until %s, which is in the future by this host's clock",
			c, Timestamp(c.Life.NotBefore))
		advice = "Compare the clocks of this host, the API server and the issuer. " +
			"If the issuer's clock was wrong, issue the credential again."
	case result.Reason == report.ReasonExpired:
		result.Message = fmt.Sprintf("%s expired at %s", c, Timestamp(c.Life.NotAfter))
	case result.Reason == report.ReasonExpiring:
		result.Message = fmt.Sprintf("%s expires at %s", c, Timestamp(c.Life.NotAfter))
	case !c.Claims.WarnAfter.IsZero() && policy.Now.After(c.Claims.WarnAfter):
		result.Status, result.Reason = report.Warning, report.ReasonExpiring
		result.Message = fmt.Sprintf(
			"%s should have been replaced by %s, and works only on an extension that ends at %s",
			c, Timestamp(c.Claims.WarnAfter), Timestamp(c.Life.NotAfter))
	default:
		return result
	}
	result.Fix = report.Advise(advice)
	result.Faults = report.Faults(report.OutOfDate{Certificate: id, Leaf: id, Validity: c.Life.Validity})
	return result
}

// Timestamp formats a credential's date.
func Timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
