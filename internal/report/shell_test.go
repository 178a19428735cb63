package report

import (
	"os/exec"
	"strings"
	"testing"
)

func TestShellReadsBackTheSameWords(t *testing.T) {
	words := []string{"", "a b", "it's", `"`, "$HOME", "$(echo x)", "`echo x`", "a;b", "*", "~", "#", `\`, "é", "{a,b}", "--user=system:node:a"}
	output, err := exec.Command("sh", "-c", NewCommand(append([]string{"printf", "%s|"}, words...)...).Line).Output()
	if want := strings.Join(words, "|") + "|"; err != nil || string(output) != want {
		t.Errorf("got %q, %v; want %q", output, err, want)
	}
}

func TestOnlyWhatNeedsQuotesGetsThem(t *testing.T) {
	if got, want := NewCommand("kubectl", "--user=system:node:a", "/a/b.crt", "=ls").Line, "kubectl --user=system:node:a /a/b.crt '=ls'"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAWordNeverStartsALine(t *testing.T) {
	words := []string{"two\nlines\n", "\r7", "it's\x1b[2J", "a\u2028b", "\xff"}
	command := NewCommand(append([]string{"printf", "%s|"}, words...)...).Line
	if strings.ContainsFunc(command, func(r rune) bool { return r < ' ' || r > '~' }) {
		t.Errorf("%q is not one visible line", command)
	}
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("no bash to read it back")
	}
	output, err := exec.Command("bash", "-c", command).Output()
	if want := strings.Join(words, "|") + "|"; err != nil || string(output) != want {
		t.Errorf("got %q, %v; want %q", output, err, want)
	}
}
