package engine

import (
	"context"
	"math/rand/v2"
	"time"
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
