package host

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
)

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
	// The topmost directory that hangs too is the mount. Marking it as stuck spares
	// its other files the wait.
	for _, dir := range lineage(filepath.Dir(path)) {
		if !f.mounts.finishes(dir, f.mounts.patience/5, func() { _, _ = f.lstat(filepath.Join(dir, ".probe")) }) {
			break
		}
	}
	return none, failure
}

// finishes reports whether call returns within limit. If it does not, path is
// marked as stuck until call returns.
func (m *mounts) finishes(path string, limit time.Duration, call func()) bool {
	done := make(chan *parallel.Panic, 1)
	go func() { done <- parallel.Catch(call) }()
	select {
	case caught := <-done:
		if caught != nil {
			panic(caught)
		}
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
