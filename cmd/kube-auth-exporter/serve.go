package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/alecthomas/kingpin/v2"
	"github.com/prometheus/common/version"
	"github.com/prometheus/exporter-toolkit/web"
	"github.com/prometheus/exporter-toolkit/web/kingpinflag"

	"github.com/kube-auth-exporter/kube-auth-exporter/collector"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

type serveCommand struct {
	web                             *web.FlagConfig
	telemetryPath                   string
	status, statusGiven             bool
	loopbackOnly, loopbackOnlyGiven bool
	auditLog                        string
}

// addServe gives its flags to the whole program, where --help shows them.
func addServe(app *kingpin.Application) command {
	flags := app.Command("serve", withExample(app, "Check on an interval, and serve metrics.", "%s serve --config.file=config.yaml --state.file=state.json"))
	if _, isPlugin := invokedAs(); !isPlugin {
		flags.Default()
	}
	s := &serveCommand{web: kingpinflag.AddFlags(app, ":10078")}
	app.Flag("web.telemetry-path", "The path under which to serve metrics.").Default("/metrics").StringVar(&s.telemetryPath)
	app.Flag("web.status", "Serve the status page. On by default in the cluster scope, off in the node scope.").IsSetByUser(&s.statusGiven).BoolVar(&s.status)
	app.Flag("web.loopback-only", "Answer the status page, its JSON and the reload only on 127.0.0.1 and ::1. "+
		"Other addresses answer an alert's command. On by default in the node scope.").
		IsSetByUser(&s.loopbackOnlyGiven).BoolVar(&s.loopbackOnly)
	app.Flag("audit.log", "The API server's JSON audit log, for serve to follow from its end, or - for standard input.").PlaceHolder("FILE").StringVar(&s.auditLog)
	return func(ctx context.Context, o *options) (exitStatus, error) { return exitHealthy, s.run(ctx, o) }
}

func (s *serveCommand) run(ctx context.Context, o *options) error {
	// First of all, since an unhandled SIGHUP ends the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	favourMemory(o.scope)
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var settings atomic.Pointer[discover.Settings]
	initial, err := loadSettings(o)
	if err != nil {
		return err
	}
	settings.Store(initial)
	watched, err := newScope(ctx, o, o.interval, settings.Load, s.listen(ctx))
	if err != nil {
		return err
	}
	if watched.cluster != nil {
		workers.Go(watched.cluster.Wait)
	}
	checks := engine.New(watched.Options)

	reloader := server.NewReloader(func() error {
		loaded, err := loadSettings(o)
		if err != nil {
			return err
		}
		// Anyone may ask for a reload, so only a change starts any work.
		reopened := watched.client != nil && watched.client.Reopen()
		if !reflect.DeepEqual(loaded, settings.Load()) {
			if watched.cluster != nil {
				watched.cluster.Configure(loaded)
			}
			settings.Store(loaded)
		} else if !reopened {
			return nil
		}
		checks.Replan()
		return nil
	}, time.Now, o.logger)
	routes := server.Options{
		TelemetryPath: s.telemetryPath,
		Gatherer:      server.NewRegistry(collector.New(checks.Report), reloader),
		Ready:         checks.Ready,
		Reload:        reloader.Reload,
		ReloadError:   reloader.Err,
		Logger:        o.logger,
		LoopbackOnly:  s.loopbackOnly || (!s.loopbackOnlyGiven && o.scope == scopeNode),
	}
	if s.status || (!s.statusGiven && o.scope == scopeCluster) {
		routes.Report = checks.Report
	}
	handler, err := server.Handler(routes)
	if err != nil {
		return err
	}

	o.logger.Info("Starting", "scope", o.scope, "version", version.Info(), "build_context", version.BuildContext())
	workers.Go(func() { checks.Run(ctx) })
	workers.Go(func() { followConfig(ctx, o, initial.Files, hangups, reloader) })
	// The chart names the node's address and loopback, which may be the same.
	*s.web.WebListenAddresses = slices.Compact(*s.web.WebListenAddresses)
	return server.ListenAndServe(ctx, handler, s.web, o.logger)
}

// listen returns nil without an audit log. Nothing waits for its reader, since a
// read from a pipe ignores ctx.
func (s *serveCommand) listen(ctx context.Context) *refusal.AuditTracker {
	if s.auditLog == "" {
		return nil
	}
	ledger, log := refusal.NewAuditTracker(time.Now), io.Reader(os.Stdin)
	if s.auditLog != "-" {
		log = host.Follow(ctx, s.auditLog, ledger.SetFailure)
	}
	go ledger.Read(log)
	return ledger
}

// favourMemory suits a process that sleeps most of the time, on every node.
func favourMemory(scope string) {
	runtime.MemProfileRate = 0 // No route serves the profile.
	percent := 40
	if scope == scopeNode {
		percent = 25 // Its heap is so small that a collection costs little.
		if os.Getenv("GOMAXPROCS") == "" {
			runtime.GOMAXPROCS(1) // Each core in use has caches of its own.
		}
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
