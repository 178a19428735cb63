package compare

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

// Live is the running cluster, in which a loss can be confirmed and explained.
type Live struct {
	View *cluster.View
	Plan *plan.Plan
	Ask  access.Asker
}

// Diff reports what has changed between two snapshots. Harmless changes are OK. live is set if after is the
// cluster as it is now. Otherwise p supplies the configuration.
func Diff(before, after *snapshot.Snapshot, live *Live, p *plan.Plan, now time.Time) (*report.Report, error) {
	if before.Origin() != after.Origin() {
		return nil, fmt.Errorf("cannot compare %s with %s: check --kubeconfig, --context and --scope",
			before.Origin(), after.Origin())
	}
	if live != nil {
		p = live.Plan
	}
	var earlier []report.Key
	for _, result := range after.Results {
		if result.Status != report.OK {
			earlier = append(earlier, result.Key)
		}
	}
	grants, policy := diffGrants(before, after, live, p)
	problems := joinLosses(newProblems(before, after, live != nil), after.Needs, grants)
	summary := fmt.Sprintf("Compared %d subjects, %d CAs and %d results.",
		len(before.Subjects), len(before.Authorities), len(before.Results))
	if omitted := max(before.Omitted, after.Omitted); omitted > 0 {
		summary += fmt.Sprintf(" Left out: the grants of %d users, groups and accounts "+
			"that are neither the platform's nor a watched workload's.", omitted)
	}
	facts := diagnose.Case{Policy: policy, Components: p.Components, Earlier: earlier, Accept: p.Accept, Now: now}
	facts.Results = append(slices.Concat(problems, grants, diffAuthorities(before, after), lostCoverage(before, after)),
		okResult(keyOf(report.CheckCoverage, "snapshot", "of "+before.Taken.Format(time.RFC3339)), summary))
	return facts.Report(), nil
}

// newProblems returns the problems that are worse than they were, or have another reason.
func newProblems(before, after *snapshot.Snapshot, isLive bool) []report.Result {
	was := report.ByKey(before.Results)
	var problems []report.Result
	for _, result := range after.Results {
		old := was[result.Key]
		wasReported := old.Reason == result.Reason && old.Status != report.Skipped && old.Status != report.Accepted
		isUnchanged := wasReported && !result.Status.WorseThan(old.Status)
		// The exporter's own failure always counts as new, since it hides other changes.
		if !result.Status.IsProblem() || (isUnchanged && result.Key != report.ExporterKey()) {
			continue
		}
		result.Faults = nil // They are diagnosed already, and a stored snapshot has none.
		// A stored command was not checked against the policy as it is now, if at all.
		if !isLive && result.Reason.IsOfRBAC() {
			result.Fix = report.Advise(
				"Run kube-auth-exporter check for the fix, which depends on the cluster as it is now.")
		}
		problems = append(problems, result)
	}
	return problems
}

// lostCoverage reports what was healthy and is no longer checked. It ignores a
// target that has gone, such as a server's address or one version's rule, as long
// as its check still covers the component.
func lostCoverage(before, after *snapshot.Snapshot) []report.Result {
	area := func(r report.Result) report.Key { return keyOf(report.CheckCoverage, r.Component, r.Check) }
	covered := map[report.Key]bool{}
	for _, result := range after.Results {
		covered[area(result)] = covered[area(result)] || result.Status != report.Skipped
	}
	is := report.ByKey(after.Results)
	var lost []report.Result
	for _, old := range before.Results {
		current := is[old.Key]
		if old.Status != report.OK || (covered[area(old)] && current.Status != report.Skipped) {
			continue
		}
		result := report.Result{
			Key: area(old), Status: report.Warning, Reason: report.ReasonNotVisible,
			Message: cmp.Or(current.Message, "It was checked before, and is not found now."),
			Impact:  "A fault there goes unreported.",
			Fix: report.Advise("If it is still there, use the same configuration and rights as for the earlier snapshot, " +
				"and see whether it was renamed."),
			Faults: report.Faults(report.APIUnavailable{}),
		}
		if covered[area(old)] {
			result.Target += ": " + old.Target
		}
		if is[report.ExporterKey()].Status == report.Unknown {
			result.Status = report.Unknown
		}
		lost = append(lost, result)
	}
	return lost
}

func diffAuthorities(before, after *snapshot.Snapshot) []report.Result {
	var results []report.Result
	for _, ca := range onlyIn(before, after) {
		result := report.Result{
			Key: authorityKey(ca), Status: report.Warning, Reason: report.ReasonMissing,
			Message: "This CA was trusted there before, and is not now.",
			Impact:  "Certificates that it signed are refused.",
			Fix: report.Advise("Put it back, unless all that it signed has been issued anew. " +
				"check --scope=node shows that for a node."),
		}
		if !ca.NotAfter.IsZero() && ca.NotAfter.Before(after.Taken) {
			result = okResult(authorityKey(ca), "Dropped after it had expired.")
		}
		results = append(results, result)
	}
	for _, ca := range onlyIn(after, before) {
		results = append(results, okResult(authorityKey(ca), "Newly trusted."))
	}
	return results
}

func authorityKey(ca snapshot.Authority) report.Key {
	name := fmt.Sprintf("%q", ca.Name)
	if id := cmp.Or(ca.KeyID, ca.ID); id != "" {
		name += " (" + id + ")"
	}
	return keyOf(report.CheckTrust, ca.Component, name+" in "+ca.Source)
}

// onlyIn returns the CAs that own has and other lacks. It leaves out the sources
// that other lacks altogether, since their own results say why.
func onlyIn(own, other *snapshot.Snapshot) []snapshot.Authority {
	type place struct{ component, source string }
	trusted := map[place][]string{}
	for _, ca := range other.Authorities {
		at := place{ca.Component, ca.Source}
		trusted[at] = append(trusted[at], cmp.Or(ca.ID, ca.Name))
	}
	return report.Filter(own.Authorities, func(ca snapshot.Authority) bool {
		ids := trusted[place{ca.Component, ca.Source}]
		return ids != nil && !slices.Contains(ids, cmp.Or(ca.ID, ca.Name))
	})
}
