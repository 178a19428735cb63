package report

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"

// Quote returns word as a POSIX shell must be given it to read one literal word.
// The result is one line of visible text, so no word can pose as a command.
func Quote(word string) string {
	// zsh expands a leading "=" to the path of a command.
	if word != "" && word[0] != '=' && strings.Trim(word, plain) == "" {
		return word
	}
	var quoted strings.Builder
	for word != "" {
		r, size := utf8.DecodeRuneInString(word)
		switch {
		case r == '\'':
			quoted.WriteString(`'\''`)
		case unicode.IsGraphic(r) && r != utf8.RuneError:
			quoted.WriteRune(r)
		default:
			// Only digits go inside $'', so a shell that predates it misreads
			// the word and runs nothing.
			for _, b := range []byte(word[:size]) {
				fmt.Fprintf(&quoted, `'$'\%03o''`, b)
			}
		}
		word = word[size:]
	}
	return "'" + quoted.String() + "'"
}
