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

// One run reviews at most maxReviews refusals of each side, and reports at most maxOwnReviews of one identity.
const (
	maxOwnReviews = 10
	maxReviews    = 200
)

// pending is a refusal that the next review will confirm or drop.
type pending struct {
	refusal.Reported
	// entry is zero unless the refusal comes from the audit log.
	entry entryKey
	// harmedAt is when its workload was last seen to be harmed, since the refusal was confirmed.
	harmedAt time.Time
}

func (e entry) pending(p *needs.Platform) pending {
	refused := refusal.Refusal{User: e.user, Request: e.covering}
	return pending{entry: e.entryKey, Reported: refusal.Reported{
		Who: refused.WithGroups(e.groups), Nodes: e.nodes, Request: e.covering,
		Source: "the audit log, " + e.occurrences(), InTenantNamespace: refused.InTenantNamespace(p),
	}}
}

func (p pending) id() refusal.Refusal { return refusal.Refusal{User: p.Who.User, Request: p.Request} }

// stillHarmful returns the confirmed refusals whose workloads have not recovered. A pod
// that replaces another looks healthy until it fails, so a recovery must last before it counts.
func (c *Check) stillHarmful() []pending {
	return slices.DeleteFunc(slices.Clone(c.confirmed), func(p pending) bool {
		return !c.pods.isHarmed(p.Who.User) && c.pods.now().Sub(p.harmedAt) > c.platform.Refusals.ForgetAfter
	})
}

// confirm reviews the pending refusals, and returns all findings.
func (c *Check) confirm(ctx context.Context) report.Findings {
	var results []report.Result
	review := func(client *kube.Client) { results = c.review(ctx, client) }
	if len(c.pending) > 0 && !c.withClient(ctx, c.platform.Plan, review) {
		results = []report.Result{{
			Key: ownKey("refusals"), Status: report.Unknown, Reason: report.ReasonNotVisible,
			Message: "The audit log shows refusals, and no credential of this host can be used to confirm them.",
			Impact:  "A component may lack a permission.",
			Fix:     report.Advise("Fix this host's other problems, or follow the log in the cluster scope."),
		}}
	}
	c.findings = c.settled
	c.findings.Results = slices.Concat(c.settled.Results, results)
	return c.findings
}

// review returns the results of the pending refusals, and drops those that are allowed by now.
func (c *Check) review(ctx context.Context, client *kube.Client) []report.Result {
	var results []report.Result
	var standing, confirmed, waiting []pending
	var over []entryKey
	ask, served := access.NewPass(client).Asker(ctx), kube.NewCatalog(client)
	earlier := map[refusal.Refusal]pending{}
	for _, p := range c.confirmed {
		earlier[p.id()] = p
	}
	wasConfirmed := func(p pending) bool { _, was := earlier[p.id()]; return was }
	ownerOf := func(p pending) owner {
		return owner{name: p.Who.User, side: sideOf(c.platform, p.Who.User, p.InTenantNamespace)}
	}
	isPlatforms := func(p pending) bool { return ownerOf(p).side == platformSide }
	reviewed, reported, seen := map[side]int{}, map[owner]int{}, map[report.Key]bool{}
	// A new refusal must not displace a problem that is already reported.
	for _, p := range report.Prefer(report.Prefer(c.pending, wasConfirmed), isPlatforms) {
		component, isWatched := c.platform.ComponentOf(p.Who.User)
		key, o := component.Key(p.Request), ownerOf(p)
		if !isWatched || seen[key] {
			continue
		}
		seen[key] = true
		if reported[o] == maxOwnReviews || reviewed[o.side] == maxReviews {
			waiting = append(waiting, p)
			continue
		}
		p.harmedAt = earlier[p.id()].harmedAt
		if p.Harm = c.pods != nil && c.pods.isHarmed(p.Who.User); p.Harm {
			p.harmedAt = c.pods.now()
		}
		reviewed[o.side]++
		var found []report.Result
		// Authorization comes before routing, so a client that probes for an absent API also gets 403.
		if p.Request.IsNonResource() || !served.Lacks(ctx, p.Request) {
			found = p.Confirm(c.platform, report.CheckRefusal, ask)
		}
		if len(found) == 0 {
			over = append(over, p.entry)
			continue
		}
		reported[o]++
		results, standing = append(results, found...), append(standing, p)
		if found[0].Status.IsFault() || wasConfirmed(p) {
			confirmed = append(confirmed, p)
		}
	}
	// The waiting refusals are reviewed as soon as a fix makes room.
	c.pending, c.confirmed = slices.Concat(standing, waiting), confirmed
	if c.audit != nil {
		c.audit.remove(over)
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
