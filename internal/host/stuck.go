package host

import (
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
)

// callTimeout is how long a file system gets to answer.
const callTimeout = 5 * time.Second

// ErrStuck is for a path whose file system does not answer, such as a dead NFS mount. A system call there
// cannot be cancelled.
var ErrStuck = errors.New("its file system does not answer")

// StuckFix is the advice for ErrStuck.
const StuckFix = "Find the mount that hangs, with findmnt, and bring back its server or unmount it."

// stuckPaths holds each path for as long as a call there has not returned. A mount that hangs
// then costs one wait and a few threads, however many files it holds.
type stuckPaths struct{ sync.Map }

// withTimeout returns the result of call, or ErrStuck if it hangs or path is known to hang.
func withTimeout[T any](f *FS, op, path string, call func() (T, error)) (T, error) {
	var value, none T
	var err error
	failure := &fs.PathError{Op: op, Path: path, Err: ErrStuck}
	for _, dir := range pathAndParents(path) {
		if _, isStuck := f.stuck.Load(dir); isStuck {
			return none, failure
		}
	}
	if f.stuck.finishes(path, callTimeout, func() { value, err = call() }) {
		return value, err
	}
	// The topmost directory that hangs too is the mount. Marking it as stuck spares
	// its other files the wait.
	for _, dir := range pathAndParents(filepath.Dir(path)) {
		if !f.stuck.finishes(dir, callTimeout/5, func() { _, _ = f.lstat(filepath.Join(dir, ".probe")) }) {
			break
		}
	}
	return none, failure
}

// finishes reports whether call returns within limit. If it does not, path is
// marked as stuck until call returns.
func (s *stuckPaths) finishes(path string, limit time.Duration, call func()) bool {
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
		s.Store(path, struct{}{})
		go func() {
			<-done
			s.Delete(path)
		}()
		return false
	}
}

// pathAndParents returns the directories above path, starting at the root, and then path.
func pathAndParents(path string) []string {
	path = filepath.Clean(path)
	if dir := filepath.Dir(path); dir != path {
		return append(pathAndParents(dir), path)
	}
	return []string{path}
}
