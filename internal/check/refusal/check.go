// Package refusal hears what components are really refused, from the audit log
// and from their own pods, and so finds needs that they never had a grant for.
// What it hears is only a lead, until a review confirms it.
package refusal

import (
	"context"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Asker lends use a client that may review others, and reports whether it had one.
type Asker func(ctx context.Context, p *plan.Plan, use func(*kube.Client)) bool

// Check is an engine.Reactive.
type Check struct {
	// ledger is nil without an audit log, and pods in the node scope.
	ledger *Ledger
	pods   *witness
	asker  Asker

	// watcher, roster and changed are nil in the node scope.
	watcher *watch.Watcher
	roster  *discover.Roster
	changed <-chan struct{}

	// These are from the last Run. Refresh reviews the leads again, and keeps
	// settled, which no review can change. findings are the outcome of both.
	platform *platform
	leads    []lead
	settled  report.Findings
	findings report.Findings
}

// NewInCluster returns the check for the cluster scope. ledger may be nil.
func NewInCluster(client *kube.Client, watcher *watch.Watcher, roster *discover.Roster, ledger *Ledger, continuous bool, now func() time.Time) *Check {
	return &Check{
		ledger: ledger, pods: newWitness(client, continuous, now), watcher: watcher, roster: roster, changed: watcher.Subscribe(),
		asker: func(_ context.Context, _ *plan.Plan, use func(*kube.Client)) bool { use(client); return true },
	}
}

// NewOnHost returns the check for the node scope, which hears only the audit log.
func NewOnHost(asker Asker, ledger *Ledger) *Check { return &Check{ledger: ledger, asker: asker} }

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckRefusal }

// Changed implements engine.Reactive.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	var accounts []discover.Account
	if c.watcher != nil {
		inventory, err := c.watcher.Inventory(ctx)
		if err != nil {
			c.leads, c.findings = nil, report.Findings{Results: []report.Result{kube.RequestFailed(report.ExporterKey(), err)}, Audited: c.settled.Audited}
			return c.findings
		}
		policy, _ := c.watcher.Policy(ctx) // The permission check reports its error.
		// It is not nil even when empty, since nil stands for the node scope.
		accounts = append([]discover.Account{}, c.roster.Accounts(p, inventory, policy)...)
	}
	platform := newPlatform(p, accounts)
	c.leads, c.settled = nil, report.Findings{}

	var runs []run
	if c.ledger != nil {
		runs, c.settled = c.ledger.standing(platform), c.ledger.health(p.Refusals.ForgetAfter/2)
	}
	having := func(outcome refusal.Outcome) []run {
		return slices.DeleteFunc(slices.Clone(runs), func(r run) bool { return r.outcome != outcome })
	}
	for _, r := range having(refusal.Forbidden) {
		c.leads = append(c.leads, r.lead())
	}
	if c.pods != nil {
		heard, results := c.pods.hear(ctx, platform, c.leads)
		c.leads, c.settled.Results = append(c.leads, heard...), append(c.settled.Results, results...)
	}
	c.settled.Results = slices.Concat(c.settled.Results, notAdmitted(platform, having(refusal.NotAdmitted)),
		staleTokens(platform, having(refusal.StaleToken)), c.rejectedLogins(ctx, platform, having(refusal.Unauthenticated)))
	return c.confirm(ctx, platform)
}

// Refresh asks again about what was denied, so that a fix shows at once.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	if slices.ContainsFunc(c.findings.Results, report.Result.IsRequestFailure) {
		return c.Run(ctx, p)
	}
	if len(c.leads) == 0 {
		return c.findings
	}
	return c.confirm(ctx, c.platform)
}
