//go:build e2e

package promises

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// flagLine matches where help declares a flag, and not where a description mentions one.
var flagLine = regexp.MustCompile(`(?m)^ {2,8}(?:(-\w), )?(--(?:\[no-\])?[\w.-]+)`)

func TestTheCommandLine(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "kube-auth-exporter")
	run(t, "make", "-C", "../..", "build", "BINARY="+binary)

	global := slices.Concat(promised(t, "global-flags.txt")...)
	for _, line := range promised(t, "commands.txt") {
		command, own := line[0], line[1:]
		t.Run(command+" has its flags", func(t *testing.T) {
			help := run(t, binary, "help", command)
			if !strings.Contains(help, "usage: kube-auth-exporter "+command) {
				t.Fatalf("the command is gone:\n%s", help)
			}
			declared := slices.Concat(flagLine.FindAllStringSubmatch(help, -1)...)
			for _, flag := range slices.Concat(global, own) {
				if !slices.Contains(declared, flag) {
					t.Errorf("%s is gone", flag)
				}
			}
		})
	}

	configs, err := filepath.Glob(release + "configs/*.yaml")
	if len(configs) == 0 {
		t.Fatalf("no configs, error %v", err)
	}
	for _, path := range configs {
		t.Run(filepath.Base(path)+" is valid", func(t *testing.T) { run(t, binary, "--config.check", "--config.file", path) })
	}
}
