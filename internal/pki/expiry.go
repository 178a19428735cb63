package pki

import (
	"crypto/x509"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Leeway is how long before its start the API server accepts a token.
// A credential that starts within it shows only that two clocks differ slightly.
const Leeway = time.Minute

// Life is when a certificate or a token is valid.
type Life struct {
	// Where the start is not known, only the fixed thresholds apply.
	report.Validity
	CA bool
}

// LifeOf returns the life of cert.
func LifeOf(cert *x509.Certificate) Life {
	return Life{Validity: report.Validity{NotBefore: cert.NotBefore, NotAfter: cert.NotAfter}, CA: IsCA(cert)}
}

// Policy says how long a certificate or token must remain valid, as of Now.
type Policy struct {
	Now    time.Time
	Expiry config.Expiry
	// ValidFor, if set, fails anything that expires sooner than that.
	ValidFor time.Duration
}

// ForRenewer returns the policy for a credential that renewer renews. ValidFor does not apply to automatic renewal.
func (p Policy) ForRenewer(renewer report.Renewer) Policy {
	if renewer.Automatic {
		p.ValidFor = 0
	}
	return p
}

// Judge returns the verdict on life. The reason is empty when it is OK.
func (p Policy) Judge(life Life) (report.Status, report.Reason) {
	left := life.NotAfter.Sub(p.Now)
	switch {
	case left < 0:
		return report.Failing, report.ReasonExpired
	case p.Now.Before(life.NotBefore):
		return report.Failing, report.ReasonNotYetValid
	case left < p.ValidFor, left < life.margin(p.Expiry.Failing):
		return report.Failing, report.ReasonExpiring
	case left < life.margin(p.Expiry.Warning):
		return report.Warning, report.ReasonExpiring
	default:
		return report.OK, ""
	}
}

// ExpiryState is the part of a verdict that depends on the current time.
type ExpiryState struct {
	status   report.Status
	reason   report.Reason
	lifetime string
	// now is set only while the life is expiring, since a renewer's own thresholds may then change the verdict.
	now time.Time
}

// ExpiryStateOf returns equal values for as long as neither the verdict on life nor its wording changes.
func (p Policy) ExpiryStateOf(life Life) ExpiryState {
	status, reason := p.Judge(life)
	state := ExpiryState{status: status, reason: reason, lifetime: Lifetime(life, p.Now)}
	if reason == report.ReasonExpiring {
		state.now = p.Now
	}
	return state
}

// margin returns how long before its expiry l reaches threshold.
func (l Life) margin(threshold config.Threshold) time.Duration {
	fixed := threshold.Leaf
	if l.CA {
		fixed = threshold.CA
	}
	fraction := float64(l.NotAfter.Sub(l.NotBefore)) * threshold.Percent / 100
	return time.Duration(min(fraction, float64(fixed)))
}
