package needs

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// opened has read content, as serve would in the cluster whose UID is "a".
func opened(t *testing.T, content []byte) (*stateFile, history, *discover.Roster) {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"uid": "a"}}]}`)
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}
	f := &stateFile{path: filepath.Join(t.TempDir(), "state.json"), writable: true, logger: slog.New(slog.DiscardHandler)}
	for _, path := range []string{f.path, f.path + ".partial-1"} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	h, roster := history{}, &discover.Roster{}
	f.open(t.Context(), client, h, roster)
	return f, h, roster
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
	f, h, roster := opened(t, format1(t))
	if err := os.Remove(f.path); err != nil {
		t.Fatal(err)
	}
	f.unsaved = true
	f.save(h, roster)
	written, _ := os.ReadFile(f.path)
	if diff := cmp.Diff(string(format1(t)), string(written)); diff != "" || f.results != nil {
		t.Errorf("%v\n%s", f.results, diff)
	}
	if files, _ := filepath.Glob(f.path + "*"); len(files) != 1 {
		t.Errorf("want no leftover of an interrupted write, got %v", files)
	}
}

func TestAFailedWriteWarnsUntilOneSucceeds(t *testing.T) {
	f, h, roster := opened(t, format1(t))
	good := f.path
	f.path, f.unsaved = filepath.Join(good, "below-a-file"), true
	if f.save(h, roster); len(f.results) != 1 || f.results[0].Status != report.Warning {
		t.Errorf("want a warning, got %v", f.results)
	}
	f.path = good
	if f.save(h, roster); len(f.results) != 0 {
		t.Errorf("want none, got %v", f.results)
	}
}

func TestAGrantWithoutItsRoleIsDamage(t *testing.T) {
	f, h, _ := opened(t, bytes.Replace(format1(t), []byte(`"parts":[`), []byte(`"parts":[null,`), 1))
	if len(h) != 0 || len(f.results) != 1 || !strings.Contains(f.results[0].Message, "damaged") {
		t.Errorf("got %v and %v", h, f.results)
	}
}

func TestAWriteThatFailsMidwayLeavesTheOldFile(t *testing.T) {
	f, h, roster := opened(t, format1(t))
	// A limit on the size of files stands in for a full disk.
	var usual syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100, Max: usual.Max}); err != nil {
		t.Fatal(err)
	}
	f.unsaved = true
	f.save(h, roster)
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

// FuzzState wants a file to be either set aside whole, or used and written so that it opens again.
func FuzzState(f *testing.F) {
	stored := format1(f)
	f.Add(stored)
	f.Add(stored[:len(stored)/2])
	f.Fuzz(func(t *testing.T, content []byte) {
		file, h, roster := opened(t, content)
		if !file.recalled && (len(h) != 0 || len(file.results) != 1) {
			t.Fatalf("a file that is not used left %v and %v", h, file.results)
		}
		file.unsaved = true
		file.save(h, roster)
		if _, err := file.read(); err != nil {
			t.Errorf("what was written does not open: %v", err)
		}
	})
}
