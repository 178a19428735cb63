// Command kube-auth-exporter checks that the components of a Kubernetes cluster
// can authenticate, and have the permissions that they need. It only declares flags and wires
// the other packages together, so it may import any of them. docs/architecture.md lists their layers.
//
// Older tools issued certificates with negative serial numbers. Those certificates still work, so they must parse.
//
//go:debug x509negativeserial=1
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/promslog"
	"github.com/prometheus/common/version"
	"k8s.io/klog/v2"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const program = "kube-auth-exporter"

// exitStatus follows the convention of monitoring plugins.
type exitStatus int

const (
	exitHealthy exitStatus = 0
	exitWarning exitStatus = 1
	exitFailing exitStatus = 2
	exitUnknown exitStatus = 3 // Also bad usage, and any error.
)

const exitsLikeCheck = "The exit status is the same as for check."

// command runs a subcommand once its flags have been parsed.
type command func(ctx context.Context, common *options) (exitStatus, error)

func main() {
	status, err := run(os.Args[1:])
	if err != nil {
		name, _ := invokedAs()
		fmt.Fprintf(os.Stderr, "%s: %s\n", name, strings.Join(report.EscapeLines(err.Error()), "\n"))
		status = exitUnknown
	}
	os.Exit(int(status))
}

// newApp declares the flags and the commands.
func newApp(name string) (*kingpin.Application, *options, map[string]command) {
	app := kingpin.New(name,
		"Checks that the components of a Kubernetes cluster can authenticate, and have the permissions that they need.")
	app.Version(version.Print(program)).UsageWriter(os.Stdout).HelpFlag.Short('h')
	common := addOptions(app)
	return app, common, map[string]command{
		"serve":        addServe(app),
		"check":        addCheck(app),
		"certificates": addCertificates(app),
		"explain":      addExplain(app),
		"snapshot":     addSnapshot(app),
		"diff":         addDiff(app),
		"preflight":    addPreflight(app),
		"completion":   addCompletion(app),
	}
}

func run(args []string) (exitStatus, error) {
	name, _ := invokedAs()
	app, common, commands := newApp(name)
	chosen, err := app.Parse(withoutPartialCommand(args))
	if err == nil {
		err = cmp.Or(common.validate(), common.validateContexts(chosen))
	}
	if err != nil {
		return exitUnknown, fmt.Errorf("%w; try --help", err)
	}

	common.logger = promslog.New(&common.log)
	klog.SetSlogLogger(common.logger)
	if common.configCheck {
		return exitHealthy, checkConfig(common)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	return commands[chosen](ctx, common)
}

// invokedAs returns the name by which the user ran this program. kubectl finds a plugin by its file name.
func invokedAs() (name string, isPlugin bool) {
	if plugin, isPlugin := strings.CutPrefix(filepath.Base(os.Args[0]), "kubectl-"); isPlugin {
		return "kubectl " + strings.NewReplacer("-", " ", "_", "-").Replace(plugin), true
	}
	return program, false
}

// addCommand adds a subcommand whose help ends with an example, in which %s stands for the program.
func addCommand(app *kingpin.Application, name, help, example string) *kingpin.CmdClause {
	return app.Command(name, help+"\n\n  "+strings.ReplaceAll(example, "%s", app.Name))
}
