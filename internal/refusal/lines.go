package refusal

import (
	"bufio"
	"errors"
	"io"
)

// MaxLine is the longest line that is read.
const MaxLine = 1 << 20

// Lines calls visit for each line of log, and reuses text between calls.
// A line longer than MaxLine is passed in parts, which all have the same number.
func Lines(log io.Reader, visit func(number int, text []byte, isWhole bool)) error {
	reader := bufio.NewReaderSize(log, MaxLine)
	for number, isRest := 1, false; ; {
		text, err := reader.ReadSlice('\n')
		isCut := errors.Is(err, bufio.ErrBufferFull)
		if len(text) > 0 {
			visit(number, text, !isCut && !isRest)
		}
		isRest = isCut
		switch {
		case isCut:
		case err == nil:
			number++
		case errors.Is(err, io.EOF):
			return nil
		default:
			return err
		}
	}
}
