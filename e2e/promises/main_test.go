//go:build e2e

// Package promises holds today's exporter to what a release offered. The files
// in testdata stand for what users have stored, so they never change. Snapshots
// and state files have such a file in their own packages. No cluster is needed.
package promises

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

const release = "testdata/0.1.0/"

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// promised returns the words of each line in one of the release's lists.
func promised(t *testing.T, list string) (lines [][]string) {
	t.Helper()
	for line := range strings.Lines(string(read(t, release+list))) {
		lines = append(lines, strings.Fields(line))
	}
	if len(lines) == 0 {
		t.Fatalf("%s is empty", list)
	}
	return lines
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(output)
}
