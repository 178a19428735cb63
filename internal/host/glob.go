package host

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	// maxMatches is the most paths that a pattern, or any leading part of it,
	// may match.
	maxMatches = 100_000
	// maxEntries is the most directory entries that one Glob looks at.
	maxEntries = 1_000_000
)

// IsPattern reports whether path holds any of the special characters of Glob.
func IsPattern(path string) bool {
	return strings.ContainsAny(path, `*?[\`)
}

// Glob returns the sorted paths that match pattern, which has the syntax of
// filepath.Match. Symlinks are followed to directories, but stay unresolved in
// the paths, and dangling ones match. As in a shell, only a leading dot matches
// a leading dot, which keeps out the dated directories of a mounted Secret.
//
// A directory that cannot be listed is an error, returned along with the
// matches from the others. Past a limit there are no matches.
func (f *FS) Glob(pattern string) ([]string, error) {
	return withTimeout(f, "match", pattern, func() ([]string, error) { return f.glob(pattern) })
}

func (f *FS) glob(pattern string) ([]string, error) {
	segments := strings.Split(filepath.Clean(pattern), "/")
	for _, segment := range segments {
		if _, err := filepath.Match(segment, ""); err != nil {
			return nil, &fs.PathError{Op: "match", Path: pattern, Err: err}
		}
	}
	paths := []string{"."}
	if filepath.IsAbs(pattern) {
		paths, segments = []string{"/"}, segments[1:]
	}
	search := search{fs: f}
	var firstErr error
	for _, segment := range segments {
		search.matches = nil
		for _, dir := range paths {
			err := search.extend(dir, segment)
			if errors.Is(err, ErrTooLarge) {
				return nil, &fs.PathError{Op: "match", Path: pattern, Err: err}
			}
			if !isAbsent(err) {
				firstErr = cmp.Or(firstErr, f.pathError("list", dir, err))
			}
		}
		paths = search.matches
		slices.Sort(paths)
	}
	return paths, firstErr
}

type search struct {
	fs      *FS
	matches []string
	entries int
}

// extend adds the paths in dir that match segment.
func (s *search) extend(dir, segment string) error {
	if !IsPattern(segment) {
		path := filepath.Join(dir, segment)
		if _, err := s.fs.lstat(path); err != nil {
			return err
		}
		s.matches = append(s.matches, path)
		return nil
	}
	s.fs.waitForDirectory(dir)
	file, err := s.fs.open(dir, syscall.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer file.Close()
	for {
		names, err := file.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			hidden := strings.HasPrefix(name, ".") && !strings.HasPrefix(segment, ".")
			if matched, _ := filepath.Match(segment, name); matched && !hidden {
				s.matches = append(s.matches, filepath.Join(dir, name))
			}
		}
		if s.entries += len(names); s.entries > maxEntries || len(s.matches) > maxMatches {
			return fmt.Errorf("%w: the limit is %d matches among %d directory entries", ErrTooLarge, maxMatches, maxEntries)
		}
	}
}
