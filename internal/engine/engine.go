// Package engine runs checks, once or on a schedule, and publishes reports.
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

// Planner finds out what is here.
type Planner interface {
	// Plan always returns a plan. What it could not find out is among the
	// findings, and the plan keeps what was last known of it.
	Plan(ctx context.Context) (*plan.Plan, report.Findings)
}

// Check answers one question about everything in a plan. The engine calls a
// check's methods from one goroutine, and never changes what they return.
type Check interface {
	Name() string
	// Run returns a result for every target, even when ctx ends first: an
	// error is a result, and costs no other result.
	Run(ctx context.Context, p *plan.Plan) report.Findings
}

// Reactive is a check that learns of changes between its runs.
type Reactive interface {
	Check
	// Changed receives when Refresh may have something new to say.
	Changed() <-chan struct{}
	// Refresh examines again only what changed since the last call of Run or
	// Refresh, and returns the complete findings.
	Refresh(ctx context.Context, p *plan.Plan) report.Findings
}

// EpisodeStore keeps episodes across restarts, and shares them between replicas.
type EpisodeStore interface {
	// StoredEpisodes returns the stored ones, or nil before they have been read. The pointer changes when they do.
	StoredEpisodes() *[]lifecycle.Episode
	StoreEpisodes([]lifecycle.Episode)
}

// PolicyReader is a check that knows the roles and bindings behind its findings.
type PolicyReader interface {
	// Policy returns what the last findings were read against, or nil.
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

// Ready reports whether every check has had its first turn, however it went.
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
	u.findings = guarded(u.check, func() (findings report.Findings) {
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
	u := update{check: check.Name(), findings: guarded(check.Name(), run)}
	if reader, ok := check.(PolicyReader); ok {
		u.policy = reader.Policy()
	}
	return u
}

// guarded turns a panic into a result, so that the process and the other checks live on.
func guarded(check string, run func() report.Findings) (findings report.Findings) {
	if caught := parallel.Catch(func() { findings = run() }); caught != nil {
		findings.Results = []report.Result{report.InternalError(check, caught.Message, caught.Stack)}
	}
	return findings
}

func (e *Engine) runSince(check string, start time.Time) *report.Run {
	now := e.options.Now()
	return &report.Run{Check: check, Finished: now, Duration: now.Sub(start)}
}
