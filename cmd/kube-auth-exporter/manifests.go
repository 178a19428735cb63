package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// recorded holds what each path gave, since a pipe can be read only once.
type recorded map[string][]byte

func (r recorded) read(ctx context.Context, set *manifest.Set, path string) error {
	if text, isKnown := r[path]; isKnown {
		return set.Read(nameOfInput(path), bytes.NewReader(text))
	}
	var text bytes.Buffer
	var invalid error // It names the file itself.
	err := readInput(ctx, path, func(file io.Reader) error {
		invalid = set.Read(nameOfInput(path), io.TeeReader(file, &text))
		return nil
	})
	if err != nil {
		return err
	}
	r[path] = text.Bytes()
	return invalid
}

// readManifests takes an input with no objects for a mistake, such as a failed helm command ahead of a pipe.
func (r recorded) readManifests(ctx context.Context, set *manifest.Set, inputs []string) error {
	for _, input := range inputs {
		paths, err := manifestsIn(input)
		if err != nil {
			return err
		}
		before := set.Count
		for _, path := range paths {
			if err := r.read(ctx, set, path); err != nil {
				return err
			}
		}
		if set.Count == before {
			return fmt.Errorf("%s:1: there is no Kubernetes object in it; see whether the command that wrote it failed", nameOfInput(input))
		}
	}
	return nil
}

func nameOfInput(path string) string {
	if isStandardInput(path) {
		return report.StandardInput
	}
	return path
}

// manifestsIn returns input itself, unless it is a directory.
func manifestsIn(input string) ([]string, error) {
	if info, err := os.Stat(input); err != nil || !info.IsDir() {
		return []string{input}, nil //nolint:nilerr // Reading it says what is wrong.
	}
	var paths []string
	err := fs.WalkDir(os.DirFS(input), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", input, err)
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			paths = append(paths, filepath.Join(input, path))
		}
		return nil
	})
	return paths, err
}
