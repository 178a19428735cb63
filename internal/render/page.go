package render

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

//go:embed page.html
var pageTemplate string

type page struct {
	status
	Summary, Watching string
	Problems          []problem
	// Permissions has a list for each component, the worst first.
	Permissions [][]report.Result
	SetAside    []report.Result
}

// StatusPage writes r as a page that needs no script and no other file.
func StatusPage(w io.Writer, r *report.Report) error {
	parsed, err := template.New("").Funcs(template.FuncMap{
		"line":       Escape,
		"lines":      func(text string) string { return strings.Join(EscapeLines(text), "\n") },
		"mark":       func(status report.Status) string { mark, _ := style(status); return mark },
		"authority":  authority,
		"dependence": func(a report.Authority) []string { return dependence(a, true) },
		"count":      report.Count,
		"moment":     func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
		"left": func(end time.Time) string {
			if end.Before(r.Time) {
				return "ended " + pki.Span(end, r.Time) + " ago"
			}
			return pki.Span(r.Time, end) + " left"
		},
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	permissions := slices.DeleteFunc(slices.Clone(r.Results), func(r report.Result) bool { return r.Check != report.CheckPermission })
	return parsed.Execute(w, page{
		status: statusOf(r), Summary: summary(r), Watching: coverage(r.Coverage), Problems: problemsOf(r.Results),
		Permissions: report.GroupBy(permissions, func(r report.Result) string { return r.Component }),
		SetAside:    slices.Concat(withStatus(report.Accepted, r.Results), withStatus(report.Skipped, r.Results)),
	})
}
