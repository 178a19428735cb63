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
	// HiddenConsequences counts those of the shown problems.
	HiddenConsequences int
}

type shownProblem struct {
	problem
	// Hurt has the consequences that match, and Hidden counts the rest.
	Hurt   []hurtComponent
	Hidden int
}

// hurtComponent is one component's consequences, the worst first.
type hurtComponent []report.Result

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
		list.Shown = append(list.Shown, shownProblem{p, hurtComponents(consequences), hidden})
		list.HiddenConsequences += hidden
	}
	return list
}

// hurtComponents puts the worst first, and of those the one with the most consequences.
func hurtComponents(consequences []report.Result) []hurtComponent {
	var all []hurtComponent
	for _, group := range report.GroupBy(consequences, func(r report.Result) string { return r.Component }) {
		all = append(all, group)
	}
	order := report.Statuses()
	slices.SortStableFunc(all, func(a, b hurtComponent) int {
		return cmp.Or(slices.Index(order, a[0].Status)-slices.Index(order, b[0].Status), len(b)-len(a))
	})
	return all
}

// HurtSummary names the first few components.
func (p shownProblem) HurtSummary() string {
	return report.List(p.Hurt, func(c hurtComponent) string { return fmt.Sprintf("%s (%d)", c[0].Component, len(c)) })
}

// Count speaks of requests only if there is nothing else, such as a certificate.
func (c hurtComponent) Count() string {
	if slices.ContainsFunc(c, func(r report.Result) bool { return r.Check != report.CheckPermission }) {
		return report.Count(len(c), "consequence")
	}
	return report.Count(len(c), "request")
}
