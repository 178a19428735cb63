package engine

import (
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestABlindCheckKeepsItsTargetsUntilItSeesAgain(t *testing.T) {
	s, now := newScript("s"), time.Now()
	state := newState(Options{Checks: []Check{s}, Interval: time.Minute}, now)
	record := func(results ...report.Result) report.Result {
		state.record(update{check: "s", findings: report.Findings{Results: results}})
		return s.in(state.current(now))
	}
	blind := report.Result{Key: report.ExporterKey(), Status: report.Unknown, Reason: report.ReasonDenied, Faults: report.Faults(report.RequestFailed{})}

	record(report.Result{Key: s.key(), Status: report.Failing})
	for range 2 {
		if got := record(blind); got.Status != report.Unknown || got.CausedBy == nil {
			t.Fatalf("while blind: %+v", got)
		}
	}
	record(blind, report.Result{Key: s.key(), Status: report.Failing})
	if got := record(blind); got.Status != "" {
		t.Errorf("after it came and went beside the blindness: %+v", got)
	}
	record(report.Result{Key: s.key(), Status: report.Failing})
	record(blind)
	if got := record(); got.Status != "" {
		t.Errorf("after the target was seen to be gone: %+v", got)
	}
}
