package kube_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

func start(t *testing.T, config *tls.Config, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func TestHandshakeSeesTheChainOfAServerThatRefusesUs(t *testing.T) {
	ca := pkitest.NewCA(t, "clients")
	pool := x509.NewCertPool()
	pool.AddCert(ca.Certificate)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		server := start(t, &tls.Config{
			Certificates: []tls.Certificate{ca.Issue(t, "ended", pkitest.Life(-pkitest.Year, -pkitest.Day)).TLS(ca)},
			ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: pool, MaxVersion: version,
		}, nil)
		served, err := kube.Handshake(t.Context(), kube.Target{Address: server.Listener.Addr().String()})
		if err != nil || len(served.Chain) != 2 || len(served.ClientCAs) != 1 || served.ClientCAs[0].CommonName != "clients" {
			t.Errorf("%s: got %d certificates, client CAs %v, error %v", tls.VersionName(version), len(served.Chain), served.ClientCAs, err)
		}
	}
}

func TestHandshakeGoesThroughAProxyThatVerifies(t *testing.T) {
	server := start(t, &tls.Config{Certificates: []tls.Certificate{pkitest.SelfSigned(t, "behind").TLS()}},
		func(http.ResponseWriter, *http.Request) { t.Error("a request followed the handshake") })
	proxy := start(t, nil, func(w http.ResponseWriter, _ *http.Request) {
		upstream, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Error(err)
			return
		}
		defer upstream.Close()
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(conn, upstream) }()
		_, _ = io.Copy(upstream, conn)
	})
	target := kube.Target{Address: server.Listener.Addr().String(), Proxy: &url.URL{Scheme: "https", Host: proxy.Listener.Addr().String()}}
	if _, err := kube.Handshake(t.Context(), target); err == nil {
		t.Error("an untrusted proxy was used")
	}
	target.ProxyTLS = &tls.Config{RootCAs: x509.NewCertPool()}
	target.ProxyTLS.RootCAs.AddCert(proxy.Certificate())
	if served, err := kube.Handshake(t.Context(), target); err != nil || served.Chain[0].Subject.CommonName != "behind" {
		t.Errorf("got %d certificates, error %v", len(served.Chain), err)
	}
}

func TestHandshakeGivesUpOnASilentServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := kube.Handshake(ctx, kube.Target{Address: listener.Addr().String()}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
