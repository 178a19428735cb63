package pki

import (
	"crypto/x509"
	_ "embed"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/common/model"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

//go:embed renewers.yaml
var renewersYAML []byte

// operator is an entry of renewers.yaml.
type operator struct {
	Name        string         `yaml:"name"`
	Issuer      string         `yaml:"issuer"`
	Life        model.Duration `yaml:"life"`
	RenewBefore model.Duration `yaml:"renewBefore"`
}

var operators = sync.OnceValue(func() (all []operator) {
	_, err := config.Decode("built-in renewers.yaml", renewersYAML, &all)
	utilruntime.Must(err)
	return all
})

// backdating is the most by which an issuer moves a start into the past.
const backdating = 2 * time.Hour

// operatorOf returns the zero operator if none is known to renew cert.
func operatorOf(cert *x509.Certificate) operator {
	issuer, life := Name(cert.Issuer), cert.NotAfter.Sub(cert.NotBefore)
	for _, o := range operators() {
		if strings.HasPrefix(issuer, o.Issuer) && (o.Life == 0 || (life-time.Duration(o.Life)).Abs() <= backdating) {
			return o
		}
	}
	return operator{}
}

// renewerOf returns what renews cert, which is in s or in its chain.
func (s Subject) renewerOf(cert *x509.Certificate) report.Renewer {
	if o := operatorOf(cert); o.Name != "" && !s.IsCopy {
		return report.Renewer{Name: o.Name, Automatic: true}
	}
	// Renewing a leaf does nothing for its CA, nor renewing a CA for the root above it.
	if s.RenewsAll || cert.Equal(s.Certificates[0]) || (!IsCA(cert) && !IsCA(s.Certificates[0])) {
		return s.Renewer
	}
	return report.Renewer{}
}

// judgeCertificate is like Judge, but allows for an operator that renews close to expiry. The warning
// then waits until half of its renewBefore is left, and the failure until a quarter is.
func (p Policy) judgeCertificate(s Subject, cert *x509.Certificate) (report.Status, report.Reason) {
	if margin := operatorOf(cert).RenewBefore; margin > 0 {
		p.Expiry.Warning = atMost(p.Expiry.Warning, margin/2)
		p.Expiry.Failing = atMost(p.Expiry.Failing, margin/4)
	}
	return p.ForRenewer(s.renewerOf(cert)).Judge(LifeOf(cert))
}

func atMost(threshold config.Threshold, limit model.Duration) config.Threshold {
	threshold.Leaf, threshold.CA = min(threshold.Leaf, limit), min(threshold.CA, limit)
	return threshold
}
