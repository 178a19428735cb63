// Package wire is an HTTP transport for a short visit to one API server. Its
// user owns it: client-go would cache a transport for the life of the process,
// along with the credential and the CA that it was made with.
package wire

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/connrotation"
)

// MaxAnswerSize bounds what a server can make us hold.
const MaxAnswerSize = 1 << 20

// Transport notes what answers say about their server. It is safe for concurrent use.
type Transport struct {
	transport  *http.Transport
	dialer     *connrotation.Dialer
	now        func() time.Time
	skew       atomic.Pointer[time.Duration]
	retryAfter atomic.Int64
}

// New sends nothing yet. It takes over tlsConfig, and verifies by the clock now.
func New(tlsConfig *tls.Config, now func() time.Time) *Transport {
	tlsConfig.Time = now
	dialer := connrotation.NewDialer((&net.Dialer{}).DialContext)
	return &Transport{
		transport: &http.Transport{DialContext: dialer.DialContext, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true},
		dialer:    dialer,
		now:       now,
	}
}

// UseProxy must come before the first request. A nil proxy is none, and
// proxyTLS verifies an https one.
func (t *Transport) UseProxy(proxy *url.URL, proxyTLS *tls.Config) {
	t.transport.Proxy = http.ProxyURL(proxy)
	if proxy != nil && proxy.Scheme == "https" {
		t.dialer = connrotation.NewDialer((&tls.Dialer{Config: proxyTLS}).DialContext)
		t.transport.DialTLSContext = t.dialer.DialContext
	}
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, MaxAnswerSize)
	// The date is written as the answer leaves, however long that took, and is
	// cut to a whole second.
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		t.skew.Store(new(t.now().Sub(date.Add(time.Second / 2)).Round(time.Second)))
	}
	if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil {
		t.retryAfter.Store(seconds)
	}
	return response, nil
}

// Skew is how far our clock is ahead of the server's, and nil until an answer tells.
func (t *Transport) Skew() *time.Duration { return t.skew.Load() }

// RetryAfter is zero unless an answer asked for a pause.
func (t *Transport) RetryAfter() time.Duration {
	return time.Duration(t.retryAfter.Load()) * time.Second
}

// Close also ends the connections that a hanging server keeps from going idle.
func (t *Transport) Close() {
	t.transport.CloseIdleConnections()
	t.dialer.CloseAll()
}
