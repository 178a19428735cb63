package engine

import (
	"context"
	"reflect"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func (e *Engine) planLoop(ctx context.Context, newPlan []chan struct{}, send func(update)) {
	if !delayStart(ctx, e.options) {
		return
	}
	schedule := newSchedule(e.options)
	retry := backoff{interval: e.options.Interval}
	for {
		due := schedule.next()
		runCtx, cancel := e.withRunTimeout(ctx)
		u := e.discover(runCtx)
		cancel()
		send(u)
		if !reflect.DeepEqual(e.plan.Load(), u.plan) {
			e.plan.Store(u.plan)
			for _, wake := range newPlan {
				parallel.Signal(wake)
			}
		}
		retry.after(u.findings.Results)
		select {
		case <-ctx.Done():
			return
		case <-retry.due:
		case <-due:
		case <-e.replan:
			retry.pause = 0
		}
	}
}

func (e *Engine) checkLoop(ctx context.Context, check Check, newPlan <-chan struct{}, send func(update)) {
	var changed <-chan struct{}
	reactive, isReactive := check.(Reactive)
	var due <-chan time.Time // Nothing is due before the first plan.
	var current *plan.Plan
	schedule := newSchedule(e.options)
	var cooldown <-chan time.Time
	retry := backoff{interval: e.options.Interval}
	for {
		wake := newPlan
		if cooldown != nil {
			wake = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			runCtx, cancel := e.withRunTimeout(ctx)
			u := updateOf(check, func() report.Findings { return reactive.Refresh(runCtx, current) })
			cancel()
			send(u)
			// A stream of changes must not postpone a retry.
			if retry.due == nil {
				retry.after(u.findings.Results)
			}
			continue
		case <-cooldown:
			cooldown = nil
			continue
		case <-wake:
			if e.plan.Load() == current {
				continue // A scheduled run has used this plan already.
			}
			if current != nil {
				cooldown = time.After(planCooldown)
			}
		case <-retry.due:
		case <-due:
		}
		due = schedule.next()
		previous := current
		current = e.plan.Load()
		runCtx, cancel := e.withRunTimeout(ctx)
		u := e.run(runCtx, check, current)
		cancel()
		u.replanned = previous != current
		send(u)
		retry.after(u.findings.Results)
		if isReactive {
			changed = reactive.Changed()
		}
	}
}

// publishLoop alone owns the state, so a report never shows half an update.
func (e *Engine) publishLoop(ctx context.Context, updates <-chan update) {
	state := newState(e.options, e.options.Now())
	changes := &changeLog{logger: e.options.Logger, recent: map[report.Key]*recentFault{}}
	for {
		select {
		case <-ctx.Done():
			return
		case u := <-updates:
			if ctx.Err() != nil {
				return // Results that were cut short by the shutdown are not published.
			}
			state.record(u)
		case <-time.After(state.untilNextExpiry(e.options.Now())):
		}
		now := e.options.Now()
		current := state.current(now)
		changes.observe(current)
		e.report.Store(current)
		if state.isReady(now) {
			e.ready.Store(true)
		}
	}
}
