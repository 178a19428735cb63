package host

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// followPause is how long a follower waits at the end of its file.
const followPause = 200 * time.Millisecond

// Follow returns what is written to a log from now on, through rotation and
// truncation, until ctx ends. The log is the operator's own choice, and so is not
// read through the host root. status gets the outcome of each attempt to open it.
func Follow(ctx context.Context, path string, status func(error)) io.Reader {
	f := &follower{ctx: ctx, path: path, status: status}
	if info, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		f.past, f.skipsAll = info, err != nil
	}
	return f
}

type follower struct {
	ctx    context.Context //nolint:containedctx // An io.Reader is given none.
	path   string
	status func(error)

	// past describes the log as it was at the start, and that much of it is skipped.
	// If it could not be examined, skipsAll is set, and reading starts at its end.
	past     fs.FileInfo
	skipsAll bool

	file   *os.File
	offset int64
	// replaced is set once the path names another file. This one then gets a last read.
	replaced bool
}

func (f *follower) Read(buffer []byte) (int, error) {
	for f.ctx.Err() == nil {
		if f.file == nil {
			f.status(f.open())
		}
		if f.file != nil {
			if n, err := f.file.Read(buffer); n > 0 {
				f.offset += int64(n)
				return n, nil
			} else if f.replaced || !errors.Is(err, io.EOF) {
				f.close()
			} else {
				f.noticeChange()
			}
		}
		select {
		case <-f.ctx.Done():
		case <-time.After(followPause):
		}
	}
	f.close()
	return 0, io.EOF
}

func (f *follower) open() error {
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	f.file, f.offset, f.replaced = file, 0, false
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = errors.New(f.path + " is a directory")
	case !info.Mode().IsRegular():
	case f.skipsAll:
		f.offset, err = file.Seek(0, io.SeekEnd)
	case f.past != nil && os.SameFile(f.past, info):
		f.offset, err = file.Seek(f.past.Size(), io.SeekStart)
	}
	if err != nil {
		f.close()
		return err
	}
	f.past, f.skipsAll = nil, false
	return nil
}

func (f *follower) noticeChange() {
	held, err := f.file.Stat()
	named, missing := os.Stat(f.path)
	switch {
	case err != nil, missing == nil && !os.SameFile(held, named):
		f.replaced = true
	case held.Mode().IsRegular() && held.Size() < f.offset:
		f.offset, _ = f.file.Seek(0, io.SeekStart)
	}
}

func (f *follower) close() {
	if f.file != nil {
		f.file.Close()
		f.file = nil
	}
}
