// Command kube-auth-exporter says whether the parts of a Kubernetes cluster
// can still prove who they are, and still do what they must.
//
// Older tools made certificates with negative serial numbers, which still work.
//
//go:debug x509negativeserial=1
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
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

// command is a subcommand whose flags have been parsed.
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

func run(args []string) (exitStatus, error) {
	name, _ := invokedAs()
	app := kingpin.New(name, "Says whether the parts of a Kubernetes cluster can still log in and do their work.")
	app.Version(version.Print(program)).UsageWriter(os.Stdout).HelpFlag.Short('h')
	common := addOptions(app)
	commands := map[string]command{
		"serve":        addServe(app),
		"check":        addCheck(app),
		"certificates": addCertificates(app),
		"explain":      addExplain(app),
		"snapshot":     addSnapshot(app),
		"diff":         addDiff(app),
		"preflight":    addPreflight(app),
		"completion":   addCompletion(app),
	}
	chosen, err := app.Parse(withoutHalfWord(args))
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
