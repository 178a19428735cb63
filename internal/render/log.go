package render

import (
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// log writes a line for each entry, grouped by the component that made the request.
func (p *printer) log(log *report.Log) {
	p.line("%s %s, %d skipped", p.bold("LOG"), report.Count(log.Lines, "line"), log.Skipped)
	byNotes := func(e report.LogEntry) string { return strings.Join(e.Notes, "\n") }
	for _, entries := range report.GroupBy(log.Entries, func(e report.LogEntry) string { return e.Component }) {
		p.line("  %s", p.bold(report.Escape(entries[0].Component)))
		for _, sameNotes := range report.GroupBy(entries, byNotes) {
			for _, entry := range sameNotes {
				p.line("    %s %s (%s; %s)",
					p.mark(entry.Status), report.Escape(entry.Target), report.Count(entry.Count, "time"), refusalState(entry.Status))
			}
			for _, note := range sameNotes[0].Notes {
				p.line("      %s", report.Escape(note))
			}
		}
	}
	p.blank()
}

func refusalState(status report.Status) string {
	switch status {
	case report.OK:
		return "no longer refused"
	case report.Unknown:
		return "not known if still refused"
	default:
		return "still refused"
	}
}
