package report

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const shellSafe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"

// Quote quotes word so that a POSIX shell reads it as one literal argument. The result is a single line of
// visible text, so that no part of it can look like a command.
func Quote(word string) string {
	// zsh expands a leading "=" to the path of a command.
	if word != "" && word[0] != '=' && strings.Trim(word, shellSafe) == "" {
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
			// Only octal escapes go inside $'', so that a shell without that syntax misreads the word but runs nothing.
			for _, b := range []byte(word[:size]) {
				fmt.Fprintf(&quoted, `'$'\%03o''`, b)
			}
		}
		word = word[size:]
	}
	return "'" + quoted.String() + "'"
}
