// Package render writes a Report as text, JSON, CSV, Markdown, GitHub annotations, manifests or the status
// page. It escapes all text that comes from a cluster or a host.
// It is in the output layer, and may import only that and the model and base layers.
package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// TextOptions says how Text writes.
type TextOptions struct {
	// Color adds ANSI colours.
	Color bool
	// Verbose lists every result instead of counting what needs no action.
	Verbose bool
	// Program replaces the exporter's name in fixes, when it is not empty.
	Program string
	// Detail prints the messages of healthy results.
	Detail bool
	// Accept prints the configuration's accept entry for each problem, as Verbose does.
	Accept bool
	// Expiries lists the certificates and tokens instead of the healthy results.
	Expiries bool
}

// listLimit is the most lines that a list takes without Verbose.
const listLimit = 4

// Text writes r for a person: what was checked; each cause once, worst first, with
// its impact and fix; what was accepted and healthy; and the verdict as the last line.
func Text(w io.Writer, r *report.Report, options TextOptions) error {
	p := &printer{TextOptions: options}
	if len(r.Members) > 0 {
		p.members(r.Members)
	} else if r.Scope != "" {
		checked := fmt.Sprintf("Checked %s. %s", p.bold(report.Escape(r.Scope)), coverage(r.Coverage))
		p.line("%s", strings.TrimSuffix(checked, ". "))
	}
	if r.History != "" {
		p.line("History: %s.", report.Escape(r.History))
	}
	if r.Scope != "" {
		p.blank()
	}
	if r.Log != nil {
		p.log(r.Log)
	}
	if p.Expiries {
		p.expiries(r)
	}
	p.problems(r.Results)
	p.grouped(report.Accepted, r.Results)
	p.grouped(report.Skipped, matching(r.Results, func(r report.Result) bool {
		return p.Verbose || isNotableSkip(r, p.Expiries)
	}))
	p.authorities(r.Authorities)
	if p.Verbose {
		p.watched(r.Coverage)
	}
	if options.Detail {
		p.grouped(report.OK, r.Results)
	} else if !p.Expiries && len(r.Members) == 0 && (p.Verbose || r.Verdict() == report.OK) {
		p.healthy(r.Results)
	}
	p.line("Verdict: %s (%s)", p.heading(r.Verdict()), summary(r))
	_, err := io.WriteString(w, p.out.String())
	return err
}

// isNotableSkip reports whether a skipped result is shown without Verbose. Most are routine, but those
// about the exporter's own limits, configuration or access are not. Unread Secrets are shown with a list
// of expiries, which would otherwise look complete.
func isNotableSkip(r report.Result, listsExpiries bool) bool {
	return r.Reason == report.ReasonTooLarge || r.Check == report.CheckConfig ||
		r.Component == report.ExporterKey().Component ||
		(listsExpiries && r.Check == report.CheckSecret && r.Reason == report.ReasonNotVisible)
}

// printer collects the text. Callers must pass anything that comes from a Result through report.Escape.
type printer struct {
	TextOptions
	out strings.Builder
}

func (p *printer) program() string { return cmp.Or(p.Program, "kube-auth-exporter") }

func (p *printer) line(format string, args ...any) {
	fmt.Fprintf(&p.out, format+"\n", args...)
}

func (p *printer) blank() {
	if !strings.HasSuffix(p.out.String(), "\n\n") {
		p.out.WriteByte('\n')
	}
}

// multiline writes text after prefix, and indents its later lines. They start with a bar, so that a line
// break in a name cannot produce a line that a shell would run.
func (p *printer) multiline(prefix string, indent int, text string) {
	p.line("%s%s", prefix, strings.Join(report.EscapeLines(text), "\n"+strings.Repeat(" ", indent-2)+"| "))
}

// list writes the first few results, one a line, and counts the rest.
func (p *printer) list(indent int, results []report.Result, describe func(report.Result) string) {
	shown := results
	if !p.Verbose && len(results) > listLimit {
		shown = results[:listLimit-1]
	}
	for _, result := range shown {
		p.line("%*s%s %s", indent, "", p.mark(result.Status), report.Escape(describe(result)))
	}
	if rest := len(results) - len(shown); rest > 0 {
		p.line("%*sand %d more (-v lists all)", indent, "", rest)
	}
}

// grouped writes the results with a status that needs no action, grouped by component and message.
func (p *printer) grouped(status report.Status, results []report.Result) {
	results = withStatus(status, results)
	if len(results) == 0 {
		return
	}
	p.line("%s", p.heading(status))
	for _, group := range byMessage(results) {
		who := p.bold(report.Escape(group[0].Component)) + report.Escape(inContexts(group))
		p.multiline("  "+who+": ", 6, group[0].Message)
		for _, own := range report.GroupBy(group, func(r report.Result) string { return r.Context }) {
			if script := own[0].Fix.Script(); status == report.Skipped && script != "" {
				script = strings.Replace(script, "| kube-auth-exporter ", "| "+p.program()+" ", 1)
				p.line("    %s", report.Escape(script))
			}
		}
		p.list(4, distinct(group), func(r report.Result) string { return r.Check + ": " + r.Target })
	}
	p.blank()
}

func (p *printer) healthy(results []report.Result) {
	results = withStatus(report.OK, results)
	if len(results) == 0 {
		return
	}
	slices.SortStableFunc(results, func(a, b report.Result) int { return cmp.Compare(a.Check, b.Check) })
	p.line("%s", p.heading(report.OK))
	for _, group := range report.GroupBy(results, func(r report.Result) string { return r.Check }) {
		p.line("  %s %s", p.mark(report.OK), report.Count(len(group), report.Escape(noun(group[0].Check))))
		if p.Verbose {
			for _, result := range group {
				p.line("      %s: %s", report.Escape(result.Component), report.Escape(result.Target))
			}
		}
	}
	p.blank()
}

func summary(r *report.Report) string {
	if len(r.Members) > 0 {
		return fleetSummary(r)
	}
	var roots, consequences int
	for _, result := range r.Results {
		if result.IsRootProblem() {
			roots++
		} else if result.Status.IsProblem() {
			consequences++
		}
	}
	var parts []string
	switch {
	case roots > 0 && consequences > 0:
		parts = append(parts, report.Count(roots, "problem")+" with "+report.Count(consequences, "consequence"))
	case roots > 0:
		parts = append(parts, report.Count(roots, "problem"))
	case r.Verdict() == report.Unknown:
		parts = append(parts, "nothing was checked")
	}
	for _, status := range []report.Status{report.Accepted, report.Skipped, report.OK} {
		if n := len(withStatus(status, r.Results)); n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, status))
		}
	}
	return strings.Join(parts, ", ")
}

// noun is what one result of a check is called.
func noun(check string) string {
	switch check {
	case report.CheckPermission, report.CheckCredential, report.CheckCertificate, report.CheckChain:
		return check
	case report.CheckRequired:
		return "required object"
	default:
		return check + " check"
	}
}

// byMessage groups results that have the same component and message.
func byMessage(results []report.Result) [][]report.Result {
	return report.GroupBy(results, func(r report.Result) [2]string { return [2]string{r.Component, r.Message} })
}

func byComponent(results []report.Result) [][]report.Result {
	return report.GroupBy(results, func(r report.Result) string { return r.Component })
}

func withStatus(status report.Status, results []report.Result) []report.Result {
	return matching(results, func(r report.Result) bool { return r.Status == status })
}

func acceptedOrSkipped(r *report.Report) []report.Result {
	return slices.Concat(withStatus(report.Accepted, r.Results), withStatus(report.Skipped, r.Results))
}
