package kube

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// maxIsolatedAnswer bounds what a server can make an IsolatedClient hold.
const maxIsolatedAnswer = 1 << 20

// IsolatedClient is a client on connections of its own, which Close ends. client-go would
// cache a transport for the life of the process, along with the credential and
// the CA that it was made with. It notes what answers say of their server.
type IsolatedClient struct {
	*Client
	transport *http.Transport
	dialer    *connrotation.Dialer
	now       func() time.Time

	skew               atomic.Pointer[time.Duration]
	retryAfter         atomic.Int64
	certificateRequest atomic.Pointer[tls.CertificateRequestInfo]
}

// NewIsolatedClient sends nothing yet. It goes through no proxy but that of config, and
// verifies the server by the clock now.
func NewIsolatedClient(config *rest.Config, now func() time.Time) (*IsolatedClient, error) {
	c := &IsolatedClient{now: now, dialer: connrotation.NewDialer((&net.Dialer{}).DialContext)}
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"h2", "http/1.1"}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up TLS: %w", err)
	}
	tlsConfig.Time, tlsConfig.GetClientCertificate = now, c.presenting(tlsConfig.GetClientCertificate)
	c.transport = &http.Transport{DialContext: c.dialer.DialContext, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true, Proxy: config.Proxy}
	if config.Proxy != nil {
		if target, err := TargetOf(config); err == nil && target.Proxy != nil && target.Proxy.Scheme == "https" {
			c.dialer = connrotation.NewDialer((&tls.Dialer{Config: target.ProxyTLS}).DialContext)
			c.transport.DialTLSContext = c.dialer.DialContext
		}
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, guard(c))
	if err != nil {
		return nil, fmt.Errorf("set up the credential: %w", err)
	}
	c.Client, err = New(&rest.Config{Host: config.Host, Transport: authenticated}, 0)
	return c, err
}

// presenting notes what the server asks for, and answers with what load gives,
// even if the server does not list its issuer, as client-go does.
func (c *IsolatedClient) presenting(load func(*tls.CertificateRequestInfo) (*tls.Certificate, error)) func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		c.certificateRequest.Store(request)
		if load == nil {
			return &tls.Certificate{}, nil
		}
		certificate, err := load(request)
		if err == nil && certificate.Leaf != nil && c.now().After(certificate.Leaf.NotAfter) {
			return &tls.Certificate{}, nil // It would trip the API server's own alert on expiring clients.
		}
		return certificate, err
	}
}

// RoundTrip implements http.RoundTripper.
func (c *IsolatedClient) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if !strings.HasSuffix(request.URL.Path, metricsPath) { // Those are read as a stream.
		response.Body = http.MaxBytesReader(nil, response.Body, maxIsolatedAnswer)
	}
	// The date is written as the answer leaves, however long that took, and is
	// cut to a whole second.
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.skew.Store(new(c.now().Sub(date.Add(time.Second / 2)).Round(time.Second)))
	}
	if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil {
		c.retryAfter.Store(seconds)
	}
	return response, nil
}

// Skew is how far our clock is ahead of the server's, and nil until an answer tells.
func (c *IsolatedClient) Skew() *time.Duration { return c.skew.Load() }

// RetryAfter is zero unless an answer asked for a pause.
func (c *IsolatedClient) RetryAfter() time.Duration {
	return time.Duration(c.retryAfter.Load()) * time.Second
}

// CertificateRequest is nil until the server asks for a client certificate.
func (c *IsolatedClient) CertificateRequest() *tls.CertificateRequestInfo {
	return c.certificateRequest.Load()
}

// Close also ends the connections that a hanging server keeps from going idle.
func (c *IsolatedClient) Close() {
	c.transport.CloseIdleConnections()
	c.dialer.CloseAll()
}

// Present makes certificate the client's own. It must come before the first request.
func (c *IsolatedClient) Present(certificate *tls.Certificate) {
	c.transport.TLSClientConfig.GetClientCertificate = c.presenting(func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil })
}
