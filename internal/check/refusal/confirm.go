package refusal

import (
	"context"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// In one run, maxOwnReviews of an identity's refusals are reviewed, and maxReviews in all.
const (
	maxOwnReviews = 10
	maxReviews    = 200
)

// pending is a refusal that may still stand. run is zero unless the audit log is its source.
type pending struct {
	refusal.Reported
	run subject
}

func (r run) pending() pending {
	who := refusal.Refusal{User: r.user}.WithGroups(r.groups)
	return pending{refusal.Reported{Who: who, Nodes: r.nodes, Request: r.widest, Source: "the audit log, " + r.tally()}, r.subject}
}

func (r run) tally() string {
	return fmt.Sprintf("%s since %s", report.Count(r.count, "time"), report.Second(r.first))
}

// confirm returns all findings, and keeps only the refusals that may still stand.
func (c *Check) confirm(ctx context.Context) report.Findings {
	var results []report.Result
	if len(c.pending) > 0 && !c.lender(ctx, c.platform.Plan, func(client *kube.Client) { results = c.review(ctx, client) }) {
		results = []report.Result{{
			Key: ownKey("refusals"), Status: report.Unknown, Reason: report.ReasonNotVisible,
			Message: "The audit log shows refusals, and no credential of this host can be used to confirm them.",
			Impact:  "A component may lack a permission.",
			Fix:     report.Advise("Mend this host's other problems, or follow the log in the cluster scope."),
		}}
	}
	c.findings = c.settled
	c.findings.Results = slices.Concat(c.settled.Results, results)
	return c.findings
}

func (c *Check) review(ctx context.Context, client *kube.Client) []report.Result {
	var results []report.Result
	var standing []pending
	var over []subject
	ask, served := access.NewPass(client).Asker(ctx), kube.NewCatalog(client)
	reviewed, seen := map[string]int{}, map[report.Key]bool{}
	// Tenants must not use up the limit.
	for _, p := range report.Prefer(c.pending, func(p pending) bool { return c.platform.Vouches(p.Who.User) }) {
		component, isWatched := c.platform.ComponentOf(p.Who.User)
		key := component.Key(p.Request)
		if !isWatched || seen[key] || reviewed[p.Who.User] == maxOwnReviews || len(seen) == maxReviews {
			continue
		}
		seen[key] = true
		reviewed[p.Who.User]++
		p.Harm = c.pods != nil && c.pods.isHarmed(p.Who.User)
		var found []report.Result
		// The authorizer refuses before anything looks whether an API is there, so a probe for one gets 403.
		if p.Request.IsNonResource() || !served.Lacks(ctx, p.Request) {
			found = p.Confirm(c.platform, report.CheckRefusal, ask)
		}
		if results = append(results, found...); len(found) > 0 {
			standing = append(standing, p)
		} else {
			over = append(over, p.run)
		}
	}
	if c.pending = standing; c.ledger != nil {
		c.ledger.forget(over)
	}
	return results
}
