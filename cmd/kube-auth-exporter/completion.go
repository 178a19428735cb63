package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/alecthomas/kingpin/v2"
)

func addCompletion(app *kingpin.Application) command {
	flags := addCommand(app, "completion",
		"Print a shell script that completes commands and flags.", "source <(%s completion bash)")
	scripts := map[string]string{"bash": kingpin.BashCompletionTemplate, "zsh": kingpin.ZshCompletionTemplate}
	shell := flags.Arg("shell", "The shell: bash or zsh.").Required().HintOptions("bash", "zsh").Enum("bash", "zsh")
	return func(context.Context, *options) (exitStatus, error) {
		_, err := fmt.Print(strings.ReplaceAll(scripts[*shell], "{{.App.Name}}", filepath.Base(os.Args[0])))
		return exitHealthy, err
	}
}

// withoutPartialCommand drops a command name that is still being completed, and leaves it to the shell to
// match. kingpin would parse the partial name as an argument of the default command.
func withoutPartialCommand(args []string) []string {
	if last := len(args) - 1; last == 1 && args[0] == "--completion-bash" && !strings.HasPrefix(args[last], "-") {
		return args[:last]
	}
	return args
}
