package cluster

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// openAt reads a file, as serve would in the cluster whose UID is "a".
func openAt(t *testing.T, path string) (*stateFile, *History) {
	t.Helper()
	f, h := &stateFile{path: path, writable: true, logger: slog.New(slog.DiscardHandler)}, &History{}
	f.open(Objects{Namespaces: map[string]watch.Namespace{"kube-system": {UID: "a"}}}, h)
	return f, h
}

// opened has read content, beside the leftover of an interrupted write.
func opened(t *testing.T, content []byte) (*stateFile, *History) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "state.json")
	for _, name := range []string{path, path + ".partial-1"} {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return openAt(t, path)
}

// The file is never regenerated: users have stored its like.
func format1(t testing.TB) []byte {
	t.Helper()
	stored, err := os.ReadFile("testdata/format-1.json")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimSpace(stored)
}

func TestFormat1OpensWhole(t *testing.T) {
	f, h := opened(t, format1(t))
	if err := os.Remove(f.path); err != nil {
		t.Fatal(err)
	}
	h.unsaved = true
	f.save(h)
	written, _ := os.ReadFile(f.path)
	if diff := cmp.Diff(string(format1(t)), string(written)); diff != "" || f.results != nil {
		t.Errorf("%v\n%s", f.results, diff)
	}
	if files, _ := filepath.Glob(f.path + "*"); len(files) != 1 {
		t.Errorf("want no leftover of an interrupted write, got %v", files)
	}
}

func TestAFailedWriteWarnsUntilOneSucceeds(t *testing.T) {
	f, h := opened(t, format1(t))
	good := f.path
	f.path, h.unsaved = filepath.Join(good, "below-a-file"), true
	if f.save(h); len(f.results) != 1 || f.results[0].Status != report.Warning {
		t.Errorf("want a warning, got %v", f.results)
	}
	f.path = good
	if f.save(h); len(f.results) != 0 {
		t.Errorf("want none, got %v", f.results)
	}
}

func TestAGrantWithoutItsRoleIsDamage(t *testing.T) {
	f, h := opened(t, bytes.Replace(format1(t), []byte(`"parts":[`), []byte(`"parts":[null,`), 1))
	if len(h.records) != 0 || len(f.results) != 1 || !strings.Contains(f.results[0].Message, "damaged") {
		t.Errorf("got %v and %v", h, f.results)
	}
}

func TestAWriteThatFailsMidwayLeavesTheOldFile(t *testing.T) {
	f, h := opened(t, format1(t))
	// A limit on the size of files stands in for a full disk.
	var usual syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100, Max: usual.Max}); err != nil {
		t.Fatal(err)
	}
	h.unsaved = true
	f.save(h)
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual); err != nil {
		t.Fatal(err)
	}

	if len(f.results) != 1 || !strings.Contains(f.results[0].Message, syscall.EFBIG.Error()) {
		t.Errorf("want the write's error, got %v", f.results)
	}
	if kept, _ := os.ReadFile(f.path); !bytes.Equal(kept, format1(t)) {
		t.Errorf("the old file is now %q", kept)
	}
	if files, _ := filepath.Glob(f.path + "*"); len(files) != 1 {
		t.Errorf("want no leftover, got %v", files)
	}
}

func TestAKillInMidWriteLeavesAWholeFile(t *testing.T) {
	const variable = "STATE_FILE_TO_REWRITE"
	if path := os.Getenv(variable); path != "" {
		f, h := openAt(t, path)
		fmt.Print("!")
		for {
			h.unsaved = true
			f.save(h)
		}
	}
	f, want := opened(t, format1(t))
	partials := func() []string {
		names, _ := filepath.Glob(f.path + partialMark + "*")
		return names
	}
	deadline := time.Now().Add(time.Minute)
	for interrupted := 0; interrupted < 10; {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		writer.Env = append(os.Environ(), variable+"="+f.path)
		output, err := writer.StdoutPipe()
		if err == nil {
			err = writer.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		_, _ = output.Read(make([]byte, 1)) // It has opened the file.
		for len(partials()) == 0 && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
		_ = writer.Process.Kill() // What it leaves is judged below.
		_ = writer.Wait()
		if stored, err := f.read(); err != nil || len(stored.Accounts) != len(want.records) {
			t.Fatalf("after a kill, the file gives %v, %v", stored, err)
		}
		if len(partials()) > 1 || time.Now().After(deadline) {
			t.Fatalf("%d kills in mid-write have left %v", interrupted, partials())
		}
		interrupted += len(partials())
	}
}

// FuzzState wants a file to be either set aside whole, or used and written so that it opens again.
func FuzzState(f *testing.F) {
	stored := format1(f)
	f.Add(stored)
	f.Add(stored[:len(stored)/2])
	f.Fuzz(func(t *testing.T, content []byte) {
		file, h := opened(t, content)
		if !file.recalled && (len(h.records) != 0 || len(file.results) != 1) {
			t.Fatalf("a file that is not used left %v and %v", h, file.results)
		}
		h.unsaved = true
		file.save(h)
		if _, err := file.read(); err != nil {
			t.Errorf("what was written does not open: %v", err)
		}
	})
}
