package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// writersPause is the longest that a writer is assumed to pause between two of its steps.
	writersPause = 250 * time.Millisecond
	maxAttempts  = 4
)

var errChanging = errors.New("it is being rewritten at every attempt to read it")

// WaitingForWrites returns an FS for a running host, where cp, a shell or an installer
// may be half-way through writing a file. It accepts a file that has just
// changed only once the file has stayed the same for a moment.
func (f *FS) WaitingForWrites() *FS {
	waiting := *f
	waiting.settleTime = writersPause
	return &waiting
}

// withRetries calls try, and calls it again if path changed during the call, or if path is missing from a
// directory that has just changed.
func withRetries[T any](f *FS, path string, try func(string) (T, error)) (T, error) {
	value, err := try(path)
	if isAbsent(err) && f.waitForDirectory(filepath.Dir(path)) {
		value, err = try(path)
	}
	for attempt := 1; attempt < maxAttempts && errors.Is(err, errChanging); attempt++ {
		value, err = try(path)
	}
	return value, err
}

// checkUnchanged returns errChanging if file no longer matches info, which was taken
// before the file was read.
func (f *FS) checkUnchanged(file *os.File, info fs.FileInfo) error {
	if f.settleTime == 0 {
		return nil
	}
	if info.Size() == 0 {
		// A truncation changes the size before the date. The seek waits for it to finish.
		_, _ = file.Seek(0, unix.SEEK_DATA)
	}
	f.waitFor(info)
	now, err := file.Stat()
	if err == nil && (now.Size() != info.Size() || !now.ModTime().Equal(info.ModTime())) {
		return errChanging
	}
	return err
}

// waitForDirectory waits if dir has just changed, and reports whether it did wait.
func (f *FS) waitForDirectory(dir string) bool {
	if f.settleTime == 0 {
		return false
	}
	info, err := f.stat(dir)
	return err == nil && f.waitFor(info)
}

// waitFor sleeps until the last change in info is f.settleTime old, and reports whether it slept.
func (f *FS) waitFor(info fs.FileInfo) bool {
	// A modification time in the future comes from a wrong clock, and says nothing about a writer.
	age := time.Since(info.ModTime())
	if age < 0 || age >= f.settleTime {
		return false
	}
	time.Sleep(f.settleTime - age)
	return true
}
