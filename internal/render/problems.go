package render

import (
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// fieldIndent is the column at which the text of a cause, impact or fix starts.
const fieldIndent = len("    Impact: ")

// problemPrinter writes root problems, and says nothing twice about a component.
type problemPrinter struct {
	*printer
	consequences map[report.Key][]report.Result
	// saidOf holds the target under which an impact or fix was written.
	saidOf map[statement]string
}

type statement struct{ component, label, text string }

// problems writes a section for each status and component.
func (p *printer) problems(results []report.Result) {
	roots, consequences := splitProblems(results)
	pp := problemPrinter{p, consequences, map[statement]string{}}
	for _, status := range report.Statuses() {
		for _, section := range groupBy(withStatus(status, roots), func(r report.Result) string { return r.Component }) {
			p.line("%s %s", p.heading(status), p.bold(Escape(section[0].Component)))
			for _, sameFix := range groupBy(section, remedy) {
				pp.block(sameFix)
			}
		}
	}
}

// splitProblems returns the consequences by their cause.
func splitProblems(results []report.Result) (roots []report.Result, consequences map[report.Key][]report.Result) {
	consequences = map[report.Key][]report.Result{}
	for _, result := range results {
		if result.IsRootProblem() {
			roots = append(roots, result)
		} else if result.Status.IsProblem() {
			consequences[*result.CausedBy] = append(consequences[*result.CausedBy], result)
		}
	}
	return roots, consequences
}

// block writes problems that have one remedy. A cause or impact comes once, after
// the last of the problems that share it.
func (p problemPrinter) block(problems []report.Result) {
	byImpact := groupBy(problems, func(r report.Result) string { return r.Impact })
	for _, sameImpact := range byImpact {
		for _, sameCause := range groupBy(sameImpact, func(r report.Result) string { return r.Message }) {
			for _, problem := range sameCause {
				p.line("  %s %s [%s]", p.mark(problem.Status), p.bold(Escape(subject(problem))), problem.Reason)
			}
			p.field("Cause", sameCause[0].Message)
			p.consequencesOf(sameCause)
		}
		p.field("Impact", p.once(sameImpact[0], "Impact", sameImpact[0].Impact))
		if len(byImpact) > 1 {
			p.blank()
		}
	}
	if len(byImpact) > 1 && problems[0].Fix != "" {
		p.line("  %s", p.bold(fmt.Sprintf("For the %d problems above", len(problems))))
	}
	p.fix(problems)
	p.blank()
}

func (p problemPrinter) field(label, text string) {
	if text != "" {
		p.hanging(fmt.Sprintf("%-*s", fieldIndent, "    "+label+":"), fieldIndent, text)
	}
}

// once returns text the first time that it is said of a component, and a
// pointer to that place afterwards.
func (p problemPrinter) once(problem report.Result, label, text string) string {
	said := statement{problem.Component, label, text}
	if target, found := p.saidOf[said]; found && text != "" {
		return fmt.Sprintf(`The same as for "%s" above.`, Escape(target))
	}
	p.saidOf[said] = problem.Target
	return text
}

func (p problemPrinter) consequencesOf(causes []report.Result) {
	var all []report.Result
	for _, cause := range causes {
		all = append(all, p.consequences[cause.Key]...)
	}
	if len(all) > 0 {
		p.field("Effect", count(len(all), "consequence")+", with nothing separate to fix:")
		p.list(fieldIndent, all, func(r report.Result) string { return fmt.Sprintf("%s [%s]", r.Key, r.Reason) })
	}
}
