package main

//go:generate go test -run TestReferenceIsCurrent . -update

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kingpin/v2"
	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the reference of commands and flags")

const referencePath = "../../docs/commands.md"

const referenceHead = `# Commands and flags

<!-- Generated from cmd/kube-auth-exporter by ` + "`make generate`" + `. -->

| Exit status | Meaning |
|---|---|
| 0 | Healthy. |
| 1 | Warning. |
| 2 | Failing. |
| 3 | Unknown, nothing checked, bad usage or an invalid configuration. |

If results differ, failing outranks unknown, and unknown outranks warning.
`

func TestReferenceIsCurrent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("some flags exist only on Linux")
	}
	app, _, _ := newApp(program)
	want := reference(app.Model())
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(referencePath)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("%s is out of date, run `make generate` (-code +file):\n%s", referencePath, diff)
	}
}

// reference lists a flag that several commands share only once.
func reference(app *kingpin.ApplicationModel) string {
	var page strings.Builder
	page.WriteString(referenceHead + "\n| Command | What it does |\n|---|---|\n")
	var rows []string
	commandsOf := map[string][]string{}
	for _, command := range app.Commands {
		help, _, _ := strings.Cut(command.Help, "\n")
		help = strings.TrimSuffix(help, " "+exitsLikeCheck)
		if command.Default {
			help += " This is the default command."
		}
		usage := command.Name
		if len(command.Args) > 0 {
			usage += " " + command.ArgSummary()
		}
		fmt.Fprintf(&page, "| `%s` | %s |\n", usage, help)
		for _, row := range flagRows(command.Flags) {
			if commandsOf[row] == nil {
				rows = append(rows, row)
			}
			commandsOf[row] = append(commandsOf[row], command.Name)
		}
	}
	page.WriteString("\n## Flags of all commands\n\nTurn a switch off with `--no-NAME`.\n\n| Flag | Meaning |\n|---|---|\n")
	for _, row := range flagRows(app.Flags) {
		page.WriteString(row + "\n")
	}
	page.WriteString("\n## Flags of some commands\n\n| Flag | Meaning | Commands |\n|---|---|---|\n")
	slices.Sort(rows)
	for _, row := range rows {
		fmt.Fprintf(&page, "%s %s |\n", row, strings.Join(commandsOf[row], ", "))
	}
	return page.String()
}

func flagRows(flags []*kingpin.FlagModel) (rows []string) {
	for _, f := range flags {
		if f.Hidden || f.Name == "help" {
			continue
		}
		name, help := "`--"+f.Name, f.Help
		if !f.IsBoolFlag() {
			name += "=" + strings.ReplaceAll(f.FormatPlaceHolder(), "|", `\|`)
		}
		if name += "`"; f.Short != 0 {
			name += fmt.Sprintf(", `-%c`", f.Short)
		}
		if f.Envar != "" {
			help += " Also `$" + f.Envar + "`."
		}
		rows = append(rows, "| "+name+" | "+help+" |")
	}
	return rows
}
