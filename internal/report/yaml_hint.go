package report

import (
	"bytes"
	"fmt"
)

const noBreakSpace = "\u00a0"

// YAMLHint returns a clause to append to a syntax error if text has a typical copy-and-paste mistake, and
// otherwise "". Parsers describe these mistakes badly, and often at the wrong line. number is the line
// number of the first line of text. The clause never quotes text, which may be secret.
func YAMLHint(text []byte, number int) string {
	for line := range bytes.Lines(text) {
		content := bytes.TrimLeft(line, " ")
		switch {
		case bytes.HasPrefix(line, []byte("```")):
			return fmt.Sprintf("; line %d is a Markdown fence, so remove it", number)
		case bytes.HasPrefix(content, []byte("\t")):
			return fmt.Sprintf("; line %d is indented with a tab, so indent with spaces", number)
		case bytes.HasPrefix(content, []byte(noBreakSpace)), bytes.Contains(line, []byte(":"+noBreakSpace)):
			return fmt.Sprintf("; line %d has a no-break space, so replace it with a plain space", number)
		}
		number++
	}
	return ""
}
