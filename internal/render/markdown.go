package render

import (
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// A comment on GitHub holds 65,536 characters. These limits apply to its sections.
const maxContexts, maxBreaks, maxEscalating, maxCollapsed = 4_000, 34_000, 14_000, 6_000

// Markdown writes a comment for a pull request: the verdict, what breaks, and who gains what.
// All text from a result is formatted as code, so that it cannot become a link, a mention or HTML.
func Markdown(w io.Writer, r *report.Report) error {
	var out strings.Builder
	fmt.Fprintf(&out, "## Preflight: %s\n\n%s. Checked %s.\n", upper(r.Verdict()), summary(r), codeSpan(r.Scope))

	var breaks, members []string
	for _, m := range r.Members {
		members = append(members, fmt.Sprintf("- **%s** %s: %s\n",
			upper(m.Verdict()), codeSpan(m.Context), memberSummary(m.Report)))
	}
	for _, problem := range problemsOf(r.Results) {
		breaks = append(breaks, fmt.Sprintf("**%s** %s: %s\n\n%s",
			upper(problem.Status), codeSpan(problem.Component), codeSpan(problem.Target), codeBlock(problem.reviewText())))
	}
	var escalating, gained, other []string
	for _, group := range byMessage(withStatus(report.OK, r.Results)) {
		switch gain, isGain := report.FaultOf[report.Gained](group[0]); {
		case gain.Escalation != "":
			escalating = append(escalating, listItem(group))
		case isGain:
			gained = append(gained, listItem(group))
		default:
			other = append(other, listItem(group))
		}
	}
	for _, group := range byMessage(acceptedOrSkipped(r)) {
		other = append(other, listItem(group))
	}

	section := func(format string, entries []string, limit int) {
		if len(entries) > 0 {
			fmt.Fprintf(&out, format, len(entries), joinUpTo(entries, limit))
		}
	}
	section("\n### Contexts (%d)\n\n%s", members, maxContexts)
	section("\n### What breaks (%d)\n\n%s", breaks, maxBreaks)
	section("\n### Gains that allow escalation (%d)\n\n%s", escalating, maxEscalating)
	section("\n<details><summary>Other gains (%d)</summary>\n\n%s\n</details>\n", gained, maxCollapsed)
	section("\n<details><summary>Intended losses and notes (%d)</summary>\n\n%s\n</details>\n", other, maxCollapsed)
	_, err := io.WriteString(w, out.String())
	return err
}

// joinUpTo joins as many entries as fit, and counts the rest.
func joinUpTo(entries []string, limit int) string {
	var text strings.Builder
	left := 0
	for _, entry := range entries {
		if text.Len()+len(entry) > limit {
			left++
		} else {
			text.WriteString(entry)
		}
	}
	if left > 0 {
		fmt.Fprintf(&text, "\n%d more did not fit. The text report with -v lists them.\n", left)
	}
	return text.String()
}

// listItem lists results of one component that have the same message.
func listItem(group []report.Result) string {
	const shown = 12
	var where string
	if contexts := contextsOf(group); contexts != "" {
		where = " in " + codeSpan(contexts)
	}
	group = distinct(group)
	var targets []string
	for _, result := range group[:min(len(group), shown)] {
		targets = append(targets, codeSpan(result.Target))
	}
	if rest := len(group) - shown; rest > 0 {
		targets = append(targets, fmt.Sprintf("and %d more", rest))
	}
	return fmt.Sprintf("- %s%s: %s\n  - %s\n",
		codeSpan(group[0].Component), where, strings.Join(targets, ", "), codeSpan(group[0].Message))
}

var backticks = regexp.MustCompile("`+")

// fence returns more backticks than text has in a row, and at least n.
func fence(text string, n int) string {
	for _, run := range backticks.FindAllString(text, -1) {
		n = max(n, len(run)+1)
	}
	return strings.Repeat("`", n)
}

func codeSpan(text string) string {
	text = report.Escape(text)
	if marks := fence(text, 1); len(marks) > 1 || text == "" {
		return marks + " " + text + " " + marks
	}
	return "`" + text + "`"
}

// codeBlock fences text, which must be escaped already.
func codeBlock(text string) string {
	marks := fence(text, 3)
	return marks + "text\n" + text + "\n" + marks + "\n\n"
}
