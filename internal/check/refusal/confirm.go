package refusal

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// In one run, each side has maxReviews refusals reviewed, and maxOwnReviews of an identity's reported.
const (
	maxOwnReviews = 10
	maxReviews    = 200
)

// pending is a refusal that may still stand. run is zero unless the audit log is its source.
type pending struct {
	refusal.Reported
	run subject
	// harmedAt is when its workload was last seen in harm, since it was confirmed.
	harmedAt time.Time
}

func (r run) pending(p *needs.Platform) pending {
	refused := refusal.Refusal{User: r.user, Request: r.widest}
	return pending{run: r.subject, Reported: refusal.Reported{
		Who: refused.WithGroups(r.groups), Nodes: r.nodes, Request: r.widest,
		Source: "the audit log, " + r.tally(), InTenantNamespace: refused.InTenantNamespace(p),
	}}
}

func (p pending) id() refusal.Refusal { return refusal.Refusal{User: p.Who.User, Request: p.Request} }

// stillHarmful returns the confirmed refusals whose workloads have not recovered. A pod
// that replaces another looks well until it fails, so recovery must last.
func (c *Check) stillHarmful() []pending {
	return slices.DeleteFunc(slices.Clone(c.confirmed), func(p pending) bool {
		return !c.pods.isHarmed(p.Who.User) && c.pods.now().Sub(p.harmedAt) > c.platform.Refusals.ForgetAfter
	})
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
	var standing, confirmed, waiting []pending
	var over []subject
	ask, served := access.NewPass(client).Asker(ctx), kube.NewCatalog(client)
	earlier := map[refusal.Refusal]pending{}
	for _, p := range c.confirmed {
		earlier[p.id()] = p
	}
	wasConfirmed := func(p pending) bool { _, was := earlier[p.id()]; return was }
	isPlatforms := func(p pending) bool { return sideOf(c.platform, p.Who.User, p.InTenantNamespace) == platformSide }
	reviewed, reported, seen := map[side]int{}, map[owner]int{}, map[report.Key]bool{}
	// A new refusal must not take the place of a problem that stands.
	for _, p := range report.Prefer(report.Prefer(c.pending, wasConfirmed), isPlatforms) {
		component, isWatched := c.platform.ComponentOf(p.Who.User)
		key, o := component.Key(p.Request), owner{name: p.Who.User, side: sideOf(c.platform, p.Who.User, p.InTenantNamespace)}
		if !isWatched || seen[key] {
			continue
		}
		if seen[key] = true; reported[o] == maxOwnReviews || reviewed[o.side] == maxReviews {
			waiting = append(waiting, p)
			continue
		}
		p.harmedAt = earlier[p.id()].harmedAt
		if p.Harm = c.pods != nil && c.pods.isHarmed(p.Who.User); p.Harm {
			p.harmedAt = c.pods.now()
		}
		reviewed[o.side]++
		var found []report.Result
		// The authorizer refuses before anything looks whether an API is there, so a probe for one gets 403.
		if p.Request.IsNonResource() || !served.Lacks(ctx, p.Request) {
			found = p.Confirm(c.platform, report.CheckRefusal, ask)
		}
		if len(found) == 0 {
			over = append(over, p.run)
			continue
		}
		reported[o]++
		results, standing = append(results, found...), append(standing, p)
		if found[0].Status.IsFault() || wasConfirmed(p) {
			confirmed = append(confirmed, p)
		}
	}
	// Those that wait get their turn as soon as a fix makes room.
	if c.pending, c.confirmed = slices.Concat(standing, waiting), confirmed; c.ledger != nil {
		c.ledger.forget(over)
	}
	if len(waiting) > 0 {
		results = append(results, skipped("further reviews", report.ReasonTooLarge,
			"These refusals were not reviewed, as the limit is %d in a run and %d of one identity: %s.",
			maxReviews, maxOwnReviews, report.List(waiting, func(p pending) string {
				return fmt.Sprintf("%s as %s", p.Request.ForNode("<node>"), p.Who.OnNode("<node>"))
			})))
	}
	return results
}
