package agents

import (
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestAFailingCertificateThatAnAgentDoesNotDescribeKeepsItsReason(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for left, want := range map[time.Duration]report.Reason{time.Hour: report.ReasonExpiring, -time.Hour: report.ReasonExpired} {
		a := &agent{node: "n", hasMore: true, expiries: []report.Expiry{{Status: report.Failing, NotAfter: now.Add(left)}}}
		if got := judge([]*agent{a}, pki.Policy{Now: now}).Results; len(got) != 1 || got[0].Reason != want {
			t.Errorf("with %s left: got %+v, want %s", left, got, want)
		}
	}
}
