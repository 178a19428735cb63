// Package render writes a Report for people and for programs.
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
	// Detail gives healthy results their messages.
	Detail bool
	// Accept gives each problem the line that accepts it, as Verbose does.
	Accept bool
	// Expiries lists the certificates and tokens, in the place of what is healthy.
	Expiries bool
}

// listLimit is how many lines a folded list takes without Verbose.
const listLimit = 4

// Text writes r for a person: what was checked; each cause once, worst first, with
// its impact and fix; what was accepted and healthy; and the verdict as the last line.
func Text(w io.Writer, r *report.Report, options TextOptions) error {
	p := &printer{TextOptions: options}
	if len(r.Members) > 0 {
		p.members(r.Members)
	} else if r.Scope != "" {
		p.line("%s", strings.TrimSuffix(fmt.Sprintf("Checked %s. %s", p.bold(report.Escape(r.Scope)), coverage(r.Coverage)), ". "))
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
	p.setAside(report.Accepted, r.Results)
	p.setAside(report.Skipped, slices.DeleteFunc(slices.Clone(r.Results), func(r report.Result) bool {
		return !p.Verbose && !isWorthShowing(r, p.Expiries)
	}))
	p.authorities(r.Authorities)
	if p.Verbose {
		p.watched(r.Coverage)
	}
	if options.Detail {
		p.setAside(report.OK, r.Results)
	} else if !p.Expiries && len(r.Members) == 0 && (p.Verbose || r.Verdict() == report.OK) {
		p.healthy(r.Results)
	}
	p.line("Verdict: %s (%s)", p.heading(r.Verdict()), summary(r))
	_, err := io.WriteString(w, p.out.String())
	return err
}

// isWorthShowing picks among skipped results. Something is always out of sight, but a limit
// of our own is news. So are unread Secrets, beside a list that would otherwise seem whole.
func isWorthShowing(r report.Result, listsExpiries bool) bool {
	return r.Reason == report.ReasonTooLarge || r.Check == report.CheckConfig || r.Component == report.ExporterKey().Component ||
		(listsExpiries && r.Check == report.CheckSecret && r.Reason == report.ReasonNotVisible)
}

// printer collects the text. Whatever comes from a Result passes through
// Escape on its way to line.
type printer struct {
	TextOptions
	out strings.Builder
}

func (p *printer) line(format string, args ...any) {
	fmt.Fprintf(&p.out, format+"\n", args...)
}

func (p *printer) blank() {
	if !strings.HasSuffix(p.out.String(), "\n\n") {
		p.out.WriteByte('\n')
	}
}

// hanging writes text after prefix, with its later lines at indent. They start with
// a bar, so that a line break in a name cannot make a line that a shell would run.
func (p *printer) hanging(prefix string, indent int, text string) {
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
		p.line("%*sand %d more, which -v lists", indent, "", rest)
	}
}

// setAside writes results that need no action, folded by component and message.
func (p *printer) setAside(status report.Status, results []report.Result) {
	results = withStatus(status, results)
	if len(results) == 0 {
		return
	}
	p.line("%s", p.heading(status))
	for _, group := range byMessage(results) {
		p.hanging("  "+p.bold(report.Escape(group[0].Component))+report.Escape(inContexts(group))+": ", 6, group[0].Message)
		for _, own := range report.GroupBy(group, func(r report.Result) string { return r.Context }) {
			if script := own[0].Fix.Script(); status == report.Skipped && script != "" {
				script = strings.Replace(script, "| kube-auth-exporter ", "| "+cmp.Or(p.Program, "kube-auth-exporter")+" ", 1)
				p.line("    %s", report.Escape(script))
			}
		}
		p.list(4, distinct(group), subject)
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

// subject names a result within its component.
func subject(r report.Result) string {
	return r.Check + ": " + r.Target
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

// byMessage groups the results of one component that say the same.
func byMessage(results []report.Result) [][]report.Result {
	return report.GroupBy(results, func(r report.Result) [2]string { return [2]string{r.Component, r.Message} })
}

func withStatus(status report.Status, results []report.Result) []report.Result {
	var matching []report.Result
	for _, result := range results {
		if result.Status == status {
			matching = append(matching, result)
		}
	}
	return matching
}
