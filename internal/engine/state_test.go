package engine

import (
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestAFailedCheckKeepsItsTargetsUntilItSucceeds(t *testing.T) {
	s, now := newScript("s"), time.Now()
	state := newState(Options{Checks: []Check{s}, Interval: time.Minute}, now)
	record := func(results ...report.Result) report.Result {
		state.record(update{check: "s", findings: report.Findings{Results: results}})
		return s.in(state.current(now))
	}
	failed := report.Result{Key: report.ExporterKey(), Status: report.Unknown, Reason: report.ReasonDenied, Faults: report.Faults(report.RequestFailed{})}

	record(report.Result{Key: s.key(), Status: report.Failing})
	for range 2 {
		if got := record(failed); got.Status != report.Unknown || got.CausedBy == nil {
			t.Fatalf("while requests fail: %+v", got)
		}
	}
	record(failed, report.Result{Key: s.key(), Status: report.Failing})
	if got := record(failed); got.Status != "" {
		t.Errorf("after it came and went during the failure: %+v", got)
	}
	record(report.Result{Key: s.key(), Status: report.Failing})
	record(failed)
	if got := record(); got.Status != "" {
		t.Errorf("after the target was seen to be gone: %+v", got)
	}
}
