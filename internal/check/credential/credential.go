package credential

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover/cni"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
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
	// details is a sentence that identifies it in a message, and holds no secret.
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

// rejected is the fault for a 401 to c.
func (c credential) rejected() report.Rejected {
	fault := report.Rejected{Validity: c.life.Validity}
	if c.isCertificate() {
		fault.Certificate = pki.Fingerprint(c.certificate.Leaf)
	}
	return fault
}

// outOfDate is the fault for a verdict of judgeDates. A token is identified by where it is kept.
func (c credential) outOfDate() report.OutOfDate {
	id := report.Fingerprint(sha256.Sum256([]byte(c.source)))
	if c.isCertificate() {
		id = pki.Fingerprint(c.certificate.Leaf)
	}
	return report.OutOfDate{Certificate: id, Leaf: id, Validity: c.life.Validity}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

const restoreFile = "Restore the file, or have whatever writes it write it again. Then restart the component."

// setup is all that the disk says about how a component connects.
type setup struct {
	*host.Kubeconfig
	ca host.Part
	// credentials are one or two, in the order in which the API server tries them.
	credentials []credential
}

// read returns the component's setup, or the result that says why there is
// nothing to log in with.
func (k kubeconfig) read() (*setup, *report.Result) {
	s, obstacle := k.readOnce()
	// A pair may be replaced between the reading of its two files.
	for retry := 0; retry < 2 && obstacle != nil && obstacle.Reason == report.ReasonKeyMismatch; retry++ {
		s, obstacle = k.readOnce()
	}
	return s, obstacle
}

func (k kubeconfig) readOnce() (*setup, *report.Result) {
	config, err := k.fs.Kubeconfig(k.path)
	if err != nil {
		return nil, unusable(k.path, err)
	}
	ca, certificate, bearer := config.CA(), config.ClientCertificate(), config.Token()
	// A client refuses to start with any part broken, even one that it could do without.
	for _, part := range []host.Part{ca, certificate, bearer} {
		if part.Err != nil {
			return nil, unusable(part.Source, part.Err)
		}
	}

	s := &setup{Kubeconfig: config, ca: ca}
	if certificate.IsSet() {
		pair, err := config.KeyPair(certificate)
		if err != nil {
			return nil, unusable(certificate.Source, err)
		}
		s.credentials = append(s.credentials, fromCertificate(certificate.Source, pair))
	}
	if bytes.ContainsFunc(bearer.Data, unicode.IsControl) {
		return nil, &report.Result{
			Status: report.Failing, Reason: report.ReasonMalformed,
			Message: fmt.Sprintf("the token in %s holds a line break or another control character", bearer.Source),
			Fix:     report.Advise("Write the token alone, on one line."),
		}
	}
	if bearer.IsSet() {
		token := fromToken(bearer.Source, string(bearer.Data))
		if cni.KeepsItsToken(k.owner().Name) {
			token.claims.WarnAfter = time.Time{}
		}
		s.credentials = append(s.credentials, token)
	}
	if len(s.credentials) == 0 {
		return nil, withoutCredential(config)
	}
	return s, nil
}

// unusable is the result when source, a kubeconfig or a part of one, gave err.
func unusable(source string, err error) *report.Result {
	result := &report.Result{
		Status: report.Failing, Reason: host.ReasonFor(err), Message: err.Error(),
		Fix:    report.Advise(restoreFile),
		Faults: report.Faults(report.Unusable{Source: source}),
	}
	switch {
	case result.Reason == report.ReasonNotVisible:
		return skipped(err.Error())
	case !host.IsAtFault(err):
		result.Status = report.Unknown
		result.Fix = report.Advise("Check that this is the right file, and that the exporter may read it.")
	case result.Reason == report.ReasonKeyMismatch:
		result.Faults = report.Faults(report.Unchecked{Source: source})
		result.Fix = report.Advise("Restore the certificate and its key as a pair, or issue both anew. Then restart the component.")
	}
	return result
}

func withoutCredential(config *host.Kubeconfig) *report.Result {
	switch {
	case config.Plugin != "":
		return &report.Result{
			Status: report.Skipped, Reason: report.ReasonExecPlugin,
			Message: fmt.Sprintf("%s gets its credential from an %s plugin, which is never run", config.Path, config.Plugin),
		}
	case config.Password:
		return skipped(config.Path + " logs in with a password, which is never sent")
	case !isTLS(config):
		return skipped(config.Path + " has no credential, and its server does not use TLS")
	}
	return &report.Result{
		Status: report.Failing, Reason: report.ReasonAnonymous,
		Message: config.Path + " has neither a client certificate nor a token, so its client is anonymous",
		Fix:     report.Advise("Give the user of its current context a credential. Then restart the component."),
	}
}

// unsafeToSend returns why no credential may go to the server, or "".
func (s *setup) unsafeToSend() string {
	switch {
	case !isTLS(s.Kubeconfig):
		return s.Server + " does not use TLS"
	case s.Insecure:
		return s.Path + " sets insecure-skip-tls-verify"
	case s.Proxied:
		return s.Path + " sets proxy-url"
	}
	return ""
}

func isTLS(config *host.Kubeconfig) bool {
	return strings.HasPrefix(config.Server, "https://")
}

func skipped(message string) *report.Result {
	return &report.Result{Status: report.Skipped, Reason: report.ReasonNotVisible, Message: message}
}
