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

// maxIsolatedAnswer bounds the size of a response to an IsolatedClient.
const maxIsolatedAnswer = 1 << 20

// IsolatedClient is a client with connections of its own, which Close ends. client-go would cache a
// transport, with its credential and CA, for the life of the process. An IsolatedClient also records the
// server's clock skew, Retry-After header and request for a client certificate.
type IsolatedClient struct {
	*Client
	transport *http.Transport
	dialer    *connrotation.Dialer
	now       func() time.Time

	skew               atomic.Pointer[time.Duration]
	retryAfter         atomic.Int64
	certificateRequest atomic.Pointer[tls.CertificateRequestInfo]
}

// NewIsolatedClient returns a client that has not connected yet. It uses no proxy but that of config, and
// verifies the server's certificate at the time that now returns.
func NewIsolatedClient(config *rest.Config, now func() time.Time) (*IsolatedClient, error) {
	c := &IsolatedClient{now: now, dialer: connrotation.NewDialer((&net.Dialer{}).DialContext)}
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"h2", "http/1.1"}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up TLS: %w", err)
	}
	tlsConfig.Time, tlsConfig.GetClientCertificate = now, c.presenting(tlsConfig.GetClientCertificate)
	c.transport = &http.Transport{
		DialContext: c.dialer.DialContext, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true, Proxy: config.Proxy,
	}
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

// certificateGetter is the type of tls.Config.GetClientCertificate.
type certificateGetter = func(*tls.CertificateRequestInfo) (*tls.Certificate, error)

// presenting wraps load to record the server's request, and to withhold an expired certificate.
// Like client-go, it presents the certificate even if the server does not list its issuer.
func (c *IsolatedClient) presenting(load certificateGetter) certificateGetter {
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
	if !strings.HasSuffix(request.URL.Path, metricsPath) { // Metrics are read as a stream.
		response.Body = http.MaxBytesReader(nil, response.Body, maxIsolatedAnswer)
	}
	// The server sets Date as it sends the response, so a slow request does not distort the skew. Date is
	// rounded down to a second, hence the half second.
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		c.skew.Store(new(c.now().Sub(date.Add(time.Second / 2)).Round(time.Second)))
	}
	if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil {
		c.retryAfter.Store(seconds)
	}
	return response, nil
}

// Skew is how far the local clock is ahead of the server's. It is nil until a response has a Date header.
func (c *IsolatedClient) Skew() *time.Duration { return c.skew.Load() }

// RetryAfter is zero unless an answer asked for a pause.
func (c *IsolatedClient) RetryAfter() time.Duration {
	return time.Duration(c.retryAfter.Load()) * time.Second
}

// CertificateRequest is nil until the server asks for a client certificate.
func (c *IsolatedClient) CertificateRequest() *tls.CertificateRequestInfo {
	return c.certificateRequest.Load()
}

// Close ends all connections, including those on which a request hangs.
func (c *IsolatedClient) Close() {
	c.transport.CloseIdleConnections()
	c.dialer.CloseAll()
}

// Present sets the client certificate. It must be called before the first request.
func (c *IsolatedClient) Present(certificate *tls.Certificate) {
	load := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	c.transport.TLSClientConfig.GetClientCertificate = c.presenting(load)
}
