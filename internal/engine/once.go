package engine

import (
	"context"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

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
