package render

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// splitFix separates the sentence that introduces a fix, if there is one, from
// what is to be pasted. A YAML key also ends in a colon, but holds no space.
func splitFix(fix string) (intro, body string) {
	first, rest, _ := strings.Cut(fix, "\n")
	if rest != "" && strings.HasSuffix(first, ":") && strings.Contains(first, " ") {
		return first, rest
	}
	return "", fix
}

// remedy is equal for problems whose fixes read as one: they are the same, or
// one sentence introduces each one's commands.
func remedy(r report.Result) string {
	return cmp.Or(splitFix(r.Fix))
}

// mergedFix is the fix for problems with one remedy, so that a single paste mends them all.
func mergedFix(problems []report.Result) string {
	intro, _ := splitFix(problems[0].Fix)
	if intro == "" {
		return problems[0].Fix
	}
	parts := []string{intro}
	for _, sameFix := range groupBy(problems, func(r report.Result) string { return r.Fix }) {
		_, body := splitFix(sameFix[0].Fix)
		parts = append(parts, strings.TrimRight(body, "\n"))
	}
	return strings.Join(parts, "\n")
}

// fix writes a fix of several lines at the margin, because indentation would
// break a here-document or YAML once pasted.
func (p problemPrinter) fix(problems []report.Result) {
	fix := p.once(problems[0], "Fix", mergedFix(problems))
	// A fix may quote a name, whose line break must not reach the margin.
	nameSpansLines := slices.ContainsFunc(problems, func(r report.Result) bool { return strings.Contains(r.String(), "\n") })
	if len(EscapeLines(fix)) == 1 || nameSpansLines {
		p.field("Fix", fix)
		return
	}
	intro, body := splitFix(fix)
	if intro == "" {
		p.line("    Fix:")
	}
	p.field("Fix", intro)
	p.blank()
	p.hanging("", 0, body)
}
