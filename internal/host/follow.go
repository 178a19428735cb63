package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// followPause is how long a follower waits at the end of its file.
	followPause = 200 * time.Millisecond
	// tailSize is enough of an audit event to switchTo its time stamps.
	tailSize = 4 << 10
	// backupTime is the layout of TIME in audit-TIME.log, to which the API server renames audit.log.
	backupTime = "2006-01-02T15-04-05.000"
)

// Follow returns what is written to a log from now on, through rotation and truncation, until ctx ends. The
// operator chooses the path, so it is not read through the host root. status is called with the reason why
// the log cannot be read, or with nil.
func Follow(ctx context.Context, path string, status func(error)) io.Reader {
	f := &follower{ctx: ctx, path: path, status: status}
	if info, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		f.atStart, f.skipsAll = info, err != nil
	}
	return f
}

type follower struct {
	ctx    context.Context //nolint:containedctx // An io.Reader is given none.
	path   string
	status func(error)

	// atStart describes the log as it was when Follow was called, and that much of it is skipped. If the log
	// could not be examined then, skipsAll is set, and reading starts at its end.
	atStart  fs.FileInfo
	skipsAll bool

	// log is nil until one has been opened.
	log *openLog
	// midLine is set while the last line that was returned lacks its end.
	midLine bool
}

func (f *follower) Read(buffer []byte) (int, error) {
	for f.ctx.Err() == nil {
		var n int
		var readErr error
		if f.log != nil {
			n, readErr = f.log.read(buffer)
		}
		if n > 0 {
			f.status(nil)
			// A writer that keeps its offset after a truncation leaves a hole, which reads as zeros.
			if n = copy(buffer, bytes.TrimLeft(buffer[:n], "\x00")); n == 0 {
				continue
			}
			f.midLine = buffer[n-1] != '\n'
			return n, nil
		}
		moved, err := f.openNext(readErr)
		f.status(err)
		if !moved {
			select {
			case <-f.ctx.Done():
			case <-time.After(followPause):
			}
		} else if f.midLine && !f.log.isCopy {
			// The rest of that line will never come. End it, so that it is not joined to the next line.
			f.midLine = false
			return copy(buffer, "\n"), nil
		}
	}
	f.switchTo(nil)
	return 0, io.EOF
}

// openNext opens the file to read next, if there is one. readErr is the error of the last read, if any.
func (f *follower) openNext(readErr error) (moved bool, err error) {
	var next *openLog
	switch {
	case f.log == nil:
		next, err = f.openFirst()
	case errors.Is(readErr, errTruncated):
		if next = f.openCopy(); next == nil {
			next, err = openAtStart(f.path)
		}
	case !f.isReplaced():
		return false, readErr
	case !f.log.isRetired:
		f.log.isRetired = true // Its writer gets one more pause to finish.
		return false, nil
	default:
		next, err = f.openSuccessor()
	}
	if err == nil {
		f.switchTo(next)
	}
	return err == nil, err
}

// switchTo closes the present file, and makes log the present one.
func (f *follower) switchTo(log *openLog) {
	if f.log != nil {
		f.log.file.Close()
	}
	f.log = log
}

// isReplaced reports whether the path names another file now. It is false while the path names no file,
// since the old one may still be written to.
func (f *follower) isReplaced() bool {
	named, err := os.Stat(f.path)
	return err == nil && !os.SameFile(f.log.info, named)
}

// openFirst skips what was written before the start.
func (f *follower) openFirst() (*openLog, error) {
	log, err := openAtStart(f.path)
	switch {
	case err != nil:
	case f.skipsAll:
		log.skipTo(log.info.Size())
	case f.atStart != nil && os.SameFile(f.atStart, log.info):
		log.skipTo(f.atStart.Size())
	}
	return log, err
}

// openCopy finds what copytruncate has kept, such as audit.log.1, and opens it
// where reading had got to. It returns nil if there is none.
func (f *follower) openCopy() *openLog {
	isCopyName := func(name string) bool { return strings.HasPrefix(name, filepath.Base(f.path)) }
	for _, info := range f.siblings(isCopyName) {
		if os.SameFile(info, f.log.info) {
			continue
		}
		if log, err := openAtStart(filepath.Join(filepath.Dir(f.path), info.Name())); err == nil {
			if log.skipTo(f.log.offset); log.info.Size() >= log.offset && bytes.Equal(log.tail, f.log.tail) {
				log.isCopy, log.isRetired = true, true
				return log
			}
			log.file.Close()
		}
	}
	return nil
}

// openSuccessor opens the file that was written after the present one, which the
// API server may have rotated too by now.
func (f *follower) openSuccessor() (*openLog, error) {
	// The path is opened before backups are listed, so that no rotation falls between the two.
	current, err := openAtStart(f.path)
	if err != nil {
		return nil, err
	}
	backups := f.siblings(f.isBackupName)
	if i := slices.IndexFunc(backups, func(b fs.FileInfo) bool { return os.SameFile(b, f.log.info) }); i >= 0 {
		backups = backups[i+1:]
	} else if held, err := f.log.file.Stat(); err == nil { // It has been deleted, or renamed by another program.
		backups = slices.DeleteFunc(backups, func(b fs.FileInfo) bool { return !b.ModTime().After(held.ModTime()) })
	} else {
		backups = nil
	}
	for _, info := range backups {
		if backup, err := openAtStart(filepath.Join(filepath.Dir(f.path), info.Name())); err == nil {
			current.file.Close()
			backup.isRetired = true
			return backup, nil
		}
	}
	return current, nil
}

func (f *follower) isBackupName(name string) bool {
	extension := filepath.Ext(f.path)
	stem := strings.TrimSuffix(filepath.Base(f.path), extension)
	stamp, hasStem := strings.CutPrefix(name, stem+"-")
	stamp, hasExtension := strings.CutSuffix(stamp, extension)
	_, err := time.Parse(backupTime, stamp)
	return hasStem && hasExtension && err == nil
}

// siblings are the regular files beside the log whose names match, in order of name.
func (f *follower) siblings(match func(name string) bool) []fs.FileInfo {
	entries, _ := os.ReadDir(filepath.Dir(f.path)) // On failure, only the path itself is followed.
	var found []fs.FileInfo
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !match(entry.Name()) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			found = append(found, info)
		}
	}
	return found
}

var errTruncated = errors.New("it has been truncated")

// openLog is one file of a log, or a pipe.
type openLog struct {
	file   *os.File
	info   fs.FileInfo
	offset int64
	// tail is what came just before offset. A truncation shows in it even when
	// the file has grown back to its old size.
	tail []byte
	// isRetired is set once nothing more will be written to the file. isCopy is set if the file is a copy of
	// the previous one, and so continues its last line.
	isRetired, isCopy bool
}

func openAtStart(path string) (*openLog, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil || info.IsDir() {
		file.Close()
		return nil, cmp.Or(err, errors.New(path+" is a directory"))
	}
	return &openLog{file: file, info: info}, nil
}

func (l *openLog) skipTo(offset int64) {
	if l.info.Mode().IsRegular() {
		l.offset = offset
		l.tail, _ = l.readTail() // On failure the tail is short, and so matches nothing.
	}
}

func (l *openLog) readTail() ([]byte, error) {
	tail := make([]byte, min(l.offset, tailSize))
	n, err := l.file.ReadAt(tail, l.offset-int64(len(tail)))
	return tail[:n], unlessEOF(err)
}

// read returns 0 and no error at the end of the file.
func (l *openLog) read(buffer []byte) (int, error) {
	if !l.info.Mode().IsRegular() {
		n, err := l.file.Read(buffer)
		return n, unlessEOF(err)
	}
	n, err := l.file.ReadAt(buffer, l.offset)
	// Comparing the tail after the read also catches a truncation during the read.
	tail, tailErr := l.readTail()
	if err = cmp.Or(unlessEOF(err), tailErr); err != nil {
		return 0, err
	}
	if int64(len(tail)) < min(l.offset, tailSize) || !bytes.Equal(tail, l.tail) {
		return 0, errTruncated
	}
	tail = append(tail, buffer[max(0, n-tailSize):n]...)
	l.offset, l.tail = l.offset+int64(n), tail[max(0, len(tail)-tailSize):]
	return n, nil
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
