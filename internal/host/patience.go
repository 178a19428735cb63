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
	// writersPause is the longest that a writer is taken to stall between its steps.
	writersPause = 250 * time.Millisecond
	maxAttempts  = 4
)

var errChanging = errors.New("it is being rewritten at every attempt to read it")

// Patient returns the same files for a host that is running, where cp, a shell
// or an installer may be half-way through one. What has only just changed is
// believed once it has been still for a moment.
func (f *FS) Patient() *FS {
	return &FS{root: f.root, stillFor: writersPause, mounts: f.mounts}
}

// patiently tries again when path changed under try, or may be between its
// removal and its replacement.
func patiently[T any](f *FS, path string, try func(string) (T, error)) (T, error) {
	value, err := try(path)
	if isAbsent(err) && f.waitForDirectory(filepath.Dir(path)) {
		value, err = try(path)
	}
	for attempt := 1; attempt < maxAttempts && errors.Is(err, errChanging); attempt++ {
		value, err = try(path)
	}
	return value, err
}

// checkStill fails if file, which was read after info described it, has not
// stayed that way.
func (f *FS) checkStill(file *os.File, info fs.FileInfo) error {
	if f.stillFor == 0 {
		return nil
	}
	if info.Size() == 0 {
		// A truncation shows in the size before it shows in the date. This waits for it to end.
		_, _ = file.Seek(0, unix.SEEK_DATA)
	}
	f.waitFor(info)
	now, err := file.Stat()
	if err == nil && (now.Size() != info.Size() || !now.ModTime().Equal(info.ModTime())) {
		return errChanging
	}
	return err
}

// waitForDirectory reports whether dir had just changed.
func (f *FS) waitForDirectory(dir string) bool {
	if f.stillFor == 0 {
		return false
	}
	info, err := f.stat(dir)
	return err == nil && f.waitFor(info)
}

func (f *FS) waitFor(info fs.FileInfo) bool {
	// A date in the future is a wrong clock, and says nothing of a writer.
	age := time.Since(info.ModTime())
	if age < 0 || age >= f.stillFor {
		return false
	}
	time.Sleep(f.stillFor - age)
	return true
}
