package render

import (
	"cmp"
	"io"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Selection narrows StatusText to some problems. An empty field matches all.
type Selection struct {
	ID, Component string
}

func (s Selection) matches(r report.Result) bool {
	return (s.ID == "" || s.ID == r.ID()) && (s.Component == "" || s.Component == r.Component)
}

// of returns the selected root problems with their consequences. Selecting a consequence selects its root,
// which has the fix.
func (s Selection) of(results []report.Result) []report.Result {
	var selected []report.Result
	for _, p := range problemsOf(results) {
		if s.matches(p.Result) || slices.ContainsFunc(p.Consequences, s.matches) {
			selected = append(append(selected, p.Result), p.Consequences...)
		}
	}
	return selected
}

// StatusText writes the selected problems, or what Text does if there are none,
// under a line that says where and when they were found.
func StatusText(w io.Writer, live Live, only Selection) error {
	p, isFound := printSelection(live, only)
	if _, err := io.WriteString(w, p.out.String()); err != nil || isFound {
		return err
	}
	return Text(w, live.Report, TextOptions{})
}

// ProblemText is StatusText for a client that may see only the problem with this id.
func ProblemText(w io.Writer, live Live, id string) error {
	live.ReloadError = nil // It may quote the configuration.
	// An empty ID would select everything.
	p, _ := printSelection(live, Selection{ID: cmp.Or(id, `""`)})
	_, err := io.WriteString(w, p.out.String())
	return err
}

// printSelection prints the header and the selected problems, and reports whether there are any.
func printSelection(live Live, only Selection) (p *printer, isFound bool) {
	p, from := &printer{}, live.origin()
	p.line("%s (%s scope), checked %s ago, at %s.",
		report.Escape(from.Place), from.Scope, from.Ago(), report.Second(from.Checked))
	for _, warning := range from.Warnings {
		p.multiline("", 2, warning)
	}
	p.blank()
	if only == (Selection{}) {
		return p, false
	}
	results := only.of(live.Report.Results)
	switch {
	case len(results) > 0:
		p.problems(results)
	case only.ID != "":
		p.line("There is no problem with the id %s here now.\n", report.Escape(only.ID))
	default:
		p.line("The component %s has no problem here now.\n", report.Escape(only.Component))
	}
	return p, len(results) > 0
}
