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

// addServe adds its flags to the application instead of the subcommand, so that the top-level --help shows them.
func addServe(app *kingpin.Application) command {
	flags := addCommand(app, "serve", "Run the checks on an interval, and serve the results as metrics.",
		"%s serve --config.file=config.yaml --state.file=state.json")
	if _, isPlugin := invokedAs(); !isPlugin {
		flags.Default()
	}
	s := &serveCommand{web: kingpinflag.AddFlags(app, ":10078")}
	app.Flag("web.telemetry-path", "The path under which to serve metrics.").
		Default("/metrics").StringVar(&s.telemetryPath)
	app.Flag("web.status", "Serve the status page. On by default in the cluster scope, and off in the node scope.").
		IsSetByUser(&s.statusGiven).BoolVar(&s.status)
	app.Flag("web.loopback-only", "Serve the status page, its JSON and /-/reload only on 127.0.0.1 and ::1; "+
		"other addresses still serve metrics, health checks, runbooks and /status.txt?id=ID. "+
		"On by default in the node scope.").
		IsSetByUser(&s.loopbackOnlyGiven).BoolVar(&s.loopbackOnly)
	app.Flag("audit.log", "The API server's JSON audit log, which serve follows from its end, or - for standard input.").
		PlaceHolder("FILE").StringVar(&s.auditLog)
	return func(ctx context.Context, o *options) (exitStatus, error) { return exitHealthy, s.run(ctx, o) }
}

func (s *serveCommand) run(ctx context.Context, o *options) error {
	// This comes first, because an unhandled SIGHUP ends the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	reduceMemory(o.scope)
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
	scope, err := newScope(ctx, o, o.interval, settings.Load, s.followAuditLog(ctx))
	if err != nil {
		return err
	}
	if scope.cluster != nil {
		workers.Go(scope.cluster.Wait)
	}
	checks := engine.New(scope.Options)

	reloader := server.NewReloader(func() error {
		loaded, err := loadSettings(o)
		if err != nil {
			return err
		}
		// Anyone who can reach the port can ask for a reload, so it starts no work unless something has changed.
		reopened := scope.client != nil && scope.client.Reopen()
		if !reflect.DeepEqual(loaded, settings.Load()) {
			if scope.cluster != nil {
				scope.cluster.Configure(loaded)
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
	workers.Go(func() { reloadOnChange(ctx, o, initial.Files, hangups, reloader) })
	// The chart passes both the node's address and the loopback address, which may be the same.
	*s.web.WebListenAddresses = slices.Compact(*s.web.WebListenAddresses)
	return server.ListenAndServe(ctx, handler, s.web, o.logger)
}

// followAuditLog starts to read the audit log, and returns nil if there is none. Shutdown does not wait
// for the reader, because a read from a pipe ignores ctx.
func (s *serveCommand) followAuditLog(ctx context.Context) *refusal.AuditTracker {
	if s.auditLog == "" {
		return nil
	}
	audit, log := refusal.NewAuditTracker(time.Now), io.Reader(os.Stdin)
	if s.auditLog != "-" {
		log = host.Follow(ctx, s.auditLog, audit.SetFailure)
	}
	go audit.Read(log)
	return audit
}

// reduceMemory trades CPU time for memory, which suits a process that is mostly idle and runs on every node.
func reduceMemory(scope string) {
	runtime.MemProfileRate = 0 // No route serves the profile.
	percent := 40
	if scope == scopeNode {
		percent = 25 // An agent's heap is so small that a collection is cheap.
		if os.Getenv("GOMAXPROCS") == "" {
			runtime.GOMAXPROCS(1) // The runtime keeps allocation caches for each core in use.
		}
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
