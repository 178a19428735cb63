package render

import (
	"fmt"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// fieldIndent is the column at which the text of a cause, impact or fix starts.
const fieldIndent = len("  Impact: ")

// problem is a root problem with its consequences.
type problem struct {
	report.Result
	Consequences []report.Result
	// elsewhere is the same problem in a fleet's other contexts.
	elsewhere []problem
}

// problemsOf returns the root problems in the order of results, each once however many contexts have it.
func problemsOf(results []report.Result) []problem {
	type place struct {
		context string
		key     report.Key
	}
	consequences := map[place][]report.Result{}
	for _, result := range results {
		if result.Status.IsProblem() && result.CausedBy != nil {
			cause := place{result.Context, *result.CausedBy}
			consequences[cause] = append(consequences[cause], result)
		}
	}
	var roots, problems []problem
	for _, result := range results {
		if result.IsRootProblem() {
			own := consequences[place{result.Context, result.Key}]
			roots = append(roots, problem{Result: result, Consequences: own})
		}
	}
	identity := func(p problem) string { return p.ID() + string(p.Status) + string(p.Reason) }
	for _, same := range report.GroupBy(roots, identity) {
		same[0].elsewhere = same[1:]
		problems = append(problems, same[0])
	}
	return problems
}

func (p *printer) problems(results []report.Result) {
	for _, problem := range problemsOf(results) {
		p.line("%s %s: %s [%s, %s]", p.heading(problem.Status), p.bold(report.Escape(problem.Component)),
			p.bold(report.Escape(problem.Target)), report.Escape(problem.Check), report.Escape(string(problem.Reason)))
		p.details(problem)
		p.blank()
	}
}

// reviewText returns the details of a problem, with its accept entries, for a pull request.
func (pr problem) reviewText() string {
	p := &printer{TextOptions: TextOptions{Accept: true}}
	p.details(pr)
	return strings.TrimRight(p.out.String(), "\n")
}

// details writes all of a problem except its heading. Contexts with the same explanation are printed together.
func (p *printer) details(first problem) {
	explanation := func(pr problem) string {
		own := &printer{TextOptions: p.TextOptions}
		own.explanation(pr)
		return own.out.String()
	}
	for i, same := range report.GroupBy(append([]problem{first}, first.elsewhere...), explanation) {
		var results []report.Result
		for _, pr := range same {
			results = append(results, pr.Result)
		}
		if i > 0 {
			p.blank()
		}
		p.field("In", contextsOf(results))
		p.explanation(same[0])
		// Commands are not indented, because indentation would break a here-document.
		for _, result := range results {
			if script := result.Fix.Script(); script != "" {
				p.blank()
				p.line("%s", strings.Join(report.EscapeLines(script), "\n"))
			}
		}
	}
}

func (p *printer) explanation(problem problem) {
	p.field("Cause", problem.Message)
	p.field("Impact", problem.Impact)
	if all := problem.Consequences; len(all) > 0 {
		p.field("Effect", "Fixing this problem also resolves "+report.Count(len(all), "consequence")+".")
		// Denials are listed only with Verbose, because the root's message names a few of them already.
		listed := matching(all, func(r report.Result) bool { return p.Verbose || r.Reason != report.ReasonDenied })
		p.list(fieldIndent, listed, func(r report.Result) string { return fmt.Sprintf("%s [%s]", r.Key, r.Reason) })
	}
	if (p.Verbose || p.Accept) && problem.Status.IsFault() {
		for _, entry := range config.AcceptancesOf(problem.Result, problem.Consequences) {
			p.field("Accept", "- "+entry.String())
		}
	}
	// The exporter wrote each line of a fix, and a line may be a rule to copy, so these lines get no bar in front.
	prose := strings.ReplaceAll(problem.Fix.Prose(), "kube-auth-exporter check", p.program()+" check")
	if prose != "" {
		p.line("  Fix:    %s", strings.Join(report.EscapeLines(prose), "\n"+strings.Repeat(" ", fieldIndent)))
	}
}

func (p *printer) field(label, text string) {
	if text != "" {
		p.multiline(fmt.Sprintf("%-*s", fieldIndent, "  "+label+":"), fieldIndent, text)
	}
}
