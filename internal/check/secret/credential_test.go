package secret

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestTruncatedCertificateBesideItsKey(t *testing.T) {
	pair := pkitest.SelfSigned(t, "web")
	r := &run{plan: &plan.Plan{}, now: time.Now}
	r.judge(t.Context(), stored{
		Secret:   &corev1.Secret{Data: map[string][]byte{corev1.TLSCertKey: pair.PEM()[:200], corev1.TLSPrivateKeyKey: pair.KeyPEM(t)}},
		selected: true, mounts: func() (map[string][]string, error) { return nil, nil },
	})
	if got := r.findings.Results; len(got) != 1 || got[0].Status != report.Failing || got[0].Reason != report.ReasonMalformed {
		t.Errorf("want it to be malformed, got %+v", got)
	}
}
