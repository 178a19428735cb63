package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// partialInfix is in the name of a file that is still being written.
const partialInfix = ".partial-"

// stateFile stores the history in the file at this path.
type stateFile string

func (f stateFile) String() string { return "state file " + string(f) }

func (stateFile) target() string { return "state file" }

func (stateFile) pack(plain []byte) ([]byte, bool) { return plain, true }

func (stateFile) unpack(data []byte) (io.Reader, error) { return bytes.NewReader(data), nil }

func (stateFile) accessFix() report.Fix {
	return report.Advise("Make room for --state.file, in a directory that the exporter may write to.")
}

func (f stateFile) read(context.Context) ([]byte, error) {
	file, err := os.Open(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxStateSize+1))
}

// write is atomic: a crash of the process or the machine leaves either the old file or the new file.
func (f stateFile) write(ctx context.Context, data, old []byte) error {
	dir, err := os.Open(filepath.Dir(string(f)))
	if err != nil {
		return err
	}
	defer dir.Close()
	// Replicas may use the same file. On a file system without locks, only the comparison below protects them.
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return errConflict
	}
	// Remove the partial files that killed processes have left.
	prefix := filepath.Base(string(f)) + partialInfix
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if strings.HasPrefix(name, prefix) {
			_ = os.Remove(filepath.Join(dir.Name(), name))
		}
	}
	if current, err := f.read(ctx); err == nil && !bytes.Equal(current, old) {
		return errConflict
	}
	file, err := os.CreateTemp(dir.Name(), prefix+"*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), string(f))
}

func (f stateFile) setAside() (string, report.Fix) {
	aside := string(f) + ".set-aside-" + time.Now().UTC().Format("20060102T150405.000")
	if info, err := os.Lstat(string(f)); err == nil && info.Mode().IsRegular() && os.Rename(string(f), aside) == nil {
		return aside, report.Fix{}
	}
	return "", report.Advise("Move it away, or give --state.file another path.")
}
