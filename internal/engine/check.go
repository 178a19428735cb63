// Package engine runs checks, once or on a schedule, and publishes reports.
package engine

import (
	"context"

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

// PolicyReader is a check that knows the roles and bindings behind its findings.
type PolicyReader interface {
	// Policy returns what the last findings were read against, or nil.
	Policy() *rbac.Policy
}
