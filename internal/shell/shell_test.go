package shell

import (
	"os/exec"
	"strings"
	"testing"
)

func TestShellReadsBackTheSameWords(t *testing.T) {
	words := []string{"", "a b", "it's", `"`, "$HOME", "$(echo x)", "`echo x`", "a;b", "*", "~", "#", `\`, "two\nlines", "é", "{a,b}", "--user=system:node:a"}
	output, err := exec.Command("sh", "-c", Command(append([]string{"printf", "%s|"}, words...)...)).Output()
	if want := strings.Join(words, "|") + "|"; err != nil || string(output) != want {
		t.Errorf("got %q, %v; want %q", output, err, want)
	}
}

func TestOnlyWhatNeedsQuotesGetsThem(t *testing.T) {
	if got, want := Command("kubectl", "--user=system:node:a", "/a/b.crt", "=ls"), "kubectl --user=system:node:a /a/b.crt '=ls'"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
