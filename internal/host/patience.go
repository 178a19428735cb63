package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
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
	return &FS{root: f.root, stillFor: writersPause, mounts: f.mounts, parts: f.parts}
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

// mountPatience is how long a file system gets to answer.
const mountPatience = 5 * time.Second

// ErrStuck is for a path whose file system does not answer, such as a dead NFS
// mount. No deadline ends a system call there.
var ErrStuck = errors.New("its file system does not answer")

// mounts remembers where calls hang, so that each such place costs one wait and
// a few threads, however many files it holds.
type mounts struct {
	patience time.Duration
	// stuck holds a path for as long as a call there has not returned.
	stuck sync.Map
}

// inTime gives up on a call that hangs.
func inTime[T any](f *FS, op, path string, call func() (T, error)) (T, error) {
	var value, none T
	var err error
	failure := &fs.PathError{Op: op, Path: path, Err: ErrStuck}
	for _, dir := range lineage(path) {
		if _, isStuck := f.mounts.stuck.Load(dir); isStuck {
			return none, failure
		}
	}
	if f.mounts.finishes(path, f.mounts.patience, func() { value, err = call() }) {
		return value, err
	}
	// The first directory that hangs too is the mount, which spares its other files the wait.
	for _, dir := range lineage(filepath.Dir(path)) {
		if !f.mounts.finishes(dir, f.mounts.patience/5, func() { _, _ = f.lstat(filepath.Join(dir, ".probe")) }) {
			break
		}
	}
	return none, failure
}

// finishes runs call, and holds path for stuck from the limit until it returns.
func (m *mounts) finishes(path string, limit time.Duration, call func()) bool {
	done := make(chan struct{})
	go func() {
		call()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(limit):
		path = filepath.Clean(path)
		m.stuck.Store(path, struct{}{})
		go func() {
			<-done
			m.stuck.Delete(path)
		}()
		return false
	}
}

// lineage returns the directories that lead to path, from the root on, and path.
func lineage(path string) []string {
	path = filepath.Clean(path)
	if dir := filepath.Dir(path); dir != path {
		return append(lineage(dir), path)
	}
	return []string{path}
}

// StuckFix is the advice for ErrStuck.
const StuckFix = "Find the mount that hangs, with findmnt, and bring back its server or unmount it."
