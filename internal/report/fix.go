package report

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// Fix is what to do about a problem. It stays data until it is written out, and
// nothing reads the text back.
type Fix struct {
	// Advice has a line for each thing to do.
	Advice []string
	// Cautions are to be read before Commands are run.
	Cautions []string
	// Review has objects to read and apply by hand, when a command is withheld.
	Review   []runtime.Object
	Commands []Command
	// Printed is the full text of a fix that was read from a snapshot.
	Printed string
}

// Command is one line for a shell.
type Command struct {
	// Line has every argument quoted already, as NewCommand does.
	Line string
	// Otherwise is a second line, which runs if the first fails.
	Otherwise string
	// Input goes to the command's standard input, as YAML.
	Input []runtime.Object
	// Stage is zero for a command that stands alone.
	Stage Stage
}

// Advise returns a fix of advice and, if there are any, the commands that follow it.
func Advise(advice string, commands ...Command) Fix {
	return Fix{Advice: []string{advice}, Commands: commands}
}

// NewCommand quotes args, which may be untrusted, and joins them into a command.
func NewCommand(args ...string) Command {
	quoted := make([]string, len(args))
	for i, arg := range args {
		quoted[i] = Quote(arg)
	}
	return Command{Line: strings.Join(quoted, " ")}
}

// With returns c reading objects from its standard input.
func (c Command) With(objects ...runtime.Object) Command {
	c.Input = objects
	return c
}

// IntoExplain returns c with its output piped to the explain command.
func (c Command) IntoExplain() Command { return Command{Line: c.Line + intoExplain} }

const intoExplain = " | kube-auth-exporter explain"

// WithClusterFlags returns f with flags, which select a cluster, added to each kubectl, oc and explain command.
func (f Fix) WithClusterFlags(flags ...string) Fix {
	chosen := NewCommand(flags...).Line
	addFlags := func(line string) string {
		// Only the start and the end of a line are certain to be outside a quoted argument.
		program, rest, _ := strings.Cut(line, " ")
		if (program != "kubectl" && program != "oc") || strings.HasPrefix(rest, "--kubeconfig") {
			return line
		} else if strings.HasSuffix(rest, intoExplain) {
			rest += " " + chosen
		}
		return program + " " + chosen + " " + rest
	}
	f.Advice, f.Commands = slices.Clone(f.Advice), slices.Clone(f.Commands)
	for i := range f.Commands {
		f.Commands[i].Line, f.Commands[i].Otherwise = addFlags(f.Commands[i].Line), addFlags(f.Commands[i].Otherwise)
	}
	for i, advice := range f.Advice {
		// Advice has its commands between backticks.
		parts := strings.Split(advice, "`")
		for j := 1; j < len(parts); j += 2 {
			parts[j] = addFlags(parts[j])
		}
		f.Advice[i] = strings.Join(parts, "`")
	}
	return f
}

// And returns f followed by whatever other adds to it.
func (f Fix) And(other Fix) Fix {
	f.Advice, f.Cautions = union(f.Advice, other.Advice), union(f.Cautions, other.Cautions)
	f.Review = slices.Concat(f.Review, other.Review)
	for _, command := range other.Commands {
		if command.Input != nil || !slices.ContainsFunc(f.Commands, func(c Command) bool { return c.Line == command.Line }) {
			f.Commands = append(slices.Clip(f.Commands), command)
		}
	}
	return f
}

func union(lines, more []string) []string {
	for _, line := range more {
		if line != "" && !slices.Contains(lines, line) {
			lines = append(slices.Clip(lines), line)
		}
	}
	return lines
}

// Prose returns the part of f that is to be read. Line breaks within a line are escaped, so that a name
// cannot start a line that looks like a command.
func (f Fix) Prose() string {
	lines := slices.Clone(f.Advice)
	for _, caution := range f.Cautions {
		lines = append(lines, "Caution: "+caution)
	}
	for i, line := range lines {
		lines[i] = strings.ReplaceAll(line, "\n", `\n`)
	}
	// The objects are commented out, so that pasting them does nothing.
	for line := range strings.Lines(YAML(f.Review...)) {
		lines = append(lines, "# "+strings.TrimSuffix(line, "\n"))
	}
	return strings.Join(lines, "\n")
}

// Script returns the part of f that is to be pasted into a shell.
func (f Fix) Script() string {
	var lines []string
	commands := slices.Clone(f.Commands)
	slices.SortStableFunc(commands, func(a, b Command) int { return int(a.Stage - b.Stage) })
	for i, command := range commands {
		line := command.Line
		if command.Otherwise != "" {
			line += " || " + command.Otherwise
		}
		if command.Stage != 0 && i < len(commands)-1 {
			line += " &&"
		}
		if command.Input != nil {
			// Quoting EOF stops the shell from expanding the text.
			line += " <<'EOF'\n" + YAML(command.Input...) + "EOF"
		}
		lines = append(lines, line)
	}
	return f.Printed + strings.Join(lines, "\n")
}

func (f Fix) String() string { return strings.TrimSpace(f.Prose() + "\n" + f.Script()) }

// MarshalText makes a fix one string in JSON.
func (f Fix) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText keeps the text of a stored fix without parsing it.
func (f *Fix) UnmarshalText(text []byte) error {
	*f = Fix{Printed: string(text)}
	return nil
}

// Lines returns a fix with each line of text, from a profile or the configuration, as advice.
func Lines(text string) Fix {
	return Fix{Advice: strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })}
}

// CredentialFixes are the ways to repair one credential. Each also restarts the processes that use it.
type CredentialFixes struct {
	// Renew signs the same credential again, which repairs its dates and its issuer.
	Renew Fix
	// Reissue creates a new credential, whatever is there now.
	Reissue Fix
	// Restart makes the process load a file that is already correct.
	Restart Fix
	// Batch is set when one fix renews this credential together with others.
	Batch *Batch
}

// SingleFix returns the fixes of a credential that has the same fix for every fault.
func SingleFix(fix Fix) CredentialFixes {
	return CredentialFixes{Renew: fix, Reissue: fix, Restart: fix}
}

// Batch is a set of certificates that one fix renews. Batches with the same name are the same set.
type Batch struct {
	Name string
	Fix  Fix
}

// Stage orders the commands of merged fixes, so that nothing restarts before every file is repaired. If a
// command with a stage fails, the commands after it do not run.
type Stage int

// The stages.
const (
	StageRepair Stage = iota + 1
	StageRestart
)
