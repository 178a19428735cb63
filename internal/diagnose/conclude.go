package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxImpacts bounds the impacts that a cause takes over from its consequences.
const maxImpacts = 2

// conclude points each consequence at its root, and returns the problems, worst first.
func (d *diagnosis) conclude() []report.Problem {
	// An acceptance of listed targets does not cover their consequences, so undo it for a cause that has any.
	for _, result := range d.results {
		for cause := d.causes[result]; cause != nil && result.Status.IsFault(); cause = d.causes[cause] {
			if was, isAlone := d.acceptedAlone[cause]; isAlone && cause.Status == report.Accepted {
				cause.Status, cause.Message = was.Status, was.Message
			}
		}
	}
	// Sort by status, so that a root takes the impacts of its worst consequences.
	results := slices.SortedStableFunc(slices.Values(d.results), func(a, b *report.Result) int { return byStatus(*a, *b) })
	for _, result := range results {
		if root := d.causes.rootOf(result); root.Status == report.Accepted {
			result.Status = report.Accepted
		} else if root != result {
			result.CausedBy = new(root.Key)
		}
	}
	problems := d.problems(results)
	impacts := map[*report.Result][]string{}
	for _, result := range results {
		for cause := d.causes[result]; cause != nil && result.Status.IsFault(); cause = d.causes[cause] {
			isRoot := d.causes[cause] == nil
			if result.Status == report.Failing && (isRoot || d.isShared[cause]) {
				cause.Status = report.Failing // A cause is as severe as what it breaks.
			}
			all := impacts[cause]
			if isRoot && result.Impact != "" && len(all) < maxImpacts && !slices.Contains(all, result.Impact) {
				impacts[cause] = append(all, result.Impact)
			}
		}
	}
	for root, all := range impacts {
		root.Impact = cmp.Or(root.Impact, strings.Join(all, "\n"))
	}
	return report.Distinct(problems, func(p report.Problem) report.Key { return p.Key }, nil)
}

// problems returns an entry for each root, and one for each further component that the root affects.
// Otherwise that component's alert would resolve when a wider cause is found.
func (d *diagnosis) problems(worstFirst []*report.Result) []report.Problem {
	type problemKey struct {
		cause     *report.Result
		component string
	}
	var problems []report.Problem
	at := map[problemKey]int{}
	count := func(s problemKey, about *report.Result, result *report.Result) {
		i, seen := at[s]
		if !seen {
			i = len(problems)
			at[s] = i
			problems = append(problems, report.Problem{Result: *about, Root: d.causes.rootOf(about).Key})
			problems[i].Component, problems[i].Status = s.component, result.Status
			if about.Component != s.component {
				problems[i].Impact = ""
			}
		}
		problems[i].Members = append(problems[i].Members, result.Key)
		problems[i].Impact = cmp.Or(problems[i].Impact, result.Impact)
	}
	for _, result := range worstFirst {
		root := d.causes.rootOf(result)
		if !result.Status.IsFault() && !result.IsRootProblem() {
			continue
		}
		// top is the result of the same component that is nearest to the root.
		top := result
		for cause := d.causes[result]; cause != nil; cause = d.causes[cause] {
			if cause.Component == result.Component {
				top = cause
			}
		}
		switch cause := d.causes[top]; {
		case cause == nil, cause.Key == StockPolicyKey():
			count(problemKey{top, top.Component}, top, result)
		case d.isShared[cause]:
			count(problemKey{cause, top.Component}, cause, result)
		default:
			count(problemKey{cause, top.Component}, top, result)
		}
		// A root that belongs to no component also counts the results of all components.
		if root.Component == report.NoComponent {
			count(problemKey{root, root.Component}, root, result)
		}
	}
	return problems
}
