//go:build e2e

package promises

import (
	"bytes"
	"encoding/json"
	"maps"
	"strconv"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// A field that was renamed, retyped or removed does not survive being read and written again.
func TestTheJSONReportKeepsItsFields(t *testing.T) {
	stored := read(t, release+"report.json")
	var decoded struct {
		Results []report.Result
		Log     *report.Log
	}
	if err := json.Unmarshal(stored, &decoded); err != nil {
		t.Fatal(err)
	}
	var r report.Report
	r.Results, r.Log = decoded.Results, decoded.Log
	var written bytes.Buffer
	if err := render.JSON(&written, &r); err != nil {
		t.Fatal(err)
	}
	got := leaves(t, "", written.Bytes())
	for path, want := range leaves(t, "", stored) {
		if got[path] != want {
			t.Errorf("%s is %q, want %q", path, got[path], want)
		}
	}
}

// leaves returns each plain value in a JSON document by its path.
func leaves(t *testing.T, path string, document json.RawMessage) map[string]string {
	t.Helper()
	children := map[string]json.RawMessage{}
	var list []json.RawMessage
	var err error
	switch document[0] {
	case '{':
		err = json.Unmarshal(document, &children)
	case '[':
		err = json.Unmarshal(document, &list)
	default:
		return map[string]string{path: string(document)}
	}
	if err != nil {
		t.Fatal(err)
	}
	for i, entry := range list {
		children[strconv.Itoa(i)] = entry
	}
	found := map[string]string{}
	for name, child := range children {
		maps.Copy(found, leaves(t, path+"/"+name, child))
	}
	return found
}
