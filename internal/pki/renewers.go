package pki

import (
	"crypto/x509"
	_ "embed"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

//go:embed renewers.yaml
var renewersYAML []byte

type renewer struct {
	Issuer      string         `yaml:"issuer"`
	Life        model.Duration `yaml:"life"`
	RenewBefore model.Duration `yaml:"renewBefore"`
}

// backdating is the most by which an issuer moves a start into the past.
const backdating = 2 * time.Hour

// judgeCertificate is Judge, except that a known renewer gets half of its own
// margin to act before a warning, and three quarters before a failure.
func (p Policy) judgeCertificate(cert *x509.Certificate) (report.Status, report.Reason) {
	status, reason := p.Judge(LifeOf(cert))
	if reason != report.ReasonExpiring {
		return status, reason
	}
	var renewers []renewer
	if _, err := config.Decode("built-in renewers.yaml", renewersYAML, &renewers); err != nil {
		return status, reason
	}
	for _, r := range renewers {
		if strings.HasPrefix(Name(cert.Issuer), r.Issuer) && (cert.NotAfter.Sub(cert.NotBefore)-time.Duration(r.Life)).Abs() <= backdating {
			p.Expiry = config.Expiry{Warning: atMost(p.Expiry.Warning, r.RenewBefore/2), Failing: atMost(p.Expiry.Failing, r.RenewBefore/4)}
		}
	}
	return p.Judge(LifeOf(cert))
}

func atMost(threshold config.Threshold, limit model.Duration) config.Threshold {
	threshold.Leaf, threshold.CA = min(threshold.Leaf, limit), min(threshold.CA, limit)
	return threshold
}
