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
	// Cautions are to be weighed before Commands are pasted.
	Cautions []string
	// Review are objects to read and to apply by hand, where a command is withheld.
	Review   []runtime.Object
	Commands []Command
	// Printed is the whole of a fix that was read from a snapshot, as it was written.
	Printed string
}

// Command is one line for a shell.
type Command struct {
	// Line has every word quoted already: see Words.
	Line string
	// Otherwise is another such line, for when the first fails.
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

// NewCommand returns the command of these words, which may come from a cluster.
func NewCommand(words ...string) Command {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return Command{Line: strings.Join(quoted, " ")}
}

// With returns c reading objects from its standard input.
func (c Command) With(objects ...runtime.Object) Command {
	c.Input = objects
	return c
}

// IntoExplain returns c with its output piped to the command explain.
func (c Command) IntoExplain() Command { return Command{Line: c.Line + intoExplain} }

const intoExplain = " | kube-auth-exporter explain"

// WithClusterFlags returns f with flags, which choose a cluster, on each command that talks to one.
func (f Fix) WithClusterFlags(flags ...string) Fix {
	chosen := NewCommand(flags...).Line
	aim := func(line string) string {
		// Only the ends of a line are sure to be outside the quotes of a name.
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
		f.Commands[i].Line, f.Commands[i].Otherwise = aim(f.Commands[i].Line), aim(f.Commands[i].Otherwise)
	}
	for i, advice := range f.Advice {
		// Advice has its commands between backticks.
		parts := strings.Split(advice, "`")
		for j := 1; j < len(parts); j += 2 {
			parts[j] = aim(parts[j])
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

// Prose returns what is to be read. A name's line break cannot start a line of
// its own, where it would pass for a command.
func (f Fix) Prose() string {
	lines := slices.Clone(f.Advice)
	for _, caution := range f.Cautions {
		lines = append(lines, "Caution: "+caution)
	}
	for i, line := range lines {
		lines[i] = strings.ReplaceAll(line, "\n", `\n`)
	}
	// As comments they do nothing if they are pasted.
	for line := range strings.Lines(YAML(f.Review...)) {
		lines = append(lines, "# "+strings.TrimSuffix(line, "\n"))
	}
	return strings.Join(lines, "\n")
}

// Script returns what is to be pasted.
func (f Fix) Script() string {
	var lines []string
	commands := slices.SortedStableFunc(slices.Values(f.Commands), func(a, b Command) int { return int(a.Stage - b.Stage) })
	for i, command := range commands {
		line := command.Line
		if command.Otherwise != "" {
			line += " || " + command.Otherwise
		}
		if command.Stage != 0 && i < len(commands)-1 {
			line += " &&"
		}
		if command.Input != nil {
			// The quotes keep the shell out of the text.
			line += " <<'EOF'\n" + YAML(command.Input...) + "EOF"
		}
		lines = append(lines, line)
	}
	return f.Printed + strings.Join(lines, "\n")
}

func (f Fix) String() string { return strings.TrimSpace(f.Prose() + "\n" + f.Script()) }

// MarshalText makes a fix one string in JSON.
func (f Fix) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText keeps a stored fix as it stands.
func (f *Fix) UnmarshalText(text []byte) error {
	*f = Fix{Printed: string(text)}
	return nil
}

// Lines returns text, which a profile or the configuration wrote, as advice.
func Lines(text string) Fix {
	return Fix{Advice: strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })}
}
