// Package server serves the metrics, the status page, the runbooks and the health and reload endpoints. No
// request waits for the cluster.
// It is in the output layer, and may import only that and the model and base layers.
package server

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	versioncollector "github.com/prometheus/client_golang/prometheus/collectors/version"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/version"
	"github.com/prometheus/exporter-toolkit/web"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Options is what Handler serves. Report, ReloadError and LoopbackOnly are optional.
type Options struct {
	TelemetryPath string
	Gatherer      prometheus.Gatherer
	// Ready reports whether the first round of checks has ended, even in failure.
	Ready  func() bool
	Reload func() error
	// Report returns the latest report, or nil before the first. If the field is nil, there is no status page.
	Report func() *report.Report
	// ReloadError returns why the last reload failed, if it did.
	ReloadError func() error
	Logger      *slog.Logger
	// LoopbackOnly serves the status page and /-/reload only on 127.0.0.1 and ::1.
	LoopbackOnly bool
}

// Handler serves the landing page, the metrics, the status page, the runbooks,
// /-/healthy, /-/ready and /-/reload.
func Handler(o Options) (http.Handler, error) {
	if err := validateTelemetryPath(o.TelemetryPath); err != nil {
		return nil, err
	}
	all, err := o.allRoutes()
	if err != nil || !o.LoopbackOnly {
		return all, err
	}
	public := o.publicRoutes()
	if o.Report != nil {
		public.HandleFunc("GET "+statusPath+".txt", o.serveProblem)
	}
	limited := underAnyPrefix(public)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isOnLocalhost(r) {
			all.ServeHTTP(w, r)
		} else {
			limited.ServeHTTP(w, r)
		}
	}), nil
}

// isOnLocalhost looks at the socket's local address, because a client can set any header.
func isOnLocalhost(r *http.Request) bool {
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return isTCP && (local.IP.Equal(net.IPv4(127, 0, 0, 1)) || local.IP.Equal(net.IPv6loopback))
}

// publicRoutes are for anyone who can reach the port.
func (o Options) publicRoutes() *http.ServeMux {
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

func (o Options) allRoutes() (http.Handler, error) {
	mux := o.publicRoutes()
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

// validateTelemetryPath rejects a reserved path, and a path that ServeMux would panic on or read as a wildcard.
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
	// Relative links work under any proxy's path prefix.
	const relative = "./"
	page, err := web.NewLandingPage(web.LandingConfig{
		RoutePrefix: relative,
		Name:        "kube-auth-exporter",
		Description: "Checks the RBAC permissions, credentials and certificates of Kubernetes components.",
		Version:     version.Info(),
		Profiling:   "false",
		Links:       links,
	})
	// The toolkit serves the page only at its RoutePrefix.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		page.ServeHTTP(w, withPath(r, relative))
	}), err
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

// NewRegistry returns a registry with the given collectors, kubeauth_build_info
// and the standard Go and process metrics.
func NewRegistry(own ...prometheus.Collector) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		versioncollector.NewCollector("kubeauth"),
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	registry.MustRegister(own...)
	return registry
}
