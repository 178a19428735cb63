package kube

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// maxVisitAnswer bounds what a server can make a visit hold.
const maxVisitAnswer = 1 << 20

// Visit is a client on connections of its own, which Close ends. client-go would
// cache a transport for the life of the process, along with the credential and
// the CA that it was made with. A Visit notes what answers say of their server.
type Visit struct {
	*Client
	config    *rest.Config
	transport *http.Transport
	dialer    *connrotation.Dialer
	now       func() time.Time

	skew               atomic.Pointer[time.Duration]
	retryAfter         atomic.Int64
	certificateRequest atomic.Pointer[tls.CertificateRequestInfo]
}

// NewVisit sends nothing yet. It goes through no proxy but that of config, and
// verifies the server by the clock now.
func NewVisit(config *rest.Config, now func() time.Time) (*Visit, error) {
	v := &Visit{config: rest.CopyConfig(config), now: now, dialer: connrotation.NewDialer((&net.Dialer{}).DialContext)}
	v.config.NextProtos = []string{"h2", "http/1.1"}
	tlsConfig, err := rest.TLSConfigFor(v.config)
	if err != nil {
		return nil, fmt.Errorf("set up TLS: %w", err)
	}
	tlsConfig.Time, tlsConfig.GetClientCertificate = now, v.presenting(tlsConfig.GetClientCertificate)
	v.transport = &http.Transport{DialContext: v.dialer.DialContext, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true, Proxy: config.Proxy}
	if config.Proxy != nil {
		if target, err := TargetOf(config); err == nil && target.Proxy != nil && target.Proxy.Scheme == "https" {
			v.dialer = connrotation.NewDialer((&tls.Dialer{Config: target.ProxyTLS}).DialContext)
			v.transport.DialTLSContext = v.dialer.DialContext
		}
	}
	authenticated, err := rest.HTTPWrappersForConfig(v.config, guard(v))
	if err != nil {
		return nil, fmt.Errorf("set up the credential: %w", err)
	}
	v.Client, err = New(&rest.Config{Host: config.Host, Transport: authenticated}, 0)
	return v, err
}

// presenting notes what the server asks for, and answers with what load gives,
// even if the server does not list its issuer, as client-go does.
func (v *Visit) presenting(load func(*tls.CertificateRequestInfo) (*tls.Certificate, error)) func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	return func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		v.certificateRequest.Store(request)
		if load == nil {
			return &tls.Certificate{}, nil
		}
		certificate, err := load(request)
		if err == nil && certificate.Leaf != nil && v.now().After(certificate.Leaf.NotAfter) {
			return &tls.Certificate{}, nil // It would trip the API server's own alert on expiring clients.
		}
		return certificate, err
	}
}

// With returns another visit to the same server, which presents token alone, or nothing.
func (v *Visit) With(token string) (*Visit, error) {
	config := rest.AnonymousClientConfig(v.config)
	config.BearerToken = token
	return NewVisit(config, v.now)
}

// RoundTrip implements http.RoundTripper.
func (v *Visit) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := v.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxVisitAnswer)
	// The date is written as the answer leaves, however long that took, and is
	// cut to a whole second.
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		v.skew.Store(new(v.now().Sub(date.Add(time.Second / 2)).Round(time.Second)))
	}
	if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil {
		v.retryAfter.Store(seconds)
	}
	return response, nil
}

// Skew is how far our clock is ahead of the server's, and nil until an answer tells.
func (v *Visit) Skew() *time.Duration { return v.skew.Load() }

// RetryAfter is zero unless an answer asked for a pause.
func (v *Visit) RetryAfter() time.Duration { return time.Duration(v.retryAfter.Load()) * time.Second }

// CertificateRequest is nil until the server asks for a client certificate.
func (v *Visit) CertificateRequest() *tls.CertificateRequestInfo { return v.certificateRequest.Load() }

// Close also ends the connections that a hanging server keeps from going idle.
func (v *Visit) Close() {
	v.transport.CloseIdleConnections()
	v.dialer.CloseAll()
}

// HasToken reports whether the visit presents a bearer token.
func (v *Visit) HasToken() bool { return v.config.BearerToken != "" }

// Present makes certificate the visit's own. It must come before the first request.
func (v *Visit) Present(certificate *tls.Certificate) {
	v.transport.TLSClientConfig.GetClientCertificate = v.presenting(func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil })
}
