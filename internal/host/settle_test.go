package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAReadWaitsForTheWriter(t *testing.T) {
	for name, begin := range map[string]func(path string) error{
		"emptied":      func(path string) error { return os.Truncate(path, 0) },
		"half written": func(path string) error { return os.WriteFile(path, []byte("wh"), 0o600) },
		"removed":      os.Remove,
	} {
		root := tree(t, map[string]string{"file": "old"})
		// Longer than the real pause, so that a busy machine cannot outlast it.
		host, path, written := &FS{root: root, settleTime: time.Second, stuck: &stuckPaths{}}, filepath.Join(root, "file"), make(chan error)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			must(t, begin(path))
			time.AfterFunc(20*time.Millisecond, func() { written <- os.WriteFile(path, []byte("whole"), 0o600) })
			if got, err := host.ReadFile("/file"); string(got) != "whole" {
				t.Errorf("got %q, %v", got, err)
			}
			must(t, <-written)
		})
	}
}

func TestWaitingHidesNoLastingFault(t *testing.T) {
	host := New(tree(t, map[string]string{"empty": ""})).WaitingForWrites()
	if got, err := host.ReadFile("/empty"); err != nil || len(got) > 0 {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := host.ReadFile("/gone"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
