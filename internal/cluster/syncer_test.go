package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// openAt reads a file, as serve would in the cluster whose UID is "a".
func openAt(t *testing.T, path string) *syncer {
	t.Helper()
	s := &syncer{store: stateFile(path), shared: &sharedState{}, cluster: "a", writable: true, logger: slog.New(slog.DiscardHandler)}
	_, _, _ = s.sync(t.Context()) // The tests check s.results.
	return s
}

// opened returns a syncer that has read content. The directory also holds the leftover of an interrupted
// write.
func opened(t *testing.T, content []byte) (s *syncer, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "state.json")
	for _, name := range []string{path, path + ".partial-1"} {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return openAt(t, path), path
}

// rewrite makes s write, as after a change.
func rewrite(t *testing.T, s *syncer) {
	s.shared.trusted, s.shared.had = sets.New(""), map[rbac.Ref]bool{{Name: strconv.Itoa(s.shared.changes)}: true}
	s.shared.changes++
	_, _, _ = s.sync(t.Context()) // The tests check s.results.
}

// The file is never regenerated, since users have stored files in this format.
func format1(t testing.TB) []byte {
	t.Helper()
	stored, err := os.ReadFile("testdata/format-1.json")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.TrimSpace(stored)
}

func TestFormat1OpensWhole(t *testing.T) {
	s, path := opened(t, format1(t))
	rewrite(t, s)
	if written, _ := os.ReadFile(path); !bytes.Contains(written, []byte(`"version":2`)) || s.results != nil {
		t.Fatalf("%v, with %s", s.results, written)
	}
	if files, _ := filepath.Glob(path + "*"); len(files) != 1 {
		t.Errorf("want no leftover of an interrupted write, got %v", files)
	}
	var old struct {
		Accounts []struct {
			User   string
			Grants []*rbac.Expected
		}
	}
	if err := json.Unmarshal(format1(t), &old); err != nil {
		t.Fatal(err)
	}
	want := old.Accounts[0].Grants
	for _, e := range want {
		e.Evidence, e.Binding.Groups = report.Seen, nil // The group is not the account's.
	}
	for _, h := range []History{s.shared.History, openAt(t, path).shared.History} {
		r := h.records[old.Accounts[0].User]
		if diff := cmp.Diff(want, append(h.held(), r.losses[0].Expected)); diff != "" || !r.Named {
			t.Errorf("named %t\n%s", r.Named, diff)
		}
	}
}

// The file is never regenerated either.
func TestFormat2OpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/format-2.json")
	if err != nil {
		t.Fatal(err)
	}
	m, err := Decode(bytes.NewReader(stored), "a")
	if err != nil {
		t.Fatal(err)
	}
	m.trusted = sets.New("")
	written, _ := m.Encode("a", stateFile("").pack)
	if diff := cmp.Diff(string(bytes.TrimSpace(stored)), string(written)); diff != "" {
		t.Error(diff)
	}
}

func TestAFailedWriteWarnsUntilOneSucceeds(t *testing.T) {
	s, path := opened(t, format1(t))
	s.store = stateFile(filepath.Join(t.TempDir(), "absent", "state.json"))
	if rewrite(t, s); len(s.results) != 1 || s.results[0].Status != report.Warning {
		t.Errorf("want a warning, got %v", s.results)
	}
	s.store = stateFile(path)
	if _, hasWritten, _ := s.sync(t.Context()); !hasWritten || len(s.results) != 0 {
		t.Errorf("want none, got %v", s.results)
	}
}

func TestAGrantWithoutItsRoleIsDamage(t *testing.T) {
	s, _ := opened(t, bytes.Replace(format1(t), []byte(`"parts":[`), []byte(`"parts":[null,`), 1))
	if len(s.shared.records) != 0 || len(s.results) != 1 || !strings.Contains(s.results[0].Message, "damaged") {
		t.Errorf("got %v and %v", s.shared.records, s.results)
	}
}

func TestAWriteThatFailsMidwayLeavesTheOldFile(t *testing.T) {
	f, path := opened(t, format1(t))
	// A limit on the size of files stands in for a full disk.
	var usual syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100, Max: usual.Max}); err != nil {
		t.Fatal(err)
	}
	rewrite(t, f)
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual); err != nil {
		t.Fatal(err)
	}

	if len(f.results) != 1 || !strings.Contains(f.results[0].Message, syscall.EFBIG.Error()) {
		t.Errorf("want the write's error, got %v", f.results)
	}
	if kept, _ := os.ReadFile(path); !bytes.Equal(kept, format1(t)) {
		t.Errorf("the old file is now %q", kept)
	}
	if files, _ := filepath.Glob(path + "*"); len(files) != 1 {
		t.Errorf("want no leftover, got %v", files)
	}
}

func TestAKillInMidWriteLeavesAWholeFile(t *testing.T) {
	const variable = "STATE_FILE_TO_REWRITE"
	if path := os.Getenv(variable); path != "" {
		s := openAt(t, path)
		fmt.Print("!")
		for {
			rewrite(t, s)
		}
	}
	want, path := opened(t, format1(t))
	partials := func() []string {
		names, _ := filepath.Glob(path + partialInfix + "*")
		return names
	}
	deadline := time.Now().Add(time.Minute)
	for interrupted := 0; interrupted < 10; {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		writer.Env = append(os.Environ(), variable+"="+path)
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
		if s := openAt(t, path); s.results != nil || len(s.shared.records) != len(want.shared.records) {
			t.Fatalf("after a kill, the file gives %v", s.results)
		}
		if len(partials()) > 1 || time.Now().After(deadline) {
			t.Fatalf("%d kills in mid-write have left %v", interrupted, partials())
		}
		interrupted += len(partials())
	}
}

// FuzzState wants a file to be either set aside whole, or used and written so that it opens again.
func FuzzState(f *testing.F) {
	for _, name := range []string{"testdata/format-1.json", "testdata/format-2.json"} {
		stored, _ := os.ReadFile(name)
		f.Add(stored)
		f.Add(stored[:len(stored)/2])
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		s, path := opened(t, content)
		if s.results != nil {
			aside, _ := filepath.Glob(path + ".set-aside-*")
			if kept, _ := os.ReadFile(strings.Join(aside, "")); !bytes.Equal(kept, content) {
				t.Fatalf("%v has kept %q", s.results, kept)
			}
			return
		}
		rewrite(t, s)
		if again := openAt(t, path); s.results != nil || again.results != nil || len(again.shared.records) != len(s.shared.records) {
			t.Fatalf("got %v, and then %v", s.results, again.results)
		}
	})
}
