package render

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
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

// With more than maxExpanded problems, all start collapsed, so that the list is easy to scan.
const maxExpanded = 1

type page struct {
	status
	From              origin
	Style             template.CSS
	Script            template.JS
	Summary, Watching string
	Filter            Filter
	Problems          problemList
	Expanded          bool
	Permissions       []shownReviews
	Watched           []report.Watched
	AcceptedOrSkipped []report.Result
}

// PagePolicy is the content security policy that lets StatusPage use its own
// style and script, fetch itself again, and submit its filter.
func PagePolicy() string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	return fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; "+
		"base-uri 'none'; form-action 'self'; frame-ancestors 'none'", hash(pageStyle), hash(pageScript))
}

// StatusPage writes a page that needs no other file, and works without its script.
// The filter narrows its lists, but never its header.
func StatusPage(w io.Writer, live Live, filter Filter) error {
	r := live.Report
	parsed, err := template.New("").Funcs(template.FuncMap{
		"authority":      authority,
		"neverCounted":   neverCounted,
		"dependentLines": func(a report.Authority) []string { return dependentLines(a, true) },
		"line":           report.Escape,
		"lines":          func(text string) string { return strings.Join(report.EscapeLines(text), "\n") },
		"mark":           func(status report.Status) string { mark, _ := style(status); return mark },
		"count":          report.Count,
		"statuses":       report.Statuses,
		"maxText":        func() int { return maxFilterText },
		"moment":         report.Second,
		"span":           pki.Span,
		"left": func(end time.Time) string {
			if end.Before(r.Time) {
				return "expired " + pki.Span(end, r.Time) + " ago"
			}
			return pki.Span(r.Time, end) + " left"
		},
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	problems := problemListOf(r.Results, filter)
	p := page{
		status:            statusOf(live),
		From:              live.origin(),
		Style:             template.CSS(pageStyle),
		Script:            template.JS(pageScript),
		Summary:           summary(r),
		Watching:          coverage(r.Coverage),
		Filter:            filter,
		Problems:          problems,
		Expanded:          len(problems.Shown) <= maxExpanded,
		Permissions:       shownReviewsOf(r, filter),
		AcceptedOrSkipped: matching(acceptedOrSkipped(r), filter.result),
	}
	p.Episodes = matching(p.Episodes, filter.episode)
	p.Authorities = matching(p.Authorities, filter.authority)
	p.Certificates = matching(p.Certificates, filter.certificate)
	if r.Coverage != nil {
		p.Watched = matching(r.Coverage.Watched, filter.workload)
	}
	return parsed.Execute(w, p)
}
