//go:build e2e

// Package e2e tells the stories of outages: each scenario breaks a real control
// plane, and reads what the built binary says about it.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// patience bounds every wait. It is generous, since timings are not under test.
const patience = time.Minute

// binary is the path of the exporter under test.
var binary string

func TestMain(m *testing.M) {
	os.Exit(buildAndRun(m))
}

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "kube-auth-exporter-e2e-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(dir)

	binary = filepath.Join(dir, "kube-auth-exporter")
	build := exec.Command("make", "-C", "..", "build", "BINARY="+binary)
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build the exporter: %v\n%s", err, output)
		return 1
	}
	code := m.Run()
	if err := finishGoldens(code == 0); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// eventually polls until condition returns nil. Only its last attempt is pinned.
func eventually(t *testing.T, what string, condition func() error) {
	t.Helper()
	began := time.Now()
	rewind := markTranscript(t)
	for {
		rewind()
		err := condition()
		if err == nil {
			return
		}
		if time.Since(began) > patience {
			t.Fatalf("waiting until %s: %v", what, err)
		}
		time.Sleep(lab.Pause(began))
	}
}

// writeFile writes a file in a directory of its own, and returns its path.
func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
