package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestChartIsInStepWithTheCode(t *testing.T) {
	generated, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range generated {
		committed, err := os.ReadFile(filepath.Join(chartFiles, f.name))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(string(committed), string(f.content)); diff != "" {
			t.Errorf("%s is out of date; run make generate:\n%s", f.name, diff)
		}
	}
}
