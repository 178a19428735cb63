// Package diagnose turns the results of separate checks into one account of
// what is wrong: each fault is one root problem, and the rest point to it.
// It is pure.
package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Results returns the final verdicts on found, with unique keys, worst first.
// It does not change found.
func Results(found []report.Result, accept []config.Acceptance, now time.Time) []report.Result {
	results := worstOfEachKey(foldBlindness(found))
	applyAcceptances(results, accept, now)
	linkCauses(results)
	slices.SortFunc(results, WorstFirst)
	return results
}

// WorstFirst orders results by status, with causes before consequences.
func WorstFirst(a, b report.Result) int {
	return cmp.Or(byStatus(a, b), trueFirst(a.CausedBy == nil, b.CausedBy == nil), a.Compare(b.Key))
}

// worstOfEachKey returns a copy sorted by key. Two checks may reach one
// target, and the bad news must survive.
func worstOfEachKey(found []report.Result) []report.Result {
	results := slices.Clone(found)
	slices.SortStableFunc(results, func(a, b report.Result) int {
		return cmp.Or(a.Compare(b.Key), byStatus(a, b))
	})
	return slices.CompactFunc(results, func(a, b report.Result) bool { return a.Key == b.Key })
}

func applyAcceptances(results []report.Result, accept []config.Acceptance, now time.Time) {
	for i := range results {
		result := &results[i]
		if !result.Status.IsProblem() {
			continue
		}
		match := slices.IndexFunc(accept, func(a config.Acceptance) bool { return a.Matches(*result, now) })
		if match < 0 {
			continue
		}
		result.Status = report.Accepted
		if why := accept[match].Why; why != "" {
			result.Message += " Accepted: " + why
		}
	}
}

func byStatus(a, b report.Result) int {
	return trueFirst(a.Status.WorseThan(b.Status), b.Status.WorseThan(a.Status))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
