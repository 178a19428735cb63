package render

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var (
	//go:embed page.html
	pageTemplate string
	//go:embed page.css
	pageStyle string
	//go:embed page.js
	pageScript string
)

// maxUnfolded is the most problems that start open. More would bury the index.
const maxUnfolded = 1

type page struct {
	status
	From              origin
	Style             template.CSS
	Script            template.JS
	Summary, Watching string
	Problems          []problem
	Unfolded          bool
	Permissions       []reviews
	SetAside          []report.Result
}

// PagePolicy is the content security policy that lets StatusPage use its own
// style and script, and fetch itself again.
func PagePolicy() string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	return fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
		hash(pageStyle), hash(pageScript))
}

// StatusPage writes a page that needs no other file, and works without its script.
func StatusPage(w io.Writer, live Live) error {
	r := live.Report
	parsed, err := template.New("").Funcs(template.FuncMap{
		"authority":    authority,
		"neverCounted": neverCounted,
		"dependence":   func(a report.Authority) []string { return dependence(a, true) },
		"line":         report.Escape,
		"lines":        func(text string) string { return strings.Join(report.EscapeLines(text), "\n") },
		"mark":         func(status report.Status) string { mark, _ := style(status); return mark },
		"count":        report.Count,
		"moment":       report.Second,
		"span":         pki.Span,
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
	problems := problemsOf(r.Results)
	return parsed.Execute(w, page{
		status: statusOf(live), From: live.origin(), Style: template.CSS(pageStyle), Script: template.JS(pageScript),
		Summary: summary(r), Watching: coverage(r.Coverage),
		Problems: problems, Unfolded: len(problems) <= maxUnfolded, Permissions: reviewsOf(r),
		SetAside: slices.Concat(withStatus(report.Accepted, r.Results), withStatus(report.Skipped, r.Results)),
	})
}
