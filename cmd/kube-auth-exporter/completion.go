package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/alecthomas/kingpin/v2"
)

// invokedAs is how a user runs this program. kubectl finds a plugin by its file's name.
func invokedAs() (name string, isPlugin bool) {
	if plugin, isPlugin := strings.CutPrefix(filepath.Base(os.Args[0]), "kubectl-"); isPlugin {
		return "kubectl " + strings.NewReplacer("-", " ", "_", "-").Replace(plugin), true
	}
	return program, false
}

// withExample returns a command's help. In example, %s stands for the program.
func withExample(app *kingpin.Application, help, example string) string {
	return help + "\n\n  " + strings.ReplaceAll(example, "%s", app.Name)
}

func addCompletion(app *kingpin.Application) command {
	flags := app.Command("completion", withExample(app, "Write a script that completes commands and flags in a shell.", "source <(%s completion bash)"))
	shell := flags.Arg("shell", "bash or zsh.").Required().HintOptions("bash", "zsh").Enum("bash", "zsh")
	return func(context.Context, *options) (exitStatus, error) {
		script := map[string]string{"bash": kingpin.BashCompletionTemplate, "zsh": kingpin.ZshCompletionTemplate}[*shell]
		_, err := fmt.Print(strings.ReplaceAll(script, "{{.App.Name}}", filepath.Base(os.Args[0])))
		return exitHealthy, err
	}
}

// withoutHalfWord leaves it to the shell to match the word being completed:
// kingpin takes half a command's name for an argument of the default command.
func withoutHalfWord(args []string) []string {
	if last := len(args) - 1; last == 1 && args[0] == "--completion-bash" && !strings.HasPrefix(args[last], "-") {
		return args[:last]
	}
	return args
}
