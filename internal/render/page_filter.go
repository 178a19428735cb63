package render

import (
	"slices"
	"strings"
	"unicode"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxFilterText is in characters. It bounds the work for each row.
const maxFilterText = 200

// Filter narrows the lists of StatusPage. The zero value hides nothing.
type Filter struct {
	Text   string
	Status report.Status
	words  []string
}

// ParseFilter truncates untrusted text, and ignores a status that does not exist. The page's form shows
// the filter as it was parsed.
func ParseFilter(text, status string) Filter {
	var kept []rune
	for _, r := range text {
		if len(kept) == maxFilterText {
			break
		}
		if !unicode.IsGraphic(r) {
			r = ' '
		}
		kept = append(kept, r)
	}
	f := Filter{Text: strings.TrimSpace(string(kept))}
	f.words = strings.Fields(strings.ToLower(f.Text))
	if slices.Contains(report.Statuses(), report.Status(status)) {
		f.Status = report.Status(status)
	}
	return f
}

// Active reports whether f can hide anything.
func (f Filter) Active() bool { return len(f.words) > 0 || f.Status != "" }

// matches reports whether a row has the status, and each word in some field.
func (f Filter) matches(status report.Status, fields ...string) bool {
	if f.Status != "" && f.Status != status {
		return false
	}
	if len(f.words) == 0 {
		return true
	}
	text := strings.ToLower(strings.Join(fields, " "))
	return !slices.ContainsFunc(f.words, func(word string) bool { return !strings.Contains(text, word) })
}

func (f Filter) result(r report.Result) bool {
	return f.matches(r.Status, r.Component, r.Target, r.Message)
}

func (f Filter) review(r review) bool { return f.result(r.Result) }

func (f Filter) episode(e report.Episode) bool { return f.matches(e.Status, e.Component, e.Target) }

func (f Filter) workload(w report.Watched) bool { return f.matches("", w.Component, w.Workload, w.Why) }

func (f Filter) authority(a report.Authority) bool {
	return f.matches("", append(dependentLines(a, true), authority(a))...)
}

func (f Filter) certificate(c statusCertificate) bool {
	status := c.Lifetime
	if slices.ContainsFunc(c.Chains, func(chain statusChain) bool { return !chain.Valid }) {
		status = report.Failing
	}
	return f.matches(status, c.Component, c.Source, c.Subject, c.Issuer)
}

// matching returns a new list of the items that match. It leaves all unchanged, because reports are shared.
func matching[T any](all []T, matches func(T) bool) []T {
	var kept []T
	for _, item := range all {
		if matches(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
