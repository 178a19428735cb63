package host

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var (
	// ErrDangling tells a symlink that leads nowhere from a path with nothing
	// at it. Both are fs.ErrNotExist.
	ErrDangling = fmt.Errorf("dangling symlink: %w", fs.ErrNotExist)
	// errNotRegular is the refusal to read a directory, FIFO, socket or device.
	errNotRegular = errors.New("not a regular file")
	// ErrTooLarge is the refusal of input past a limit.
	ErrTooLarge = errors.New("too large")
	// ErrEmpty follows the name of a file that holds nothing.
	ErrEmpty = errors.New("is empty")
	// ErrMalformed follows the name of a file whose content is of no use.
	ErrMalformed = errors.New("is malformed")
	// ErrKeyMismatch stands between the names of a certificate and a key.
	ErrKeyMismatch = errors.New("does not match the key")
)

// ReasonFor says which kind of failure an error of this package is.
func ReasonFor(err error) report.Reason {
	switch {
	case isAbsent(err):
		return report.ReasonMissing
	case errors.Is(err, ErrNotMounted):
		return report.ReasonNotVisible
	case errors.Is(err, ErrTooLarge):
		return report.ReasonTooLarge
	case errors.Is(err, ErrEmpty):
		return report.ReasonEmpty
	case errors.Is(err, ErrMalformed):
		return report.ReasonMalformed
	case errors.Is(err, ErrKeyMismatch):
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

// IsUnusable reports whether err shows that a file is of no use to anyone.
// Otherwise its owner may well be able to read what we cannot.
func IsUnusable(err error) bool {
	return !slices.Contains([]report.Reason{report.ReasonUnreadable, report.ReasonTooLarge, report.ReasonTimeout, report.ReasonNotVisible}, ReasonFor(err))
}
