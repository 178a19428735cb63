package main

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPagesAreCurrent(t *testing.T) {
	for name, page := range pages {
		want, err := page()
		if err != nil {
			t.Fatal(err)
		}
		got, err := os.ReadFile(docsDir + name)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(string(want), string(got)); diff != "" {
			t.Errorf("%s is out of date, run `make generate` (-code +file):\n%s", name, diff)
		}
	}
}

func TestUndocumentedFieldIsRefused(t *testing.T) {
	dir := t.TempDir()
	source := "package config\ntype T struct {\n// A is known.\nA int `yaml:\"a\"`\nB int `yaml:\"b\"`\n}"
	if err := os.WriteFile(dir+"/schema.go", []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	types, err := parseSchema(dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := types.Table("T"); err == nil || !strings.Contains(err.Error(), "T.B") {
		t.Errorf("got %v, want an error that names T.B", err)
	}
	if err := types.checkNamedIn("`a` and b"); err == nil || !strings.Contains(err.Error(), "field b") {
		t.Errorf("got %v, want an error that names b", err)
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
