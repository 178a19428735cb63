//go:build e2e

package faultproxy

import (
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"
)

func none(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }

// Hang never answers.
func Hang(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
	_, _ = io.Copy(io.Discard, r.Body) // Until then, the server misses a client that leaves.
	<-r.Context().Done()
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, conn.(*tls.Conn).NetConn())
}

// Reset aborts the request's TCP connection.
func Reset(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
	conn := r.Context().Value(connectionKey{}).(*net.TCPConn)
	_ = conn.SetLinger(0) // Fails only if another request has reset it.
	conn.Close()
}

// Trickle sends the real answer at a byte a second. Watches pass.
func Trickle(w http.ResponseWriter, r *http.Request, server http.Handler) {
	for _, b := range realAnswer(w, r, server) {
		_, _ = w.Write([]byte{b})
		w.(http.Flusher).Flush()
		select {
		case <-time.After(time.Second):
		case <-r.Context().Done():
			return
		}
	}
}

// Truncate sends half of the real answer, as if that were all. Watches pass.
func Truncate(w http.ResponseWriter, r *http.Request, server http.Handler) {
	body := realAnswer(w, r, server)
	_, _ = w.Write(body[:len(body)/2])
}

// realAnswer sends the server's status and headers, and returns its body.
func realAnswer(w http.ResponseWriter, r *http.Request, server http.Handler) []byte {
	if IsWatch(r) {
		server.ServeHTTP(w, r)
		return nil
	}
	answer := httptest.NewRecorder()
	server.ServeHTTP(answer, r)
	maps.Copy(w.Header(), answer.Header())
	w.Header().Del("Content-Length")
	w.WriteHeader(answer.Code)
	return answer.Body.Bytes()
}

// Answer gives the same answer to everything.
func Answer(status int, contentType, body string) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", contentType)
		if status == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Endless sends lines of text until the client leaves.
func Endless(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	lines := []byte(strings.Repeat("and so on\n", 1000))
	for {
		if _, err := w.Write(lines); err != nil {
			return
		}
	}
}

// Silence starts an answer, and never goes on.
func Silence(w http.ResponseWriter, r *http.Request, server http.Handler) {
	w.Header().Set("Content-Type", "application/json")
	w.(http.Flusher).Flush()
	Hang(w, r, server)
}

// CutAfter breaks off an answer that goes on for longer than limit, however late it starts.
func CutAfter(limit time.Duration) Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		server.ServeHTTP(onStart{w, func() { time.AfterFunc(limit, cancel) }}, r.WithContext(ctx))
	}
}

// onStart calls started when the answer begins.
type onStart struct {
	http.ResponseWriter
	started func()
}

func (w onStart) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	w.Flush()
	w.started()
}

func (w onStart) Flush() { w.ResponseWriter.(http.Flusher).Flush() }

// Only spares the requests that match does not pick.
func (f Fault) Only(match func(*http.Request) bool) Fault {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if match(r) {
			f(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}
}

// IsWatch picks watches.
func IsWatch(r *http.Request) bool { return r.URL.Query().Get("watch") == "true" }

// PathHas picks requests whose path has any of parts.
func PathHas(parts ...string) func(*http.Request) bool {
	return func(r *http.Request) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(r.URL.Path, part) })
	}
}
