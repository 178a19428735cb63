package host

import (
	"bufio"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestFollowOutlastsRotationAndTruncation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.log")
	write := func(path, text string, flag int) {
		t.Helper()
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600)
		if err == nil {
			_, err = file.WriteString(text + "\n")
		}
		if err = errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
	}
	write(path, "before the start", os.O_APPEND)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	lines := bufio.NewScanner(Follow(ctx, path, func(error) {}))
	expect := func(want string) {
		t.Helper()
		if lines.Scan(); lines.Text() != want {
			t.Fatalf("got %q, want %q", lines.Text(), want)
		}
	}
	write(path, "appended", os.O_APPEND)
	expect("appended")
	write(path, "cut", os.O_TRUNC)
	expect("cut")
	if err := os.Rename(path, path+".1"); err != nil {
		t.Fatal(err)
	}
	write(path+".1", "the old file's last", os.O_APPEND)
	write(path, "the new file's first", os.O_APPEND)
	expect("the old file's last")
	expect("the new file's first")
}

func TestFollowSaysWhyItCannot(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var failure error
	_, _ = Follow(ctx, filepath.Join(t.TempDir(), "absent"), func(err error) { failure = err; cancel() }).Read(make([]byte, 1))
	if !errors.Is(failure, fs.ErrNotExist) {
		t.Errorf("got %v", failure)
	}
}
