package engine

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// planCooldown is the minimum time between two runs that are caused by changes to the plan.
const planCooldown = 5 * time.Second

// schedule says when one goroutine's runs are due.
type schedule struct {
	interval time.Duration
	// anchor is zero without jitter. With jitter, runs start a whole number of intervals after it, so that
	// neither a slow server nor a reload of every agent synchronizes the agents.
	anchor time.Time
}

func newSchedule(options Options) schedule {
	s := schedule{interval: options.Interval}
	if options.Jitter {
		s.anchor = time.Now().Add(-rand.N(options.Interval)) //nolint:gosec // Spreads load; no secret.
	}
	return s
}

// next returns a channel that receives when the next run is due. It is called at the start of a run.
func (s schedule) next() <-chan time.Time {
	if s.anchor.IsZero() {
		return time.After(s.interval)
	}
	return time.After(s.interval - time.Since(s.anchor)%s.interval)
}

// delayStart waits for a random part of the start jitter. It returns false if ctx ends first.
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

const (
	firstRetry = 2 * time.Second
	// unreachableRetry is the longest pause after a connection error. Retrying puts no load on a server that is down.
	unreachableRetry = 5 * time.Second
)

// backoff schedules an early run after a run whose requests failed. The pause doubles each time, until it
// reaches the interval.
type backoff struct {
	interval, pause time.Duration
	// due is nil when no retry is wanted.
	due <-chan time.Time
}

// after sets due according to the results of the run that has just finished.
func (r *backoff) after(results []report.Result) {
	r.due = nil
	if !slices.ContainsFunc(results, report.Result.IsRequestFailure) {
		r.pause = 0
		return
	}
	r.pause = min(max(2*r.pause, firstRetry), r.interval)
	if slices.ContainsFunc(results, func(result report.Result) bool {
		return result.IsRequestFailure() && result.Reason == report.ReasonUnreachable
	}) {
		r.pause = min(r.pause, unreachableRetry)
	}
	if r.pause < r.interval {
		r.due = time.After(r.pause)
	}
}
