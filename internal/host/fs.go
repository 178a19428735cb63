// Package host reads a host's files, which are untrusted, through the
// directory where they are mounted. Every path that it takes, returns or names
// in an error is a path as the host knows it.
package host

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// MaxFileSize is the most that ReadFile reads. A bundle of every public CA
// takes about a quarter of a MiB.
const MaxFileSize = 16 << 20

// FS is the files under a host root. It holds nothing open, and is safe for
// concurrent use.
type FS struct {
	root string
	// stillFor is zero unless the FS is patient.
	stillFor time.Duration
	mounts   *mounts
	// parts, each with a final slash, are all that is in sight, unless there are none.
	parts []string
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
	f := &FS{root: root, mounts: &mounts{patience: mountPatience}}
	if root != "/" {
		f.parts = partsOf(root, ownMounts())
	}
	return f
}

// ReadFile returns the content of a regular file of at most MaxFileSize bytes.
func (f *FS) ReadFile(path string) ([]byte, error) {
	return inTime(f, "read", path, func() ([]byte, error) {
		data, err := patiently(f, path, f.readFile)
		if isAbsent(err) && f.OutOfSight(path) {
			err = ErrOutOfSight
		}
		return data, f.pathError("read", path, err)
	})
}

func (f *FS) readFile(path string) ([]byte, error) {
	// Merely opening a device can act on it, so look first.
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
	if _, err := content.ReadFrom(io.LimitReader(file, MaxFileSize+1)); err != nil {
		return nil, err
	}
	if err := checkSize(int64(content.Len())); err != nil {
		return nil, err
	}
	return content.Bytes(), f.checkStill(file, info)
}

func checkReadable(info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return fmt.Errorf("%w but a directory", ErrNotRegular)
	case !info.Mode().IsRegular():
		return ErrNotRegular
	}
	return checkSize(info.Size())
}

func checkSize(size int64) error {
	if size > MaxFileSize {
		return fmt.Errorf("%w: the limit is %d MiB", ErrTooLarge, MaxFileSize>>20)
	}
	return nil
}

// Stat describes what path leads to, following symlinks.
func (f *FS) Stat(path string) (fs.FileInfo, error) {
	return inTime(f, "stat", path, func() (fs.FileInfo, error) {
		info, err := patiently(f, path, f.stat)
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

// open does not wait for the writer of a FIFO.
func (f *FS) open(path string, flags int) (*os.File, error) {
	flags |= os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY
	if f.root == "/" {
		return os.OpenFile(path, flags, 0)
	}
	return inRoot(f.root, path, func(root *os.Root, name string) (*os.File, error) {
		return root.OpenFile(name, flags, 0)
	})
}

// inRoot resolves path as a process confined to dir would, and calls use with
// the outcome. SecureJoin gives absolute symlinks their meaning, which os.Root
// refuses to; os.Root holds if a symlink appears after the resolution, which
// SecureJoin does not.
func inRoot[T any](dir, path string, use func(*os.Root, string) (T, error)) (T, error) {
	var none T
	root, err := os.OpenRoot(dir)
	if err != nil {
		// Not wrapped: a root that is not mounted proves no file missing.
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

var (
	// ErrDangling tells a symlink that leads nowhere from a path with nothing
	// at it. Both are fs.ErrNotExist.
	ErrDangling = fmt.Errorf("dangling symlink: %w", fs.ErrNotExist)
	// ErrNotRegular is the refusal to read a directory, FIFO, socket or device.
	ErrNotRegular = errors.New("not a regular file")
	// ErrTooLarge is the refusal of input past a limit.
	ErrTooLarge = errors.New("too large")
	// ErrEmpty follows the name of a file that holds nothing.
	ErrEmpty = errors.New("is empty")
	// ErrMalformed follows the name of a file whose content is of no use.
	ErrMalformed = errors.New("is malformed")

	errKeyMismatch = errors.New("does not match the key")
)

// ReasonFor says which kind of failure an error of this package is.
func ReasonFor(err error) report.Reason {
	switch {
	case isAbsent(err):
		return report.ReasonMissing
	case errors.Is(err, ErrOutOfSight):
		return report.ReasonNotVisible
	case errors.Is(err, ErrTooLarge):
		return report.ReasonTooLarge
	case errors.Is(err, ErrEmpty):
		return report.ReasonEmpty
	case errors.Is(err, ErrMalformed):
		return report.ReasonMalformed
	case errors.Is(err, errKeyMismatch):
		return report.ReasonKeyMismatch
	case errors.Is(err, ErrStuck):
		return report.ReasonTimeout
	default:
		return report.ReasonUnreadable
	}
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// pathError restates err, which may be nil, as being about the host's path.
func (f *FS) pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	err = cause(err)
	if isAbsent(err) {
		err = syscall.ENOENT
		if info, lstatErr := f.lstat(path); lstatErr == nil && info.Mode()&fs.ModeSymlink != 0 {
			err = ErrDangling
		}
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// cause strips err of the paths that it names, which are ours and not the host's.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return cause(pathErr.Err)
	}
	return err
}

// IsAtFault reports whether err shows that a file is of no use to anyone.
// Otherwise its owner may well be able to read what we cannot.
func IsAtFault(err error) bool {
	return !slices.Contains([]report.Reason{report.ReasonUnreadable, report.ReasonTooLarge, report.ReasonTimeout, report.ReasonNotVisible}, ReasonFor(err))
}
