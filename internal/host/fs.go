// Package host reads a host's files, which are untrusted input, through the directory where they are
// mounted. Every path that it takes, returns or names in an error is the path on the host.
// It is in the model layer, and may import only that and the base layer.
package host

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// maxFileSize is the most that ReadFile reads. A bundle of every public CA
// takes about a quarter of a MiB.
const maxFileSize = 16 << 20

// FS is the files under a host root. It holds nothing open, and is safe for
// concurrent use.
type FS struct {
	root string
	// settleTime is how long a file must be unchanged before it is accepted. It is zero without WaitingForWrites.
	settleTime time.Duration
	stuck      *stuckPaths
	parsing    *sync.Mutex
	// mounts are what was mounted under root at the start. If there are none, the whole host is visible.
	mounts []mount
	// replaced is what FindReplaced last returned.
	replaced *atomic.Pointer[[]string]
}

// New returns the files under root. With root "/" or "", a relative path
// starts at the working directory; with any other, at the root.
func New(root string) *FS {
	if root == "" {
		root = "/"
	}
	if absolute, err := filepath.Abs(root); err == nil {
		root = absolute
	}
	f := &FS{root: root, stuck: &stuckPaths{}, parsing: &sync.Mutex{}, replaced: &atomic.Pointer[[]string]{}}
	if root != "/" {
		f.mounts = mountsUnder(root, mountTable())
	}
	return f
}

// ReadFile returns the content of a regular file of at most maxFileSize bytes.
func (f *FS) ReadFile(path string) ([]byte, error) {
	return withTimeout(f, "read", path, func() ([]byte, error) {
		data, err := withRetries(f, path, f.readFile)
		if isAbsent(err) && f.IsNotMounted(path) {
			err = ErrNotMounted
		} else if f.isReplaced(path) {
			data, err = nil, ErrReplaced
		}
		return data, f.pathError("read", path, err)
	})
}

// ReadAtMost is ReadFile with a lower limit, of whole MiB, for a kind of file such as "a manifest".
func (f *FS) ReadAtMost(path string, limit int, kind string) ([]byte, error) {
	data, err := f.ReadFile(path)
	if err == nil && len(data) > limit {
		return nil, fmt.Errorf("%s is %w: the limit for %s is %d MiB", path, ErrTooLarge, kind, limit>>20)
	}
	return data, err
}

// ParseLock lets one large file be parsed at a time. Several checks read the same
// kubeconfig at once, and its YAML can take many times its size in memory.
func (f *FS) ParseLock() sync.Locker { return f.parsing }

func (f *FS) readFile(path string) ([]byte, error) {
	// Opening a device can have side effects, so check the file's type first.
	info, err := f.stat(path)
	if err != nil {
		return nil, err
	}
	if err := checkReadable(info); err != nil {
		return nil, err
	}
	file, err := f.open(path, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// The file may have been swapped in between.
	if info, err = file.Stat(); err != nil {
		return nil, err
	}
	if err := checkReadable(info); err != nil {
		return nil, err
	}
	content := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := content.ReadFrom(io.LimitReader(file, maxFileSize+1)); err != nil {
		return nil, err
	}
	if err := checkSize(int64(content.Len())); err != nil {
		return nil, err
	}
	return content.Bytes(), f.checkUnchanged(file, info)
}

func checkReadable(info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return fmt.Errorf("%w but a directory", errNotRegular)
	case !info.Mode().IsRegular():
		return errNotRegular
	}
	return checkSize(info.Size())
}

func checkSize(size int64) error {
	if size > maxFileSize {
		return fmt.Errorf("%w: the limit is %d MiB", ErrTooLarge, maxFileSize>>20)
	}
	return nil
}

// Stat describes the file at path, following symlinks.
func (f *FS) Stat(path string) (fs.FileInfo, error) {
	return withTimeout(f, "stat", path, func() (fs.FileInfo, error) {
		info, err := withRetries(f, path, f.stat)
		return info, f.pathError("stat", path, err)
	})
}

func (f *FS) stat(path string) (fs.FileInfo, error) {
	if f.root == "/" {
		return os.Stat(path)
	}
	return inRoot(f.root, path, (*os.Root).Stat)
}

func (f *FS) lstat(path string) (fs.FileInfo, error) {
	if f.root == "/" {
		return os.Lstat(path)
	}
	dir, name := filepath.Split(path)
	if name == ".." {
		return f.stat(path) // Never a symlink, and it must stop at the root.
	}
	return inRoot(f.root, dir, func(root *os.Root, dir string) (fs.FileInfo, error) {
		return root.Lstat(filepath.Join(dir, name))
	})
}

// open opens path for reading. It does not wait for the writer of a FIFO.
func (f *FS) open(path string, flags int) (*os.File, error) {
	flags |= os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY
	if f.root == "/" {
		return os.OpenFile(path, flags, 0)
	}
	return inRoot(f.root, path, func(root *os.Root, name string) (*os.File, error) {
		return root.OpenFile(name, flags, 0)
	})
}

// inRoot resolves path as a process chrooted to dir would, and calls use with the result. It needs both
// libraries: SecureJoin resolves absolute symlinks, which os.Root refuses, and os.Root stays safe if a
// symlink appears after the resolution, which SecureJoin does not.
func inRoot[T any](dir, path string, use func(*os.Root, string) (T, error)) (T, error) {
	var none T
	root, err := os.OpenRoot(dir)
	if err != nil {
		// The error is not wrapped, so that a missing root does not read as a missing file.
		return none, errors.New("the host root cannot be opened: " + cause(err).Error())
	}
	defer root.Close()
	resolved, err := securejoin.SecureJoin(dir, path)
	if err != nil {
		return none, err
	}
	name, err := filepath.Rel(dir, resolved)
	if err != nil {
		return none, err
	}
	return use(root, name)
}
