package credential

import (
	"fmt"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestThinMultusKeepsItsTokenUntilItEnds(t *testing.T) {
	h := newMachine(t)
	h.component.Name = "multus-cni"
	h.configure("", withToken)
	overdue := fmt.Sprintf(`,"kubernetes.io":{"warnafter":%d}`, unix(-time.Hour))
	for left, want := range map[time.Duration]report.Status{200 * pkitest.Day: report.OK, 20 * pkitest.Day: report.Warning} {
		h.mint(left-pkitest.Year, left, overdue)
		if got := h.run().Results[0]; got.Status != want {
			t.Errorf("with %s left: %+v", left, got)
		}
	}
}
