package report

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape makes untrusted text safe to print within one line of a terminal.
// Line breaks, control and bidi characters, and bytes that are not UTF-8 are
// shown as Go escapes such as \n and \x1b, so that nothing is hidden either.
func Escape(text string) string {
	if !strings.ContainsFunc(text, isUnsafe) {
		return text
	}
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if !isUnsafe(r) {
			safe.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			safe.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return safe.String()
}

func isUnsafe(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError }

// EscapeLines is Escape for text that is meant to span lines.
func EscapeLines(text string) []string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Escape(line)
	}
	return lines
}
