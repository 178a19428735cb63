package server

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/exporter-toolkit/web"
)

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
