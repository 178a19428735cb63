// Package engine runs checks, once or on a schedule, and publishes reports.
// It may import diagnose and the layers from the clients down, and no check.
package engine

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Planner discovers what there is to check.
type Planner interface {
	// Plan always returns a plan. Whatever it could not discover is reported in the findings, and the plan
	// keeps the last known state of it.
	Plan(ctx context.Context) (*plan.Plan, report.Findings)
}

// Check answers one question about everything in a plan. The engine calls a
// check's methods from one goroutine, and never changes what they return.
type Check interface {
	Name() string
	// Run returns a result for every target, even when ctx ends first. An error becomes a result, and must
	// not suppress other results.
	Run(ctx context.Context, p *plan.Plan) report.Findings
}

// Reactive is a check that learns of changes between its runs.
type Reactive interface {
	Check
	// Changed receives when Refresh may return different findings.
	Changed() <-chan struct{}
	// Refresh examines again only what changed since the last call of Run or
	// Refresh, and returns the complete findings.
	Refresh(ctx context.Context, p *plan.Plan) report.Findings
}

// EpisodeStore keeps episodes across restarts, and shares them between replicas.
type EpisodeStore interface {
	// StoredEpisodes returns the stored episodes, or nil before they have been read. It returns a new pointer
	// whenever they change.
	StoredEpisodes() *[]lifecycle.Episode
	StoreEpisodes([]lifecycle.Episode)
}

// PolicyReader is a check that knows the roles and bindings behind its findings.
type PolicyReader interface {
	// Policy returns the policy that the last findings were based on, or nil.
	Policy() *rbac.Policy
}

const (
	// onceTimeout bounds a one-off run, and minRunTimeout a scheduled one when
	// the interval is shorter.
	onceTimeout   = 5 * time.Minute
	minRunTimeout = time.Minute
	// abandonAfter is how long a check gets to notice that its context ended.
	abandonAfter = 2 * time.Second
)

// Options are what an Engine runs, and how often.
type Options struct {
	Planner  Planner
	Checks   []Check
	Interval time.Duration
	Now      func() time.Time
	Logger   *slog.Logger
	// Episodes may be nil.
	Episodes EpisodeStore
	// Cluster is the name that reports carry, and may be empty.
	Cluster string
	// Jitter spreads the runs of engines that start together over the interval.
	Jitter bool
	// StartJitter is the longest wait before the first run, which is the
	// costliest. It is cut to the interval.
	StartJitter time.Duration
}

// Engine gives the planner and each check a goroutine of its own, so that one
// that is stuck delays no other.
type Engine struct {
	options Options
	replan  chan struct{}
	plan    atomic.Pointer[plan.Plan]
	report  atomic.Pointer[report.Report]
	ready   atomic.Bool
}

// New returns an engine that has run nothing yet.
func New(options Options) *Engine {
	return &Engine{options: options, replan: make(chan struct{}, 1)}
}

// Report returns the latest report, or nil before the first.
func (e *Engine) Report() *report.Report { return e.report.Load() }

// Plan returns the latest plan, or nil before the first.
func (e *Engine) Plan() *plan.Plan { return e.plan.Load() }

// Ready reports whether every check has finished its first run or is overdue.
func (e *Engine) Ready() bool { return e.ready.Load() }

// Replan makes the planner run now, and the checks too if the plan changes.
func (e *Engine) Replan() { parallel.Signal(e.replan) }

// Run keeps the report up to date until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	updates := make(chan update)
	send := func(u update) {
		select {
		case updates <- u:
		case <-ctx.Done():
		}
	}

	var workers sync.WaitGroup
	var newPlan []chan struct{}
	for _, check := range e.options.Checks {
		wake := make(chan struct{}, 1)
		newPlan = append(newPlan, wake)
		workers.Go(func() { e.checkLoop(ctx, check, wake, send) })
	}
	workers.Go(func() { e.planLoop(ctx, newPlan, send) })

	e.publishLoop(ctx, updates)

	stopped := make(chan struct{})
	go func() {
		workers.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(abandonAfter):
	}
}

func (e *Engine) withRunTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(e.options.Interval, minRunTimeout))
}

// discover keeps the last plan if the planner panics.
func (e *Engine) discover(ctx context.Context) update {
	start := e.options.Now()
	u := update{check: report.CheckDiscovery, plan: cmp.Or(e.plan.Load(), &plan.Plan{})}
	u.findings = catchPanic(u.check, func() (findings report.Findings) {
		u.plan, findings = e.options.Planner.Plan(ctx)
		return findings
	})
	u.run = e.runSince(u.check, start)
	return u
}

func (e *Engine) run(ctx context.Context, check Check, p *plan.Plan) update {
	start := e.options.Now()
	u := updateOf(check, func() report.Findings { return check.Run(ctx, p) })
	u.run = e.runSince(check.Name(), start)
	return u
}

func updateOf(check Check, run func() report.Findings) update {
	u := update{check: check.Name(), findings: catchPanic(check.Name(), run)}
	if reader, ok := check.(PolicyReader); ok {
		u.policy = reader.Policy()
	}
	return u
}

// catchPanic turns a panic into a result, so that the process and the other checks keep running.
func catchPanic(check string, run func() report.Findings) (findings report.Findings) {
	if caught := parallel.Catch(func() { findings = run() }); caught != nil {
		findings.Results = []report.Result{report.InternalError(check, caught.Message, caught.Stack)}
	}
	return findings
}

func (e *Engine) runSince(check string, start time.Time) *report.Run {
	now := e.options.Now()
	return &report.Run{Check: check, Finished: now, Duration: now.Sub(start)}
}

// Once plans, runs every check side by side, and returns the report. It calls
// progress as each check finishes.
func (e *Engine) Once(ctx context.Context, progress func(done, total int)) *report.Report {
	ctx, cancel := context.WithTimeout(ctx, onceTimeout)
	defer cancel()

	state := newState(e.options, e.options.Now())
	progress(0, len(e.options.Checks))
	planned := e.discover(ctx)
	state.record(planned)
	e.plan.Store(planned.plan)

	updates := make(chan update, len(e.options.Checks))
	for _, check := range e.options.Checks {
		go func() { updates <- e.run(ctx, check, planned.plan) }()
	}
	// A read from a dead mount ignores every deadline.
	abandon := time.After(onceTimeout + abandonAfter)
	for done := range e.options.Checks {
		select {
		case u := <-updates:
			state.record(u)
			progress(done+1, len(e.options.Checks))
		case <-abandon:
			return state.final(e.options.Now())
		}
	}
	return state.final(e.options.Now())
}
