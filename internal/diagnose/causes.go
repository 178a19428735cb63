package diagnose

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxImpacts bounds the impacts that a cause takes over from its consequences.
const maxImpacts = 4

// linkCauses points each consequence at its root problem.
func linkCauses(results []report.Result) {
	causes := directCauses(results)
	impacts := map[*report.Result][]string{}
	for i := range results {
		result := &results[i]
		root := causes.rootOf(result)
		if root == result {
			continue
		}
		if root.Status == report.Accepted {
			result.Status = report.Accepted
			continue
		}
		result.CausedBy = &report.Key{Check: root.Check, Component: root.Component, Target: root.Target}
		// Only the root pages, so it must be as loud as what it breaks.
		if result.Status == report.Failing {
			root.Status = report.Failing
		}
		if result.Status.IsFault() && result.Impact != "" {
			impacts[root] = append(impacts[root], result.Impact)
		}
	}
	for root, inherited := range impacts {
		if root.Impact == "" {
			slices.Sort(inherited)
			inherited = slices.Compact(inherited)
			root.Impact = strings.Join(inherited[:min(len(inherited), maxImpacts)], " ")
		}
	}
}

// forest maps a result to its direct cause. It has no cycles.
type forest map[*report.Result]*report.Result

func (f forest) rootOf(result *report.Result) *report.Result {
	for f[result] != nil {
		result = f[result]
	}
	return result
}

func directCauses(results []report.Result) forest {
	byKey := map[report.Key]*report.Result{}
	explainedBy := map[report.Key][]report.Key{}
	for i, result := range results {
		if result.Status == report.OK {
			continue
		}
		byKey[result.Key] = &results[i]
		for _, key := range result.Explains {
			explainedBy[key] = append(explainedBy[key], result.Key)
		}
	}

	causes := forest{}
	for i := range results {
		result := &results[i]
		if !result.Status.IsProblem() {
			continue
		}
		for _, key := range slices.Concat(result.Suspects, explainedBy[result.Key]) {
			if cause := byKey[key]; cause != nil && canCause(*cause, *result) && causes.rootOf(cause) != result {
				causes[result] = cause
				break
			}
		}
	}
	return causes
}

func canCause(cause, effect report.Result) bool {
	switch {
	case cause.Reason == report.ReasonExpiring && effect.Reason != report.ReasonExpiring:
		// What has not ended yet has broken nothing.
		return false
	case effect.Status == report.Unknown:
		return cause.Status.IsProblem() || cause.Status == report.Accepted
	default:
		// A known fault never hides behind a doubt, or behind something that
		// was accepted while it was harmless.
		return cause.Status.IsFault()
	}
}
