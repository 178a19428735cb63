package render

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxCell keeps one long name from widening every row.
const maxCell = 160

// expiries writes a table of r's certificates and tokens.
func (p *printer) expiries(r *report.Report) {
	all := r.Expiries()
	if len(all) == 0 {
		return
	}
	table := tabwriter.NewWriter(&p.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  ENDS\tLEFT\tCLUSTER\tCOMPONENT\tWHERE\tISSUER\tRENEWED BY")
	for _, e := range all {
		ends, left := e.NotAfter.Format(time.DateOnly), pki.Span(r.Time, e.NotAfter)
		if e.NotAfter.IsZero() {
			ends, left = "not stated", "-"
		} else if e.NotAfter.Before(r.Time) {
			left = "expired"
		}
		where := e.Source
		if e.Node != "" {
			where = e.Node + ":" + where
		}
		// Colours would count towards a column's width.
		mark, _ := style(e.Status)
		cells := []string{mark + " " + ends, left, cmp.Or(e.Context, e.Cluster), e.Component, where, e.Issuer, renewal(e)}
		for i, cell := range cells {
			cells[i] = cmp.Or(fmt.Sprintf("%.*s", maxCell, report.Escape(cell)), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // Writing to memory cannot fail.
	p.blank()
}

func renewal(e report.Expiry) string {
	switch {
	case e.Automatic:
		return e.Name
	case e.Name != "":
		return "manual: " + e.Name
	default:
		return "not known"
	}
}

// ExpiriesJSON is JSON with the list of r's certificates and tokens.
func ExpiriesJSON(w io.Writer, r *report.Report) error {
	return Indented(w, struct {
		document
		Certificates []report.Expiry `json:"certificates"`
	}{documentOf(r), orEmpty(r.Expiries())})
}

// ExpiriesCSV writes a row for each certificate and token of r. It adds a row of the kind "problem" for
// each root problem, and of the kind "gap" for each notable skipped result, so that an incomplete list
// does not look complete.
func ExpiriesCSV(w io.Writer, r *report.Report) error {
	rows := [][]string{{
		"cluster", "node", "component", "kind", "source", "subject", "issuer", "not_after",
		"status", "renewed_by", "automatic", "note",
	}}
	for _, e := range r.Expiries() {
		var ends string
		if !e.NotAfter.IsZero() {
			ends = e.NotAfter.Format(time.RFC3339)
		}
		rows = append(rows, []string{
			cmp.Or(e.Context, e.Cluster), e.Node, e.Component, e.Kind, e.Source, e.Subject, e.Issuer, ends,
			string(e.Status), e.Name, strconv.FormatBool(e.Automatic), "",
		})
	}
	for _, result := range r.Results {
		kind := "problem"
		if result.Status == report.Skipped && isNotableSkip(result, true) {
			kind = "gap"
		} else if !result.IsRootProblem() {
			continue
		}
		rows = append(rows, []string{
			cmp.Or(result.Context, r.Cluster), "", result.Component, kind, result.Target, "", "", "",
			string(result.Status), "", "", strings.Join(strings.Fields(result.Message), " "),
		})
	}
	for _, row := range rows {
		for i, cell := range row {
			row[i] = formulaStart.ReplaceAllString(report.Escape(cell), "$1'$2")
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// formulaStart matches where a spreadsheet would start a formula. In some locales, spreadsheets split
// cells at a semicolon even inside quotes, and accept full-width signs too.
var formulaStart = regexp.MustCompile(`(^|;)([\pZ"]*[-=+@＝＋－＠])`)
