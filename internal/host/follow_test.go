package host

import (
	"bufio"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// followed is a log whose follower reads only while the test expects a line.
type followed struct {
	*testing.T
	dir   string
	lines *bufio.Scanner
	// onPause is called once, when the follower finds nothing to read.
	onPause func()
}

func (f *followed) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *followed) path(name string) string { return filepath.Join(f.dir, name) }

func (f *followed) append(name, text string) {
	f.Helper()
	file, err := os.OpenFile(f.path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	f.must(err)
	_, err = file.WriteString(text)
	f.must(errors.Join(err, file.Close()))
}

func (f *followed) rotate(to string) { f.must(os.Rename(f.path("audit.log"), f.path(to))) }

func (f *followed) truncate() { f.must(os.Truncate(f.path("audit.log"), 0)) }

func (f *followed) expect(lines ...string) {
	f.Helper()
	for _, want := range lines {
		if f.lines.Scan(); f.lines.Text() != want {
			f.Fatalf("got %q, want %q", f.lines.Text(), want)
		}
	}
}

func TestFollowReadsEachLineOnce(t *testing.T) {
	const older, first, second = "audit-2026-01-01T00-00-00.000.log", "audit-2026-01-01T00-00-01.000.log", "audit-2026-01-01T00-00-02.000.log"
	for name, story := range map[string]func(*followed){
		"renamed while its writer goes on": func(f *followed) {
			f.rotate("audit.log.1")
			f.append("audit.log", "new\n")
			f.onPause = func() { f.append("audit.log.1", "late\n") }
			f.expect("late", "new")
		},
		"a pause with no file": func(f *followed) {
			f.must(os.Remove(f.path("audit.log")))
			f.onPause = func() { f.append("audit.log", "new\n") }
			f.expect("new")
		},
		"two rotations between reads": func(f *followed) {
			f.append("audit.log", "a\n")
			f.rotate(first)
			f.append("audit.log", "b\n")
			f.rotate(second)
			f.append("audit.log", "c\n")
			f.append("audit-of-another-server.log", "foreign\n")
			f.expect("a", "b", "c")
		},
		"two rotations, and the first backup is deleted": func(f *followed) {
			f.append("audit.log", "a\n")
			f.must(os.Chtimes(f.path("audit.log"), time.Time{}, time.Now().Add(-time.Minute)))
			f.must(os.Remove(f.path("audit.log")))
			f.append(second, "b\n")
			f.append("audit.log", "c\n")
			f.expect("a", "b", "c")
		},
		"a line that is finished later": func(f *followed) {
			f.append("audit.log", "a\nhal")
			f.expect("a")
			f.onPause = func() { f.append("audit.log", "f\n") }
			f.expect("half")
		},
		"a line that is never finished": func(f *followed) {
			f.append("audit.log", "hal")
			f.rotate(first)
			f.append("audit.log", "new\n")
			f.expect("hal", "new")
		},
		"truncated": func(f *followed) {
			f.truncate()
			f.append("audit.log", "new\n")
			f.expect("new")
		},
		"truncated, and longer than before": func(f *followed) {
			f.truncate()
			f.append("audit.log", strings.Repeat("new", 100)+"\n")
			f.expect(strings.Repeat("new", 100))
		},
		"copied and truncated": func(f *followed) {
			f.append("audit.log", "a\nun")
			f.expect("a")
			f.append("audit.log", "read\n")
			content, err := os.ReadFile(f.path("audit.log"))
			f.must(err)
			f.append("audit.log.0", strings.Repeat("another copy\n", 10))
			f.append("audit.log.1", string(content))
			f.truncate()
			f.append("audit.log", "new\n")
			f.expect("unread", "new")
		},
		"truncated under a writer that keeps its offset": func(f *followed) {
			f.truncate()
			f.must(os.Truncate(f.path("audit.log"), 1<<20))
			f.append("audit.log", "new\n")
			f.expect("new")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			f := &followed{T: t, dir: t.TempDir()}
			f.append(older, "rotated before the start\n")
			f.must(os.Chtimes(f.path(older), time.Time{}, time.Now().Add(-time.Hour)))
			f.append("audit.log", "before the start\n")
			f.lines = bufio.NewScanner(Follow(ctx, f.path("audit.log"), func(err error) {
				f.must(err)
				if act := f.onPause; act != nil {
					f.onPause = nil
					act()
				}
			}))
			f.append("audit.log", "first\n")
			f.expect("first")
			story(f)
			f.append("audit.log", "last\n")
			f.expect("last")
		})
	}
}

func TestFollowSaysWhyItCannot(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var failure error
	_, _ = Follow(ctx, filepath.Join(t.TempDir(), "absent"), func(err error) { failure = err; cancel() }).Read(make([]byte, 1))
	if !errors.Is(failure, fs.ErrNotExist) {
		t.Errorf("got %v", failure)
	}
}
