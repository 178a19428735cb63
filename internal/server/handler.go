// Package server is the exporter's HTTP side. No request waits on the cluster.
package server

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/version"
	"github.com/prometheus/exporter-toolkit/web"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Options is what Handler serves. Report, ReloadError and LoopbackOnly are optional.
type Options struct {
	TelemetryPath string
	Gatherer      prometheus.Gatherer
	// Ready reports whether the first cycle has ended, even in failure.
	Ready  func() bool
	Reload func() error
	// Report returns nil before the first. Without it there is no status page.
	Report func() *report.Report
	// ReloadError returns why the last reload failed, if it did.
	ReloadError func() error
	Logger      *slog.Logger
	// LoopbackOnly keeps the status page and the reload off other addresses.
	LoopbackOnly bool
}

// Handler serves the landing page, the metrics, the status page, the runbooks,
// /-/healthy, /-/ready and /-/reload.
func Handler(o Options) (http.Handler, error) {
	if err := validateTelemetryPath(o.TelemetryPath); err != nil {
		return nil, err
	}
	whole, err := o.wholeRoutes()
	if err != nil || !o.LoopbackOnly {
		return whole, err
	}
	open := o.openRoutes()
	if o.Report != nil {
		open.HandleFunc("GET "+statusPath+".txt", o.serveProblem)
	}
	limited := underAnyPrefix(open)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isOnLocalhost(r) {
			whole.ServeHTTP(w, r)
		} else {
			limited.ServeHTTP(w, r)
		}
	}), nil
}

// isOnLocalhost goes by the socket, since any header is the caller's to choose.
func isOnLocalhost(r *http.Request) bool {
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return isTCP && (local.IP.Equal(net.IPv4(127, 0, 0, 1)) || local.IP.Equal(net.IPv6loopback))
}

// openRoutes are for anyone who can reach the port.
func (o Options) openRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET "+exactly(o.TelemetryPath), promhttp.HandlerFor(o.Gatherer, promhttp.HandlerOpts{
		ErrorLog: slog.NewLogLogger(o.Logger.Handler(), slog.LevelError),
		// One collector's error must not hide the others' metrics.
		ErrorHandling: promhttp.ContinueOnError,
	}))
	mux.HandleFunc("GET /-/healthy", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "Healthy.")
	})
	mux.HandleFunc("GET /-/ready", o.serveReady)
	mux.HandleFunc("GET "+runbooksPath+"{alert}", serveRunbook)
	return mux
}

func (o Options) wholeRoutes() (http.Handler, error) {
	mux := o.openRoutes()
	mux.HandleFunc("POST /-/reload", o.serveReload)
	mux.HandleFunc("PUT /-/reload", o.serveReload)
	if o.Report != nil {
		o.routeStatus(mux)
	}

	if o.TelemetryPath != "/" {
		landing, err := o.landingPage()
		if err != nil {
			return nil, fmt.Errorf("building the landing page: %w", err)
		}
		mux.Handle("GET "+exactly("/"), landing)
	}
	return underAnyPrefix(mux), nil
}

// validateTelemetryPath refuses what ServeMux would panic on, or read as a wildcard.
func validateTelemetryPath(p string) error {
	plain := (&url.URL{Path: p}).EscapedPath() == p
	clean := path.Clean(p) == p || path.Clean(p)+"/" == p && p != "//"
	switch {
	case !strings.HasPrefix(p, "/") || !plain || !clean:
		return fmt.Errorf("telemetry path %q: expected a plain path such as /metrics", p)
	case strings.HasPrefix(p, "/-/"), pagePath.FindString(p) == p:
		return fmt.Errorf("telemetry path %q: the status page, the runbooks and paths under /-/ are reserved", p)
	}
	return nil
}

// exactly is the ServeMux pattern for p and nothing below it.
func exactly(p string) string {
	if strings.HasSuffix(p, "/") {
		return p + "{$}"
	}
	return p
}

func (o Options) landingPage() (http.Handler, error) {
	links := []web.LandingLinks{
		{Address: statusPath, Text: "Status", Description: "problems, with their causes and fixes"},
		{Address: o.TelemetryPath, Text: "Metrics"},
		{Address: "/-/healthy", Text: "Healthy", Description: "the process answers"},
		{Address: "/-/ready", Text: "Ready", Description: "the first round of checks has ended"},
	}
	if o.Report == nil {
		links = links[1:]
	}
	// Links that start with this work under any proxy's prefix.
	const relative = "./"
	page, err := web.NewLandingPage(web.LandingConfig{
		RoutePrefix: relative,
		Name:        "kube-auth-exporter",
		Description: "Can the parts of this cluster still prove who they are, and do what they must?",
		Version:     version.Info(),
		Profiling:   "false",
		Links:       links,
	})
	// The toolkit answers only at the path that its links start with.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { page.ServeHTTP(w, withPath(r, relative)) }), err
}

func (o Options) serveReady(w http.ResponseWriter, _ *http.Request) {
	if !o.Ready() {
		http.Error(w, "The first round of checks has not ended.", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "Ready.")
}

func (o Options) serveReload(w http.ResponseWriter, _ *http.Request) {
	if err := o.Reload(); err != nil {
		http.Error(w, "Reload failed, so the old config stays in use: "+err.Error(), http.StatusInternalServerError)
		return
	}
	fmt.Fprintln(w, "Reloaded.")
}

const (
	// readTimeout covers the TLS handshake and the request, which has no body.
	readTimeout  = 10 * time.Second
	writeTimeout = time.Minute
	// idleTimeout outlasts usual scrape intervals, so Prometheus keeps its connection.
	idleTimeout = 5 * time.Minute
	// shutdownGrace is how long requests in flight may delay an exit.
	shutdownGrace = 3 * time.Second
)

// ListenAndServe serves handler, with the TLS and basic auth of the web config
// file, until ctx ends. It then lets requests in flight finish and returns nil.
func ListenAndServe(ctx context.Context, handler http.Handler, flags *web.FlagConfig, logger *slog.Logger) error {
	server := &http.Server{
		Handler:      handler,
		ReadTimeout:  readTimeout,
		WriteTimeout: writeTimeout,
		IdleTimeout:  idleTimeout,
	}
	defer server.Close()

	stopped := make(chan error, 1)
	go func() { stopped <- web.ListenAndServe(server, flags, logger) }()
	select {
	case err := <-stopped:
		return fmt.Errorf("serving HTTP: %w", err)
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if err := server.Shutdown(grace); err != nil {
		logger.Warn("Closing connections that did not finish in time", "err", err)
	}
	<-stopped
	return nil
}
