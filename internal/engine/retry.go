package engine

import (
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	firstRetry = 2 * time.Second
	// unreachableRetry is the longest pause while no server is there to be burdened.
	unreachableRetry = 5 * time.Second
)

// retry brings forward the run after one whose requests failed: soon at first, then ever
// less often, until the interval comes sooner.
type retry struct {
	interval, pause time.Duration
	// due is nil when no retry is wanted.
	due <-chan time.Time
}

// after sets due for a run that found results.
func (r *retry) after(results []report.Result) {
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
