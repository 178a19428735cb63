package report

import (
	"bytes"
	"fmt"
)

const noBreakSpace = "\u00a0"

// YAMLHint returns a clause to append to a syntax error that comes from copying and pasting, or nothing.
// A parser reports those in unhelpful words, and often at another line. The clause quotes none
// of text, whose first line has the given number.
func YAMLHint(text []byte, number int) string {
	for line := range bytes.Lines(text) {
		content := bytes.TrimLeft(line, " ")
		switch {
		case bytes.HasPrefix(line, []byte("```")):
			return fmt.Sprintf("; line %d is a Markdown fence, so remove it", number)
		case bytes.HasPrefix(content, []byte("\t")):
			return fmt.Sprintf("; line %d is indented with a tab, so indent with spaces", number)
		case bytes.HasPrefix(content, []byte(noBreakSpace)), bytes.Contains(line, []byte(":"+noBreakSpace)):
			return fmt.Sprintf("; line %d has a no-break space, so type a plain one there", number)
		}
		number++
	}
	return ""
}
