package render

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certverdict"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

//go:embed page.html
var pageTemplate string

type page struct {
	status
	Summary  string
	Problems []card
	// Permissions has a list for each component, the worst first.
	Permissions [][]report.Result
	SetAside    []report.Result
}

// card shows the root problems of a component that have one remedy.
type card struct {
	Causes, Consequences []report.Result
	Impacts              []string
	// Advice is prose, and Commands are to be pasted.
	Advice, Commands string
}

// StatusPage writes r as a page that needs no script and no other file.
func StatusPage(w io.Writer, r *report.Report) error {
	parsed, err := template.New("").Funcs(template.FuncMap{
		"line":   Escape,
		"lines":  func(text string) string { return strings.Join(EscapeLines(text), "\n") },
		"mark":   func(status report.Status) string { mark, _ := style(status); return mark },
		"count":  count,
		"moment": func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
		"left": func(end time.Time) string {
			if end.Before(r.Time) {
				return "ended " + certverdict.Span(end, r.Time) + " ago"
			}
			return certverdict.Span(r.Time, end) + " left"
		},
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	permissions := slices.DeleteFunc(slices.Clone(r.Results), func(r report.Result) bool { return r.Check != report.CheckPermission })
	return parsed.Execute(w, page{
		status: statusOf(r), Summary: summary(r), Problems: cardsOf(r.Results),
		Permissions: groupBy(permissions, func(r report.Result) string { return r.Component }),
		SetAside:    slices.Concat(withStatus(report.Accepted, r.Results), withStatus(report.Skipped, r.Results)),
	})
}

func cardsOf(results []report.Result) []card {
	roots, consequences := splitProblems(results)
	var cards []card
	for _, causes := range groupBy(roots, func(r report.Result) [3]string { return [3]string{string(r.Status), r.Component, remedy(r)} }) {
		c := card{Causes: causes}
		for _, cause := range causes {
			c.Consequences = append(c.Consequences, consequences[cause.Key]...)
		}
		for _, same := range groupBy(causes, func(r report.Result) string { return r.Impact }) {
			c.Impacts = append(c.Impacts, same[0].Impact)
		}
		if c.Advice, c.Commands = splitFix(mergedFix(causes)); c.Advice == "" {
			c.Advice, c.Commands = c.Commands, ""
		}
		cards = append(cards, c)
	}
	return cards
}
