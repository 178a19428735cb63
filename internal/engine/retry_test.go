package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// failingRequests is a script whose unknown results come from failed requests.
type failingRequests struct {
	*script
	reason report.Reason
}

func (b failingRequests) Run(ctx context.Context, p *plan.Plan) report.Findings {
	findings := b.script.Run(ctx, p)
	if result := &findings.Results[0]; result.Status == report.Unknown {
		result.Reason, result.Faults = b.reason, report.Faults(report.RequestFailed{})
	}
	return findings
}

func TestUnknownEndsSoonAfterTheServerIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := failingRequests{newScript("s"), report.ReasonUnreachable}
		s.status = report.Unknown
		e := start(t, newScript("planner"), s)
		pass(10*time.Minute + 10*time.Second)
		s.with(func() { s.status, s.runs = report.OK, 0 })
		pass(unreachableRetry)
		if got := s.in(e.Report()); got.Status != report.OK {
			t.Errorf("got %+v", got)
		}
		pass(50 * time.Second)
		s.with(func() {
			if s.runs != 1 {
				t.Errorf("a healthy check ran %d times", s.runs)
			}
		})
	})
}

func TestServerThatRefusesIsAskedEverLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := failingRequests{newScript("s"), report.ReasonDenied}
		s.status = report.Unknown
		start(t, newScript("planner"), s)
		pass(10 * time.Minute)
		s.with(func() {
			if s.runs != 14 {
				t.Errorf("want the first run, five early ones and eight on the interval, got %d", s.runs)
			}
		})
	})
}
