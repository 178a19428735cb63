package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const repository = "../.."

// sample matches a marker that names a golden file, and the text block under it, if there is one.
var sample = regexp.MustCompile("(?ms)^<!-- from (\\S+) -->\n(?:```text\n(.*?)^```$)?")

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func manualPages(t *testing.T) (pages []string) {
	t.Helper()
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		matches, err := filepath.Glob(filepath.Join(repository, pattern))
		if err != nil {
			t.Fatal(err)
		}
		pages = append(pages, matches...)
	}
	return pages
}

func TestSampleOutputComesFromGoldenFiles(t *testing.T) {
	if !sample.MatchString(read(t, filepath.Join(repository, "README.md"))) {
		t.Error("README.md has no sample output from a golden file")
	}
	for _, page := range manualPages(t) {
		for _, match := range sample.FindAllStringSubmatch(read(t, page), -1) {
			golden, text := match[1], match[2]
			if text == "" {
				t.Errorf("%s: no text block follows the marker for %s", page, golden)
			} else if !strings.Contains(read(t, filepath.Join(repository, golden)), text) {
				t.Errorf("%s: %s does not contain this sample:\n%s", page, golden, text)
			}
		}
	}
}
