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
func openAt(t *testing.T, path string) *keeper {
	t.Helper()
	k := &keeper{store: stateFile(path), memory: &memory{}, cluster: "a", writable: true, logger: slog.New(slog.DiscardHandler)}
	_, _, _ = k.sync(t.Context()) // Its results tell.
	return k
}

// opened has read content, beside the leftover of an interrupted write.
func opened(t *testing.T, content []byte) (k *keeper, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "state.json")
	for _, name := range []string{path, path + ".partial-1"} {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return openAt(t, path), path
}

// rewrite has k write, as after a change.
func rewrite(t *testing.T, k *keeper) {
	k.memory.trusted, k.memory.had = sets.New(""), map[rbac.Ref]bool{{Name: strconv.Itoa(k.memory.changes)}: true}
	k.memory.changes++
	_, _, _ = k.sync(t.Context()) // Its results tell.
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
	k, path := opened(t, format1(t))
	rewrite(t, k)
	if written, _ := os.ReadFile(path); !bytes.Contains(written, []byte(`"version":2`)) || k.results != nil {
		t.Fatalf("%v, with %s", k.results, written)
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
	for _, h := range []History{k.memory.History, openAt(t, path).memory.History} {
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
	k, path := opened(t, format1(t))
	k.store = stateFile(filepath.Join(t.TempDir(), "absent", "state.json"))
	if rewrite(t, k); len(k.results) != 1 || k.results[0].Status != report.Warning {
		t.Errorf("want a warning, got %v", k.results)
	}
	k.store = stateFile(path)
	if _, hasWritten, _ := k.sync(t.Context()); !hasWritten || len(k.results) != 0 {
		t.Errorf("want none, got %v", k.results)
	}
}

func TestAGrantWithoutItsRoleIsDamage(t *testing.T) {
	k, _ := opened(t, bytes.Replace(format1(t), []byte(`"parts":[`), []byte(`"parts":[null,`), 1))
	if len(k.memory.records) != 0 || len(k.results) != 1 || !strings.Contains(k.results[0].Message, "damaged") {
		t.Errorf("got %v and %v", k.memory.records, k.results)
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
		k := openAt(t, path)
		fmt.Print("!")
		for {
			rewrite(t, k)
		}
	}
	want, path := opened(t, format1(t))
	partials := func() []string {
		names, _ := filepath.Glob(path + partialMark + "*")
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
		if k := openAt(t, path); k.results != nil || len(k.memory.records) != len(want.memory.records) {
			t.Fatalf("after a kill, the file gives %v", k.results)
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
		k, path := opened(t, content)
		if k.results != nil {
			aside, _ := filepath.Glob(path + ".set-aside-*")
			if kept, _ := os.ReadFile(strings.Join(aside, "")); !bytes.Equal(kept, content) {
				t.Fatalf("%v has kept %q", k.results, kept)
			}
			return
		}
		rewrite(t, k)
		if again := openAt(t, path); k.results != nil || again.results != nil || len(again.memory.records) != len(k.memory.records) {
			t.Fatalf("got %v, and then %v", k.results, again.results)
		}
	})
}
