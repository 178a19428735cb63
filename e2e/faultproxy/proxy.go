//go:build e2e

// Package faultproxy stands in front of the lab's API server, under its serving
// certificate, and fails in the ways that load balancers and networks do.
package faultproxy

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"

	certutil "k8s.io/client-go/util/cert"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// Fault answers a request in place of server, to which it may pass it on.
type Fault func(w http.ResponseWriter, r *http.Request, server http.Handler)

// Proxy passes tokens on as they are. It verifies a client certificate itself,
// and names its subject as a front proxy does.
type Proxy struct {
	listener *httptest.Server
	fault    atomic.Pointer[Fault]
}

// Start returns a proxy that has no fault yet.
func Start(c *lab.Cluster) (*Proxy, error) {
	pki := c.HostPath("/etc/kubernetes/pki")
	ca, caErr := certutil.NewPool(pki + "/ca.crt")
	serving, servingErr := tls.LoadX509KeyPair(pki+"/apiserver.crt", pki+"/apiserver.key")
	front, frontErr := tls.LoadX509KeyPair(pki+"/front-proxy-client.crt", pki+"/front-proxy-client.key")
	if err := errors.Join(caErr, servingErr, frontErr); err != nil {
		return nil, err
	}
	plain, vouching := forwarder(c.API.Address, ca), forwarder(c.API.Address, ca, front)
	// The API server may close the connection of an anonymous request, so no other shares it.
	anonymous := forwarder(c.API.Address, ca)
	server := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case len(r.TLS.PeerCertificates) > 0:
			subject := r.TLS.PeerCertificates[0].Subject
			r.Header["X-Remote-User"], r.Header["X-Remote-Group"] = []string{subject.CommonName}, subject.Organization
			vouching.ServeHTTP(w, r)
		case r.Header.Get("Authorization") != "":
			plain.ServeHTTP(w, r)
		default:
			anonymous.ServeHTTP(w, r)
		}
	})

	p := &Proxy{}
	p.Mend()
	p.listener = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*p.fault.Load())(w, r, server)
	}))
	p.listener.EnableHTTP2 = true
	p.listener.Config.ErrorLog = log.New(io.Discard, "", 0)
	p.listener.TLS = &tls.Config{Certificates: []tls.Certificate{serving}, ClientCAs: ca, ClientAuth: tls.VerifyClientCertIfGiven}
	p.listener.Config.ConnContext = withConnection
	p.listener.StartTLS()
	return p, nil
}

func forwarder(address string, ca *x509.CertPool, certificates ...tls.Certificate) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: address}) },
		Transport:     &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca, Certificates: certificates}, ForceAttemptHTTP2: true},
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	}
}

// URL is what a kubeconfig's server must be.
func (p *Proxy) URL() string { return p.listener.URL }

// Set gives later requests to fault, and cuts the connections, so that watches
// meet it too.
func (p *Proxy) Set(fault Fault) {
	p.fault.Store(&fault)
	p.listener.CloseClientConnections()
}

// Mend passes later requests on again. Those that the fault holds stay held.
func (p *Proxy) Mend() { p.fault.Store(new(Fault(none))) }

// Close ends every connection.
func (p *Proxy) Close() {
	p.Set(Reset)
	p.listener.Close()
}
