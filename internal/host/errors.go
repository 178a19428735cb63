package host

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var (
	// ErrDangling is for a symlink whose target is missing. It wraps fs.ErrNotExist.
	ErrDangling = fmt.Errorf("dangling symlink: %w", fs.ErrNotExist)
	// errNotRegular is for a directory, FIFO, socket or device, which is never read.
	errNotRegular = errors.New("not a regular file")
	// ErrTooLarge is for input that exceeds a limit.
	ErrTooLarge = errors.New("too large")
	// ErrEmpty is for an empty file. In a message, it follows the file's name.
	ErrEmpty = errors.New("is empty")
	// ErrMalformed is for a file that cannot be parsed. In a message, it follows the file's name.
	ErrMalformed = errors.New("is malformed")
	// ErrKeyMismatch is for a certificate with the wrong key. In a message, it stands between their names.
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

// cause unwraps any PathError, since its path is the exporter's and not the host's.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return cause(pathErr.Err)
	}
	return err
}

// IsUnusable reports whether err shows that no program can use a file. If it is false, the file's owner may
// be able to read what the exporter cannot.
func IsUnusable(err error) bool {
	switch ReasonFor(err) {
	case report.ReasonUnreadable, report.ReasonTooLarge, report.ReasonTimeout, report.ReasonNotVisible:
		return false
	}
	return true
}
