package pki

import (
	"crypto/x509"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Leeway is how early the API server takes a token. Within it, a credential
// that starts in the future is only a sign of two clocks.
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

// Policy says how much life must be left at a given moment.
type Policy struct {
	Now    time.Time
	Expiry config.Expiry
	// ValidFor, when set, makes a failure of whatever ends sooner than that.
	ValidFor time.Duration
}

// Given returns the policy for what renewer renews. What renews itself need not last for ValidFor.
func (p Policy) Given(renewer report.Renewer) Policy {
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

// ExpiryState is all that the time contributes to what is said of a life.
type ExpiryState struct {
	status   report.Status
	reason   report.Reason
	lifetime string
	// now is set while it is expiring, when its renewer may have thresholds of its own.
	now time.Time
}

// ExpiryStateOf returns equal values for as long as neither the verdict on life nor its wording changes.
func (p Policy) ExpiryStateOf(life Life) ExpiryState {
	status, reason := p.Judge(life)
	standing := ExpiryState{status: status, reason: reason, lifetime: Lifetime(life, p.Now)}
	if reason == report.ReasonExpiring {
		standing.now = p.Now
	}
	return standing
}

// margin is the time left at which l reaches threshold.
func (l Life) margin(threshold config.Threshold) time.Duration {
	fixed := threshold.Leaf
	if l.CA {
		fixed = threshold.CA
	}
	share := float64(l.NotAfter.Sub(l.NotBefore)) * threshold.Percent / 100
	return time.Duration(min(share, float64(fixed)))
}
