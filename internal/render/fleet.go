package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// members writes a line for each context of a fleet.
func (p *printer) members(members []report.Member) {
	width := 0
	for _, m := range members {
		width = max(width, len([]rune(report.Escape(m.Context))))
	}
	for _, m := range members {
		verdict := m.Verdict()
		padding := strings.Repeat(" ", len(report.Failing)-len(verdict))
		p.line("%s %-*s  %s%s  %s",
			p.mark(verdict), width, report.Escape(m.Context), p.heading(verdict), padding, memberSummary(m.Report))
	}
	p.blank()
}

// memberSummary is the summary of one cluster, and says so if the exporter could not check all of it.
func memberSummary(r *report.Report) string {
	if own := report.ByKey(r.Results)[report.ExporterKey()]; own.Status == report.Unknown {
		if r.Verdict() == report.Unknown {
			return fmt.Sprintf("not fully checked (%s)", own.Reason)
		}
		return fmt.Sprintf("%s; not fully checked (%s)", summary(r), own.Reason)
	}
	return summary(r)
}

// fleetSummary counts contexts by their verdicts.
func fleetSummary(r *report.Report) string {
	var parts []string
	for _, same := range report.GroupBy(r.Members, report.Member.Verdict) {
		parts = append(parts, fmt.Sprint(len(same), " ", same[0].Verdict()))
	}
	return r.Scope + ": " + strings.Join(parts, ", ")
}

// contextsOf lists the contexts of results in full. It is empty in a report on one cluster.
func contextsOf(results []report.Result) string {
	var contexts []string
	for _, result := range results {
		contexts = append(contexts, result.Context)
	}
	slices.Sort(contexts)
	return strings.Join(slices.Compact(contexts), ", ")
}

// inContexts returns " in " and the contexts of results, or "" in a report on one cluster.
func inContexts(results []report.Result) string {
	if contexts := contextsOf(results); contexts != "" {
		return " in " + contexts
	}
	return ""
}

// distinct keeps one result for each key, whichever contexts have it.
func distinct(results []report.Result) []report.Result {
	return report.Distinct(slices.Clone(results), func(r report.Result) report.Key { return r.Key }, nil)
}
