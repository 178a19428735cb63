package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree makes a host root. Content that starts with "-> " is a symlink's target.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(t, os.Symlink(target, path))
		} else {
			must(t, os.WriteFile(path, []byte(content), 0o600))
		}
	}
	return root
}

func TestSymlinksResolveInsideTheRoot(t *testing.T) {
	host := New(tree(t, map[string]string{
		"pki/dated.pem": "inside",
		"pki/absolute":  "-> /pki/dated.pem",
		"pki/relative":  "-> dated.pem",
		"pki/climbing":  "-> ../../../../../../../pki/dated.pem",
		"etc/dir":       "-> /pki",
	}))
	for _, path := range []string{"/pki/absolute", "/pki/relative", "/pki/climbing", "/etc/dir/absolute", "/../pki/dated.pem", "pki/dated.pem"} {
		if data, err := host.ReadFile(path); err != nil || string(data) != "inside" {
			t.Errorf("ReadFile(%s) = %q, %v", path, data, err)
		}
		if info, err := host.Stat(path); err != nil || info.Size() != int64(len("inside")) {
			t.Errorf("Stat(%s) = %v, %v", path, info, err)
		}
	}
}

func TestNothingLeavesTheRoot(t *testing.T) {
	outside := tree(t, map[string]string{"secret": "outside"})
	sibling := "../" + filepath.Base(outside)
	host := New(tree(t, map[string]string{
		"absolute": "-> " + outside + "/secret",
		"relative": "-> " + sibling + "/secret",
		"dir":      "-> " + outside,
	}))
	for _, path := range []string{"/absolute", "/relative", "/dir/secret", sibling + "/secret"} {
		if data, err := host.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("ReadFile(%s) = %q, %v", path, data, err)
		}
	}
	for _, pattern := range []string{"/*/secret", "/dir/*", sibling + "/*", sibling} {
		if matches, err := host.Glob(pattern); len(matches) > 0 || err != nil {
			t.Errorf("Glob(%s) = %q, %v", pattern, matches, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	root := tree(t, map[string]string{"dangling": "-> gone", "loop": "-> loop", "dir/file": "x", "huge": ""})
	must(t, syscall.Mkfifo(filepath.Join(root, "fifo"), 0o600))
	must(t, os.Truncate(filepath.Join(root, "huge"), maxFileSize+1))
	for name, want := range map[string]report.Reason{
		"/gone":           report.ReasonMissing,
		"/dir/file/below": report.ReasonMissing,
		"/dangling":       report.ReasonMissing,
		"/loop":           report.ReasonUnreadable,
		"/dir":            report.ReasonUnreadable,
		"/fifo":           report.ReasonUnreadable,
		"/huge":           report.ReasonTooLarge,
	} {
		for hostRoot, path := range map[string]string{root: name, "/": root + name} {
			_, err := New(hostRoot).ReadFile(path)
			if err == nil || ReasonFor(err) != want || errors.Is(err, ErrDangling) != (name == "/dangling") {
				t.Fatalf("ReadFile(%s) under %s: %v, want %s", path, hostRoot, err, want)
			}
			if rest, ok := strings.CutPrefix(err.Error(), "read "+path+": "); !ok || strings.Contains(rest, root) {
				t.Errorf("%q does not name just the host's path", err)
			}
		}
	}
}

func TestDeviceIsNotRead(t *testing.T) {
	if _, err := New("/").ReadFile(os.DevNull); !errors.Is(err, errNotRegular) {
		t.Errorf("got %v", err)
	}
}

func TestAbsentRootProvesNothingMissing(t *testing.T) {
	host := New(filepath.Join(t.TempDir(), "unmounted"))
	_, readErr := host.ReadFile("/file")
	_, globErr := host.Glob("/*")
	for _, err := range []error{readErr, globErr} {
		if err == nil || ReasonFor(err) != report.ReasonUnreadable {
			t.Errorf("got %v", err)
		}
	}
}

func TestRelativePathsStartAtTheWorkingDirectory(t *testing.T) {
	t.Chdir(tree(t, map[string]string{"pki/a.pem": "a"}))
	if data, err := New("/").ReadFile("pki/a.pem"); string(data) != "a" {
		t.Errorf("ReadFile = %q, %v", data, err)
	}
	if matches, err := New("/").Glob("./*/*.pem"); !slices.Equal(matches, []string{"pki/a.pem"}) {
		t.Errorf("Glob = %q, %v", matches, err)
	}
}

func TestGlob(t *testing.T) {
	root := tree(t, map[string]string{
		"pki/b.pem": "", "pki/a.pem": "-> gone", "pki/c.key": "", "pki/..data/a.pem": "",
		"etc/link": "-> /pki", "etc/file": "",
	})
	must(t, syscall.Mkfifo(filepath.Join(root, "etc/fifo"), 0o600))
	for pattern, want := range map[string][]string{
		"/pki/*":       {"/pki/a.pem", "/pki/b.pem", "/pki/c.key"},
		"/pki/.*":      {"/pki/..data"},
		"/pki/a.pem":   {"/pki/a.pem"},
		"/etc/*/*.pem": {"/etc/link/a.pem", "/etc/link/b.pem"},
		"/etc/*/c.key": {"/etc/link/c.key"},
		"/gone/*":      nil,
	} {
		if got, err := New(root).Glob(pattern); err != nil || !slices.Equal(got, want) {
			t.Errorf("Glob(%s) = %q, %v, want %q", pattern, got, err, want)
		}
	}
	if _, err := New(root).Glob("/gone/["); !errors.Is(err, filepath.ErrBadPattern) {
		t.Errorf("bad pattern: %v", err)
	}
}

func TestGlobReportsAnUnreadableDirectory(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root reads every directory")
	}
	root := tree(t, map[string]string{"closed/a.pem": "", "open/a.pem": ""})
	must(t, os.Chmod(filepath.Join(root, "closed"), 0))
	defer func() { must(t, os.Chmod(filepath.Join(root, "closed"), 0o700)) }()
	for _, pattern := range []string{"/*/*.pem", "/*/a.pem"} {
		matches, err := New(root).Glob(pattern)
		if !errors.Is(err, fs.ErrPermission) || !slices.Equal(matches, []string{"/open/a.pem"}) {
			t.Errorf("Glob(%s) = %q, %v", pattern, matches, err)
		}
	}
}

func TestGlobRefusesASymlinkMaze(t *testing.T) {
	links := map[string]string{}
	for i := range 400 {
		links[fmt.Sprint(i)] = "-> /"
	}
	if matches, err := New(tree(t, links)).Glob("/*/*/*/*"); ReasonFor(err) != report.ReasonTooLarge || matches != nil {
		t.Errorf("got %d matches, %v", len(matches), err)
	}
}
