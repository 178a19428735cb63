package main

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestManualIsCurrent(t *testing.T) {
	want, err := manual()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile(manualPath)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), string(got)); diff != "" {
		t.Errorf("docs/metrics.md is out of date, run `go generate ./...` (-code +file):\n%s", diff)
	}
}

func TestReasonsComeFromComments(t *testing.T) {
	got, err := parseReasons([]byte(`package report
// Reasons about time.
const (
	// ReasonLate means that a comment
	// may span lines.
	ReasonLate Reason = "late"
)`))
	if err != nil {
		t.Fatal(err)
	}
	want := []reasonGroup{{"Reasons about time", []reason{{"late", "A comment may span lines."}}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestUndocumentedReasonIsRefused(t *testing.T) {
	_, err := parseReasons([]byte("package report\nconst ReasonBare Reason = \"bare\""))
	if err == nil || !strings.Contains(err.Error(), "ReasonBare means that") {
		t.Errorf("got %v, want an error that names the missing comment", err)
	}
}
