package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Diff reports what has changed. Changes that do no harm are OK. live is nil
// unless after is the cluster as it is now.
func Diff(before, after *Snapshot, live *Live, accept []config.Acceptance, now time.Time) (*report.Report, error) {
	if before.origin() != after.origin() {
		return nil, fmt.Errorf("cannot compare %s with %s: check --kubeconfig, --context and --scope", before.origin(), after.origin())
	}
	problems := newProblems(before, after)
	grants := diffGrants(before, after, live, problems)
	compared := report.Result{
		Key: report.Key{Check: report.CheckCoverage, Component: "snapshot", Target: "of " + before.Taken.Format(time.RFC3339)}, Status: report.OK,
		Message: fmt.Sprintf("Compared %d subjects, %d CAs and %d results.", len(before.Subjects), len(before.Authorities), len(before.Results)),
	}
	if omitted := max(before.Omitted, after.Omitted); omitted > 0 {
		compared.Message += fmt.Sprintf(" Left out: the grants of %d users, groups and accounts that are neither the platform's nor a watched workload's.", omitted)
	}
	results := slices.Concat(problems, grants, diffAuthorities(before, after), lostCoverage(before, after), []report.Result{compared})
	facts := diagnose.Case{Findings: report.Findings{Results: results}, Earlier: after.Results, Accept: accept, Now: now}
	if live != nil {
		facts.Policy = live.Policy
	}
	return facts.Report(), nil
}

// newProblems returns the problems that are worse than they were, or have another reason.
func newProblems(before, after *Snapshot) []report.Result {
	was := report.ByKey(before.Results)
	var problems []report.Result
	for _, result := range after.Results {
		old := was[result.Key]
		// The exporter's own failure always counts as new, since it hides other changes.
		if !result.Status.IsProblem() || (old.Reason == result.Reason && old.Status != report.Skipped && old.Status != report.Accepted &&
			!result.Status.WorseThan(old.Status) && result.Key != report.ExporterKey()) {
			continue
		}
		result.Faults = nil // They are diagnosed already, and a stored snapshot has none.
		problems = append(problems, result)
	}
	return problems
}

// lostCoverage reports what was healthy and is no longer checked. It ignores a
// target that has gone, such as a server's address or one version's rule, as long
// as its check still covers the component.
func lostCoverage(before, after *Snapshot) []report.Result {
	area := func(r report.Result) report.Key {
		return report.Key{Check: report.CheckCoverage, Component: r.Component, Target: r.Check}
	}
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
			Fix:     report.Advise("If it is still there, use the same configuration and rights as for the earlier snapshot, and see whether it was renamed."),
			Faults:  report.Faults(report.OutOfSight{}),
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

func diffAuthorities(before, after *Snapshot) []report.Result {
	var results []report.Result
	for _, ca := range onlyIn(before, after) {
		result := report.Result{
			Key: ca.key(), Status: report.Warning, Reason: report.ReasonMissing,
			Message: "This CA was trusted there before, and is not now.",
			Impact:  "Certificates that it signed are refused.",
			Fix:     report.Advise("Put it back, unless all that it signed has been issued anew. check --scope=node shows that for a node."),
		}
		if !ca.NotAfter.IsZero() && ca.NotAfter.Before(after.Taken) {
			result = report.Result{Key: ca.key(), Status: report.OK, Message: "Dropped after it had expired."}
		}
		results = append(results, result)
	}
	for _, ca := range onlyIn(after, before) {
		results = append(results, report.Result{Key: ca.key(), Status: report.OK, Message: "Newly trusted."})
	}
	return results
}

func (ca Authority) key() report.Key {
	name := fmt.Sprintf("%q", ca.Name)
	if id := cmp.Or(ca.KeyID, ca.ID); id != "" {
		name += " (" + id + ")"
	}
	return report.Key{Check: report.CheckTrust, Component: ca.Component, Target: name + " in " + ca.Source}
}

// onlyIn returns the CAs that own has and other lacks. It leaves out the sources
// that other lacks altogether, since their own results say why.
func onlyIn(own, other *Snapshot) []Authority {
	type entry struct{ component, source, ca string }
	sources, trusted := map[entry]bool{}, map[entry]bool{}
	for _, ca := range other.Authorities {
		sources[entry{component: ca.Component, source: ca.Source}] = true
		trusted[entry{ca.Component, ca.Source, cmp.Or(ca.ID, ca.Name)}] = true
	}
	return slices.DeleteFunc(slices.Clone(own.Authorities), func(ca Authority) bool {
		return !sources[entry{component: ca.Component, source: ca.Source}] || trusted[entry{ca.Component, ca.Source, cmp.Or(ca.ID, ca.Name)}]
	})
}
