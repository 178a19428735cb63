package render

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// A comment on GitHub holds 65,536 characters. These bound its parts.
const maxContexts, maxBreaks, maxEscalating, maxFolded = 4_000, 34_000, 14_000, 6_000

// Markdown writes a comment for a pull request: the verdict, what breaks, and who gains what.
// All that comes from a result stands in code, where nothing is a link, a mention or HTML.
func Markdown(w io.Writer, r *report.Report) error {
	var out strings.Builder
	fmt.Fprintf(&out, "## Preflight: %s\n\n%s. Checked %s.\n", strings.ToUpper(string(r.Verdict())), summary(r), span(r.Scope))

	var breaks, members []string
	for _, m := range r.Members {
		members = append(members, fmt.Sprintf("- **%s** %s: %s\n", strings.ToUpper(string(m.Verdict())), span(m.Context), gist(m.Report)))
	}
	for _, problem := range problemsOf(r.Results) {
		breaks = append(breaks, fmt.Sprintf("**%s** %s: %s\n\n%s", strings.ToUpper(string(problem.Status)), span(problem.Component), span(problem.Target), block(problem.forReview())))
	}
	var escalating, gained, other []string
	for _, group := range byMessage(withStatus(report.OK, r.Results)) {
		switch gain, isGain := report.FaultOf[report.Gained](group[0]); {
		case gain.Escalation != "":
			escalating = append(escalating, item(group))
		case isGain:
			gained = append(gained, item(group))
		default:
			other = append(other, item(group))
		}
	}
	for _, group := range byMessage(slices.Concat(withStatus(report.Accepted, r.Results), withStatus(report.Skipped, r.Results))) {
		other = append(other, item(group))
	}

	section := func(format string, entries []string, limit int) {
		if len(entries) > 0 {
			fmt.Fprintf(&out, format, len(entries), within(entries, limit))
		}
	}
	section("\n### Contexts (%d)\n\n%s", members, maxContexts)
	section("\n### What breaks (%d)\n\n%s", breaks, maxBreaks)
	section("\n### Gains that allow escalation (%d)\n\n%s", escalating, maxEscalating)
	section("\n<details><summary>Other gains (%d)</summary>\n\n%s\n</details>\n", gained, maxFolded)
	section("\n<details><summary>Intended losses and notes (%d)</summary>\n\n%s\n</details>\n", other, maxFolded)
	_, err := io.WriteString(w, out.String())
	return err
}

// within joins as many entries as fit, and counts the rest.
func within(entries []string, limit int) string {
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

// item lists results of one component that have the same message.
func item(group []report.Result) string {
	const shown = 12
	var where string
	if contexts := contextsOf(group); contexts != "" {
		where = " in " + span(contexts)
	}
	group = distinct(group)
	var targets []string
	for _, result := range group[:min(len(group), shown)] {
		targets = append(targets, span(result.Target))
	}
	if rest := len(group) - shown; rest > 0 {
		targets = append(targets, fmt.Sprintf("and %d more", rest))
	}
	return fmt.Sprintf("- %s%s: %s\n  - %s\n", span(group[0].Component), where, strings.Join(targets, ", "), span(group[0].Message))
}

var backticks = regexp.MustCompile("`+")

// fence returns more backticks than text has in a row, and at least n.
func fence(text string, n int) string {
	for _, run := range backticks.FindAllString(text, -1) {
		n = max(n, len(run)+1)
	}
	return strings.Repeat("`", n)
}

func span(text string) string {
	text = report.Escape(text)
	if marks := fence(text, 1); len(marks) > 1 || text == "" {
		return marks + " " + text + " " + marks
	}
	return "`" + text + "`"
}

// block takes lines that are escaped already.
func block(text string) string {
	marks := fence(text, 3)
	return marks + "text\n" + text + "\n" + marks + "\n\n"
}
