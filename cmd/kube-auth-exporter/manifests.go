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

// inputCache holds the content of each path that has been read, because a pipe can be read only once.
type inputCache map[string][]byte

func (c inputCache) read(ctx context.Context, set *manifest.Set, path string) error {
	if text, isKnown := c[path]; isKnown {
		return set.Read(nameOfInput(path), bytes.NewReader(text))
	}
	var text bytes.Buffer
	var invalid error // This error names the file already, so readInput must not wrap it.
	err := readInput(ctx, path, func(file io.Reader) error {
		invalid = set.Read(nameOfInput(path), io.TeeReader(file, &text))
		return nil
	})
	if err != nil {
		return err
	}
	c[path] = text.Bytes()
	return invalid
}

// readManifests adds the objects of inputs to set. An input with no objects is an error, because it
// usually means that a command such as helm failed earlier in a pipeline.
func (c inputCache) readManifests(ctx context.Context, set *manifest.Set, inputs []string) error {
	for _, input := range inputs {
		paths, err := manifestsIn(input)
		if err != nil {
			return err
		}
		before := set.Count
		for _, path := range paths {
			if err := c.read(ctx, set, path); err != nil {
				return err
			}
		}
		if set.Count == before {
			return fmt.Errorf("%s:1: no Kubernetes object found; check whether the command that wrote this input failed",
				nameOfInput(input))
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

// manifestsIn returns the manifest files under input if it is a directory, and otherwise input itself.
func manifestsIn(input string) ([]string, error) {
	if info, err := os.Stat(input); err != nil || !info.IsDir() {
		return []string{input}, nil //nolint:nilerr // The error is reported when the file is read.
	}
	var paths []string
	err := fs.WalkDir(os.DirFS(input), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", input, err)
		}
		isHidden := path != "." && strings.HasPrefix(entry.Name(), ".")
		isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
		switch {
		case entry.IsDir() && isHidden:
			return fs.SkipDir
		case !entry.IsDir() && !isHidden && isManifest:
			paths = append(paths, filepath.Join(input, path))
		}
		return nil
	})
	return paths, err
}
