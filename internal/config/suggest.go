package config

import (
	"fmt"
	"regexp"
	"strings"
)

// wordPattern fits names of the schema and of Kubernetes. Keys and tokens are
// longer, or have digits.
var wordPattern = regexp.MustCompile(`^[A-Za-z/*][A-Za-z_./-]{0,39}$`)

// quoteIfWord returns a space and text in quotes, or nothing if text could be
// a secret.
func quoteIfWord(text string) string {
	if !wordPattern.MatchString(text) {
		return ""
	}
	return fmt.Sprintf(" %q", text)
}

// joinWords returns "a, b or c".
func joinWords[T ~string](words []T, conjunction string) string {
	var text strings.Builder
	for i, word := range words {
		if i > 0 && i == len(words)-1 {
			text.WriteString(" " + conjunction + " ")
		} else if i > 0 {
			text.WriteString(", ")
		}
		text.WriteString(string(word))
	}
	return text.String()
}

// didYouMean returns a clause to end a message with, if text is a near miss.
func didYouMean[T ~string](text T, candidates []T) string {
	if meant := nearest(text, candidates); meant != "" {
		return fmt.Sprintf("; did you mean %q?", meant)
	}
	return ""
}

// nearest is Nearest for text that could be a secret. It suggests nothing unless
// text looks like a word.
func nearest[T ~string](text T, candidates []T) T {
	if !wordPattern.MatchString(string(text)) {
		return ""
	}
	return Nearest(text, candidates)
}

// Nearest returns the candidate that text is most likely a typo of, or "".
func Nearest[T ~string](text T, candidates []T) T {
	var best T
	// Allow one typo in a short word, and two in a longer one.
	limit := min(2, 1+len(text)/6)
	for _, candidate := range candidates {
		if len(text)-len(candidate) > limit || len(candidate)-len(text) > limit {
			continue
		}
		if d := editDistance(strings.ToLower(string(text)), strings.ToLower(string(candidate))); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best
}

// editDistance counts insertions, deletions, replacements and swaps of neighbours.
func editDistance(a, b string) int {
	var twoUp, up []int
	for i := range len(a) + 1 {
		row := make([]int, len(b)+1)
		for j := range row {
			switch {
			case i == 0 || j == 0:
				row[j] = i + j
			case a[i-1] == b[j-1]:
				row[j] = up[j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = 1 + min(twoUp[j-2], up[j], row[j-1])
			default:
				row[j] = 1 + min(up[j-1], up[j], row[j-1])
			}
		}
		twoUp, up = up, row
	}
	return up[len(b)]
}
