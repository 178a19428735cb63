package engine

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// buggy is a script that panics while its status is failing.
type buggy struct{ *script }

func (b buggy) Run(ctx context.Context, p *plan.Plan) report.Findings {
	findings := b.script.Run(ctx, p)
	if findings.Results[0].Status == report.Failing {
		panic("no such index")
	}
	return findings
}

func (b buggy) Plan(ctx context.Context) (*plan.Plan, report.Findings) {
	b.Run(ctx, nil)
	return b.script.Plan(ctx)
}

func requireInternalError(t *testing.T, r *report.Report, check string) {
	t.Helper()
	got := report.ByKey(r.Results)[report.InternalError(check, "", "").Key]
	if got.Status != report.Unknown || got.Component != "exporter" || !got.IsRootProblem() || !strings.Contains(got.Message, "no such index") {
		t.Fatalf("got %+v", r.Results)
	}
}

func TestAPanicInACheckCostsNoOtherResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy, faulty := newScript("healthy"), buggy{newScript("faulty")}
		faulty.status = report.Failing
		e := start(t, healthy, faulty)
		requireInternalError(t, e.Report(), "faulty")
		if got := healthy.in(e.Report()); got.Status != report.OK {
			t.Errorf("the other check: %+v", got)
		}
		healthy.with(func() {
			if !strings.Contains(healthy.log.String(), "engine.buggy.Run") {
				t.Errorf("no stack in the log:\n%s", &healthy.log)
			}
		})
		faulty.with(func() { faulty.status = report.OK })
		pass(time.Minute)
		if got := e.Report(); got.Verdict() != report.OK || faulty.in(got).Status != report.OK {
			t.Errorf("after its next run: %+v", got.Results)
		}
	})
}

func TestAPanicInDiscoveryKeepsTheLastPlan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy, planner := newScript("healthy"), buggy{newScript("planner")}
		planner.nodes = []string{"node-1"}
		e := newEngine(healthy)
		e.options.Planner = planner
		go e.Run(t.Context())
		planner.with(func() { planner.status = report.Failing })
		pass(time.Minute)
		requireInternalError(t, e.Report(), report.CheckDiscovery)
		if len(e.Plan().Nodes) != 1 || healthy.in(e.Report()).Status != report.OK {
			t.Errorf("plan %+v, results %+v", e.Plan(), e.Report().Results)
		}
	})
}

func TestAPanicInASingleRun(t *testing.T) {
	healthy, faulty := newScript("healthy"), buggy{newScript("faulty")}
	faulty.status = report.Failing
	r := newEngine(healthy, faulty).Once(t.Context(), func(int, int) {})
	requireInternalError(t, r, "faulty")
	if got := healthy.in(r); got.Status != report.OK {
		t.Errorf("the other check: %+v", got)
	}
}
