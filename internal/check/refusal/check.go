// Package refusal reads what components are really refused, in the audit log and
// from their own pods, and so finds needs that they never had a grant for.
package refusal

import (
	"context"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// ReviewClientSource lends use a client that may review others, and reports whether it had one.
type ReviewClientSource func(ctx context.Context, p *plan.Plan, use func(*kube.Client)) bool

// Check is an engine.Reactive.
type Check struct {
	// ledger is nil without an audit log. pods, views and changed are nil in the node scope.
	ledger  *AuditTracker
	lender  ReviewClientSource
	pods    *podScanner
	views   cluster.Source
	changed <-chan struct{}

	// These are from the last Run. Refresh reviews what is pending again, and keeps
	// settled, which no review can change. findings are the outcome of both.
	platform *needs.Platform
	pending  []pending
	settled  report.Findings
	findings report.Findings
	// confirmed are the refusals that a review has denied. They outlast what told of them.
	confirmed []pending
}

// NewInCluster returns the check for the cluster scope. ledger may be nil.
func NewInCluster(client *kube.Client, views cluster.Source, ledger *AuditTracker, continuous bool, now func() time.Time) *Check {
	return &Check{
		ledger: ledger, pods: newPodScanner(client, continuous, now), views: views, changed: views.Subscribe(),
		lender: func(_ context.Context, _ *plan.Plan, use func(*kube.Client)) bool { use(client); return true },
	}
}

// NewOnHost returns the check for the node scope, which reads only the audit log.
func NewOnHost(lender ReviewClientSource, ledger *AuditTracker) *Check {
	return &Check{ledger: ledger, lender: lender}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckRefusal }

// Changed implements engine.Reactive.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	var v *cluster.View
	if c.pending = nil; c.views != nil {
		if v = c.views.View(ctx); v.InventoryErr != nil {
			failed := kube.RequestFailed(report.ExporterKey(), v.InventoryErr)
			c.findings = report.Findings{Results: []report.Result{failed}, Audited: c.settled.Audited}
			return c.findings
		}
	}
	platform := needs.PlatformOf(p, v)
	c.platform, c.settled = platform, report.Findings{}
	var runs []run
	if c.ledger != nil {
		runs, c.settled = c.ledger.standing(platform), c.ledger.health(p.Refusals.ForgetAfter/2)
	}
	having := func(outcome refusal.Outcome) []run {
		return slices.DeleteFunc(slices.Clone(runs), func(r run) bool { return r.outcome != outcome })
	}
	for _, r := range having(refusal.Forbidden) {
		c.pending = append(c.pending, r.pending(platform))
	}
	if c.pods != nil {
		reported, results := c.pods.scanAll(ctx, platform, slices.Concat(c.pending, c.confirmed))
		for _, r := range reported {
			c.pending = append(c.pending, pending{Reported: r})
		}
		c.pending = append(c.pending, c.stillHarmful()...)
		c.settled.Results = append(c.settled.Results, results...)
	}
	c.settled.Results = slices.Concat(c.settled.Results, notAdmitted(platform, having(refusal.NotAdmitted)),
		staleTokens(platform, having(refusal.StaleToken)), c.rejectedLogins(ctx, platform, having(refusal.Unauthenticated)))
	return c.confirm(ctx)
}

// Refresh asks again about what was denied, so that a fix shows at once.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	if c.platform == nil || slices.ContainsFunc(c.findings.Results, report.Result.IsRequestFailure) {
		return c.Run(ctx, p)
	}
	if len(c.pending) == 0 {
		return c.findings
	}
	return c.confirm(ctx)
}
