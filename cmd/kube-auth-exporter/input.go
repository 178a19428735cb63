package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// progressStep is how many bytes are read between two updates of the progress line.
const progressStep = 16 << 20

// isStandardInput is also true for an empty path, because kingpin passes "-" on as an empty string.
func isStandardInput(path string) bool { return path == "-" || path == "" }

// readInput calls read with the text of a file, or of standard input for "-". If the input starts with a
// byte order mark, it is converted to UTF-8.
func readInput(ctx context.Context, path string, read func(io.Reader) error) error {
	file := os.Stdin
	if !isStandardInput(path) {
		var err error
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
	} else if isTerminal(file) {
		fmt.Fprintln(os.Stderr, "Reading standard input. End it with Ctrl-D.")
	}
	defer showProgress("")

	// A read from a pipe or a terminal ignores ctx, so it gets a goroutine of its own.
	done := make(chan error, 1)
	go func() {
		done <- read(transform.NewReader(&progressReader{Reader: file}, unicode.BOMOverride(transform.Nop)))
	}()
	select {
	case <-ctx.Done():
		return errInterrupted
	case err := <-done:
		if err != nil {
			return fmt.Errorf("%s: %w", file.Name(), err)
		}
		return nil
	}
}

type progressReader struct {
	io.Reader
	read int64
}

func (r *progressReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	before := r.read
	if r.read += int64(n); r.read/progressStep > before/progressStep {
		showProgress(fmt.Sprintf("Reading: %d MiB", r.read>>20))
	}
	return n, err
}
