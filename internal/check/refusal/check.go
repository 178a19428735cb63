// Package refusal reports the requests that components are really refused, according to the audit log and
// their own pods' logs and events. This finds missing permissions that no profile or history knows of.
// It may import the layers from facts down, and no other check.
package refusal

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// ReviewClientSource calls use with a client that may review other users, and reports whether it had one.
type ReviewClientSource func(ctx context.Context, p *plan.Plan, use func(*kube.Client)) bool

// Check is an engine.Reactive.
type Check struct {
	// audit is nil without an audit log. pods, views and changed are nil in the node scope.
	audit      *AuditTracker
	withClient ReviewClientSource
	pods       *podScanner
	views      cluster.Source
	changed    <-chan struct{}

	// These are from the last Run. Refresh reviews the pending refusals again, and keeps
	// the settled findings, which no review can change. findings holds the results of both.
	platform *needs.Platform
	pending  []pending
	settled  report.Findings
	findings report.Findings
	// confirmed are the refusals that a review has denied. They outlast the log line or event that showed them.
	confirmed []pending
}

// NewInCluster returns the check for the cluster scope. audit may be nil.
func NewInCluster(
	client *kube.Client, views cluster.Source, audit *AuditTracker, continuous bool, now func() time.Time,
) *Check {
	return &Check{
		audit: audit, views: views, changed: views.Subscribe(),
		pods:       &podScanner{client: client, continuous: continuous, now: now},
		withClient: func(_ context.Context, _ *plan.Plan, use func(*kube.Client)) bool { use(client); return true },
	}
}

// NewOnHost returns the check for the node scope, which reads only the audit log.
func NewOnHost(withClient ReviewClientSource, audit *AuditTracker) *Check {
	return &Check{audit: audit, withClient: withClient}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckRefusal }

// Changed implements engine.Reactive.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	c.pending = nil
	var v *cluster.View
	if c.views != nil {
		if v = c.views.View(ctx); v.InventoryErr != nil {
			failed := kube.RequestFailed(report.ExporterKey(), v.InventoryErr)
			c.findings = report.Findings{Results: []report.Result{failed}, Audited: c.settled.Audited}
			return c.findings
		}
	}
	platform := needs.PlatformOf(p, v)
	c.platform, c.settled = platform, report.Findings{}
	audited := map[refusal.Outcome][]entry{}
	if c.audit != nil {
		for _, e := range c.audit.recurring(platform) {
			audited[e.outcome] = append(audited[e.outcome], e)
		}
		c.settled = c.audit.health(p.Refusals.ForgetAfter / 2)
	}
	for _, e := range audited[refusal.Forbidden] {
		c.pending = append(c.pending, e.pending(platform))
	}
	if c.pods != nil {
		reported, results := c.pods.scanAll(ctx, platform, slices.Concat(c.pending, c.confirmed))
		for _, r := range reported {
			c.pending = append(c.pending, pending{Reported: r})
		}
		c.pending = append(c.pending, c.stillHarmful()...)
		c.settled.Results = append(c.settled.Results, results...)
	}
	c.settled.Results = slices.Concat(c.settled.Results,
		notAdmitted(platform, audited[refusal.NotAdmitted]),
		staleTokens(platform, audited[refusal.StaleToken]),
		c.rejectedLogins(ctx, platform, audited[refusal.Unauthenticated]))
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

func ownKey(target string) report.Key { return keyOf(report.ExporterKey().Component, target) }

func keyOf(component, target string) report.Key {
	return report.Key{Check: report.CheckRefusal, Component: component, Target: target}
}

func skipped(target string, reason report.Reason, format string, args ...any) report.Result {
	message := fmt.Sprintf(format, args...)
	return report.Result{Key: ownKey(target), Status: report.Skipped, Reason: reason, Message: message}
}
