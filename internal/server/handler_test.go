package server_test

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

func options() server.Options {
	return server.Options{
		TelemetryPath: "/metrics",
		Gatherer:      server.NewRegistry(),
		Ready:         func() bool { return true },
		Reload:        func() error { return nil },
		Logger:        slog.New(slog.DiscardHandler),
	}
}

func expect(t *testing.T, o server.Options, request string, status int, text string) string {
	t.Helper()
	handler, err := server.Handler(o)
	if err != nil {
		t.Fatal(err)
	}
	method, path, _ := strings.Cut(request, " ")
	got := httptest.NewRecorder()
	handler.ServeHTTP(got, httptest.NewRequest(method, path, nil))
	if got.Code != status || !strings.Contains(got.Body.String(), text) {
		t.Errorf("%s: got %d %q, want %d with %q", request, got.Code, got.Body, status, text)
	}
	return got.Body.String()
}

func TestRoutes(t *testing.T) {
	o := options()
	if page := expect(t, o, "GET /", http.StatusOK, `href="./metrics"`); strings.Contains(page, "debug/pprof") {
		t.Error("the landing page offers profiling")
	}
	for _, metric := range []string{"kubeauth_build_info{", "go_goroutines ", "process_start_time_seconds "} {
		expect(t, o, "GET /metrics", http.StatusOK, "\n"+metric)
	}
	for _, path := range []string{"/nothing", "/metrics/more", "/debug/pprof/heap"} {
		expect(t, o, "GET "+path, http.StatusNotFound, "")
	}
}

func TestHealthyBeforeReady(t *testing.T) {
	o := options()
	expect(t, o, "GET /-/ready", http.StatusOK, "Ready")
	o.Ready = func() bool { return false }
	expect(t, o, "GET /-/ready", http.StatusServiceUnavailable, "not ended")
	expect(t, o, "GET /-/healthy", http.StatusOK, "Healthy")
	expect(t, o, "GET /metrics", http.StatusOK, "kubeauth_build_info")
}

func TestReloadEndpoint(t *testing.T) {
	o := options()
	reloads := 0
	o.Reload = func() error { reloads++; return nil }
	expect(t, o, "POST /-/reload", http.StatusOK, "Reloaded")
	expect(t, o, "PUT /-/reload", http.StatusOK, "Reloaded")
	expect(t, o, "GET /-/reload", http.StatusMethodNotAllowed, "")
	if reloads != 2 {
		t.Errorf("got %d reloads, want 2", reloads)
	}
	o.Reload = func() error { return errors.New("config.yaml:3: unknown field") }
	expect(t, o, "POST /-/reload", http.StatusInternalServerError, "config.yaml:3: unknown field")
}

func TestBrokenCollectorHidesNoOther(t *testing.T) {
	o := options()
	desc := prometheus.NewDesc("broken", "Broken.", nil, nil)
	o.Gatherer = server.NewRegistry(prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) {
		metrics <- prometheus.NewInvalidMetric(desc, errors.New("broken"))
	}))
	expect(t, o, "GET /metrics", http.StatusOK, "kubeauth_build_info")
}

func TestTelemetryPath(t *testing.T) {
	o := options()
	for _, o.TelemetryPath = range []string{"/", "/a/b", "/metrics/"} {
		expect(t, o, "GET "+o.TelemetryPath, http.StatusOK, "kubeauth_build_info")
		expect(t, o, "GET "+o.TelemetryPath+"other", http.StatusNotFound, "")
	}
	for _, o.TelemetryPath = range []string{"", "metrics", "/{x", "/a b", "//", "/a/../b", "/a?b", "/-/ready", "/status", "/status/", "/status.txt", "/runbooks/x"} {
		if _, err := server.Handler(o); err == nil {
			t.Errorf("the path %q was taken", o.TelemetryPath)
		}
	}
}
