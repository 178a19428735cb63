package engine

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// planCooldown is the least time between two runs that changes of plan cause.
const planCooldown = 5 * time.Second

// schedule says when one goroutine's runs are due.
type schedule struct {
	interval time.Duration
	// anchor is zero without jitter. With it, runs fall a whole number of
	// intervals after it, so that neither a slow server nor a reload of the
	// whole fleet brings engines into step.
	anchor time.Time
}

func newSchedule(options Options) schedule {
	s := schedule{interval: options.Interval}
	if options.Jitter {
		s.anchor = time.Now().Add(-rand.N(options.Interval)) //nolint:gosec // Spreads load; no secret.
	}
	return s
}

// next receives when the run after the one that starts now is due.
func (s schedule) next() <-chan time.Time {
	if s.anchor.IsZero() {
		return time.After(s.interval)
	}
	return time.After(s.interval - time.Since(s.anchor)%s.interval)
}

// delayStart reports false if ctx ends first.
func delayStart(ctx context.Context, options Options) bool {
	if options.StartJitter <= 0 {
		return true
	}
	select {
	case <-time.After(rand.N(min(options.Interval, options.StartJitter))): //nolint:gosec // Spreads load; no secret.
		return true
	case <-ctx.Done():
		return false
	}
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
