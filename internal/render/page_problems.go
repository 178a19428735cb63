package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// problemList is the root problems, split by a filter.
type problemList struct {
	Shown     []shownProblem
	HiddenIDs []string
	Total     int
	// HiddenConsequences counts the consequences of the shown problems that the filter hides.
	HiddenConsequences int
}

type shownProblem struct {
	problem
	// Affected has the consequences that match, and Hidden counts the rest.
	Affected []affectedComponent
	Hidden   int
}

// affectedComponent is one component's consequences, the worst first.
type affectedComponent []report.Result

func problemListOf(results []report.Result, filter Filter) problemList {
	all := problemsOf(results)
	list := problemList{Total: len(all)}
	for _, p := range all {
		consequences := matching(p.Consequences, filter.result)
		if len(consequences) == 0 && !filter.result(p.Result) {
			list.HiddenIDs = append(list.HiddenIDs, p.ID())
			continue
		}
		hidden := len(p.Consequences) - len(consequences)
		list.Shown = append(list.Shown, shownProblem{p, affectedComponents(consequences), hidden})
		list.HiddenConsequences += hidden
	}
	return list
}

// affectedComponents groups consequences by component, sorted by worst status and then by number.
func affectedComponents(consequences []report.Result) []affectedComponent {
	var all []affectedComponent
	for _, group := range byComponent(consequences) {
		all = append(all, group)
	}
	order := report.Statuses()
	slices.SortStableFunc(all, func(a, b affectedComponent) int {
		return cmp.Or(slices.Index(order, a[0].Status)-slices.Index(order, b[0].Status), len(b)-len(a))
	})
	return all
}

// AffectedSummary names the first few components.
func (p shownProblem) AffectedSummary() string {
	return report.List(p.Affected, func(c affectedComponent) string {
		return fmt.Sprintf("%s (%d)", c[0].Component, len(c))
	})
}

// Count counts the consequences, and calls them requests if all of them are permissions.
func (c affectedComponent) Count() string {
	if slices.ContainsFunc(c, func(r report.Result) bool { return !isPermission(r) }) {
		return report.Count(len(c), "consequence")
	}
	return report.Count(len(c), "request")
}
