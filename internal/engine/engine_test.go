package engine

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// script is a planner, a reactive check and a log, all steered by a test.
type script struct {
	name    string
	changed chan struct{}

	mu     sync.Mutex
	status report.Status
	delay  time.Duration
	nodes  []string
	runs   int
	log    strings.Builder
}

func newScript(name string) *script {
	return &script{name: name, status: report.OK, changed: make(chan struct{})}
}

// with runs f once the engine is idle, and lets the engine react.
func (s *script) with(f func()) {
	synctest.Wait()
	s.mu.Lock()
	f()
	s.mu.Unlock()
	synctest.Wait()
}

func (s *script) Name() string             { return s.name }
func (s *script) Changed() <-chan struct{} { return s.changed }

func (s *script) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *script) Plan(context.Context) (*plan.Plan, report.Findings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &plan.Plan{Nodes: s.nodes}, report.Findings{}
}

func (s *script) Run(ctx context.Context, p *plan.Plan) report.Findings {
	s.mu.Lock()
	s.runs++
	delay := s.delay
	s.mu.Unlock()
	time.Sleep(delay) // Deaf to ctx, like a read from a dead mount.
	return s.Refresh(ctx, p)
}

func (s *script) Refresh(context.Context, *plan.Plan) report.Findings {
	s.mu.Lock()
	defer s.mu.Unlock()
	return report.Findings{
		Results:     []report.Result{{Key: s.key(), Status: s.status}},
		Credentials: []report.Credential{{Key: report.Key{Component: s.name}}},
	}
}

func (s *script) key() report.Key { return report.Key{Check: s.name, Component: "c", Target: "t"} }

func (s *script) in(r *report.Report) report.Result {
	for _, result := range r.Results {
		if result.Key == s.key() {
			return result
		}
	}
	return report.Result{}
}

func newEngine(first *script, others ...Check) *Engine {
	return New(Options{
		Planner: first, Checks: append(others, first), Interval: time.Minute,
		Now: time.Now, Logger: slog.New(slog.NewTextHandler(first, nil)),
	})
}

func start(t *testing.T, first *script, others ...Check) *Engine {
	e := newEngine(first, others...)
	go e.Run(t.Context())
	// The bubble's clock stops with the test, so stuck checks must end first.
	t.Cleanup(func() { time.Sleep(24 * time.Hour) })
	synctest.Wait()
	return e
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestStuckCheckExpiresAndDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, other := newScript("stuck"), newScript("other")
		e := start(t, stuck, other)
		stuck.with(func() { stuck.delay = time.Hour })

		pass(3*time.Minute - time.Second)
		if got := stuck.in(e.Report()); got.Status != report.OK {
			t.Fatalf("before three intervals: %+v", got)
		}
		pass(time.Second)
		r := e.Report()
		if got := stuck.in(r); got.Reason != report.ReasonStale || got.CausedBy == nil {
			t.Errorf("after three intervals: %+v", got)
		}
		if len(r.Credentials) != 1 || r.Credentials[0].Component != "other" {
			t.Errorf("want only the other check's observations, got %v", r.Credentials)
		}
		other.with(func() {
			if other.runs != 4 {
				t.Errorf("the other check ran %d times", other.runs)
			}
		})
	})
}

func TestAnOverdueCheckIsTheCauseOfAllItsResults(t *testing.T) {
	// Diagnosis would otherwise prefer a result of discovery as the cause.
	account := report.Result{Key: report.Key{Check: report.CheckDiscovery, Component: "app", Target: "account"}, Status: report.Failing}
	now := time.Now()
	s := newState(Options{Interval: time.Minute, Checks: []Check{newScript(report.CheckPermission)}}, now)
	s.record(update{check: report.CheckPermission, findings: report.Findings{Results: []report.Result{account}}, run: &report.Run{Finished: now}})
	now = now.Add(time.Hour)
	s.record(update{check: report.CheckDiscovery, run: &report.Run{Finished: now}})
	if got := s.current(now).Results; len(got) != 2 || got[0].Target != "last run" || !got[0].IsRootProblem() || got[1].IsRootProblem() {
		t.Errorf("got %+v", got)
	}
}

func TestReadyOnceEveryCheckHasRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := newScript("stuck")
		stuck.delay = time.Hour
		e := start(t, stuck)
		if e.Ready() {
			t.Error("ready before the first run ended")
		}
		pass(3 * time.Minute)
		if !e.Ready() || e.Report().Verdict() != report.Unknown {
			t.Errorf("ready %v with %+v", e.Ready(), e.Report())
		}
	})
}

func TestBriefFaultIsLoggedOnceAndIsRecentForADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript("s")
		e := start(t, s)
		for _, status := range []report.Status{report.Failing, report.Failing, report.OK} {
			s.with(func() { s.status = status })
			s.changed <- struct{}{}
			synctest.Wait()
			if got := s.in(e.Report()).Status; got != status {
				t.Fatalf("want %s without waiting for the interval, got %s", status, got)
			}
		}
		pass(24 * time.Hour)
		if traces := e.Report().RecentFaults; len(traces) != 1 || traces[0].Key != s.key() {
			t.Errorf("after a day: %v", traces)
		}
		pass(time.Minute)
		if traces := e.Report().RecentFaults; len(traces) != 0 {
			t.Errorf("after more than a day: %v", traces)
		}
		s.with(func() {
			if log := s.log.String(); strings.Count(log, "Problem found") != 1 || strings.Count(log, "Problem ended") != 1 {
				t.Errorf("log:\n%s", log)
			}
		})
	})
}

func TestOnlyHealthEndsAnEpisode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript("s")
		e := start(t, s)
		for _, status := range []report.Status{report.Failing, report.Unknown, report.Warning, report.OK, report.Failing} {
			s.with(func() { s.status = status })
			pass(time.Minute)
		}
		if traces := e.Report().RecentFaults; len(traces) != 1 || traces[0].Episodes != 2 {
			t.Errorf("want two episodes, got %+v", traces)
		}
	})
}

func TestOnlyANewPlanRunsChecksEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript("s")
		e := start(t, s)
		e.Replan()
		s.with(func() { s.nodes = []string{"new"} })
		e.Replan()
		s.with(func() {
			if s.runs != 2 {
				t.Errorf("want the first run and one more, got %d", s.runs)
			}
		})
	})
}

func TestOnceGivesUpOnACheckThatNeverReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, other := newScript("stuck"), newScript("other")
		stuck.delay = time.Hour
		r := newEngine(stuck, other).Once(t.Context(), func(int, int) {})
		if r.Verdict() != report.Unknown || other.in(r).Status != report.OK {
			t.Errorf("got %+v", r)
		}
		time.Sleep(time.Hour)
	})
}
