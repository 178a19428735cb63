package render

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// document is the JSON output. Version changes only when a field is removed or
// changes its meaning.
type document struct {
	Version     int                `json:"version"`
	Cluster     string             `json:"cluster,omitempty"`
	Node        string             `json:"node,omitempty"`
	History     string             `json:"history,omitempty"`
	Contexts    []member           `json:"contexts,omitempty"`
	Results     []report.Result    `json:"results"`
	Coverage    *report.Coverage   `json:"coverage,omitempty"`
	Authorities []report.Authority `json:"authorities,omitempty"`
	Log         *report.Log        `json:"log,omitempty"`
}

// member is what a fleet's document says of one context, apart from its results.
type member struct {
	Context     string             `json:"context"`
	Cluster     string             `json:"cluster,omitempty"`
	Verdict     report.Status      `json:"verdict"`
	History     string             `json:"history,omitempty"`
	Coverage    *report.Coverage   `json:"coverage,omitempty"`
	Authorities []report.Authority `json:"authorities,omitempty"`
}

// JSON writes every result of r as one JSON document.
func JSON(w io.Writer, r *report.Report) error {
	return Indented(w, documentOf(r))
}

func documentOf(r *report.Report) document {
	d := document{
		Version: 1, Cluster: r.Cluster, History: r.History, Results: orEmpty(r.Results),
		Coverage: r.Coverage, Authorities: r.Authorities, Log: r.Log,
	}
	if node, isNode := r.Node(); isNode {
		d.Node = node
	}
	for _, m := range r.Members {
		d.Contexts = append(d.Contexts, member{m.Context, m.Cluster, m.Verdict(), m.History, m.Coverage, m.Authorities})
	}
	return d
}

// orEmpty makes a nil list encode as [] instead of null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// Indented writes a JSON document that is safe to show on a terminal.
func Indented[T any](w io.Writer, doc T) error {
	encoder := json.NewEncoder(escapingWriter{w})
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false) // Fixes hold shell commands.
	return encoder.Encode(doc)
}

// escapingWriter escapes the C1 control and bidi characters that encoding/json lets through, because JSON
// is read on terminals too. The decoded document is unchanged.
type escapingWriter struct{ to io.Writer }

// Write must be given whole characters, as a json.Encoder does.
func (w escapingWriter) Write(encoded []byte) (int, error) {
	safe := bufio.NewWriter(w.to)
	for _, r := range string(encoded) {
		if r == '\n' || unicode.IsGraphic(r) {
			_, _ = safe.WriteRune(r) // Flush returns the first error.
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(safe, `\u%04x`, unit)
		}
	}
	return len(encoded), safe.Flush()
}
