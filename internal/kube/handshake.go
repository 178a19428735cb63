package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// Target is a server, and how to reach it.
type Target struct {
	// Address is host:port.
	Address string
	// ServerName is asked for instead of the host, when it is set.
	ServerName string
	// Proxy is nil for a direct connection.
	Proxy *url.URL
	// ProxyTLS verifies an https proxy. Nil means against the system's roots.
	ProxyTLS *tls.Config
}

// Served is what a server presents in a TLS handshake. Nothing in it has been verified.
type Served struct {
	// Chain has the leaf first, and is never empty.
	Chain []*x509.Certificate
	// ClientCAs are the issuers of client certificates that it says it accepts.
	ClientCAs []pkix.Name
}

// Handshake asks a TLS server for its certificates. It presents no credential,
// and sends nothing afterwards.
func Handshake(ctx context.Context, target Target) (Served, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()

	var served Served
	// An HTTP transport knows every kind of proxy that client-go does.
	transport := &http.Transport{
		Proxy: http.ProxyURL(target.Proxy),
		TLSClientConfig: &tls.Config{
			ServerName: target.ServerName,
			// The caller must also see certificates that fail verification.
			InsecureSkipVerify: true,
			VerifyConnection: func(state tls.ConnectionState) error {
				served.Chain = state.PeerCertificates
				return nil
			},
			GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
				served.ClientCAs = ParseNames(request.AcceptableCAs)
				return &tls.Certificate{}, nil
			},
		},
	}
	if target.Proxy != nil && target.Proxy.Scheme == "https" {
		// The proxy may be sent a password, so it does get verified.
		transport.DialTLSContext = (&tls.Dialer{Config: target.ProxyTLS}).DialContext
	}
	conn, err := transport.NewClientConn(ctx, "https", target.Address)
	if err == nil {
		conn.Close()
	}
	// A server that insists on a client certificate has shown its own by then.
	if len(served.Chain) == 0 {
		return Served{}, fmt.Errorf("handshake with %s: %w", target.Address, err)
	}
	return served, nil
}

// ParseNames decodes the acceptable CAs of a handshake, and drops what is malformed.
func ParseNames(encoded [][]byte) []pkix.Name {
	var names []pkix.Name
	for _, der := range encoded {
		var sequence pkix.RDNSequence
		if _, err := asn1.Unmarshal(der, &sequence); err == nil {
			var name pkix.Name
			name.FillFromRDNSequence(&sequence)
			names = append(names, name)
		}
	}
	return names
}

// TargetOf says where a client with config connects, and how.
func TargetOf(config *rest.Config) (Target, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return Target{}, err
	}
	target := Target{
		Address:    net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")),
		ServerName: cmp.Or(config.ServerName, server.Hostname()),
	}
	proxy := config.Proxy
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	if target.Proxy, err = proxy(&http.Request{URL: server}); target.Proxy != nil {
		// client-go verifies a proxy with the API server's settings.
		target.ProxyTLS, err = rest.TLSConfigFor(rest.AnonymousClientConfig(config))
	}
	return target, err
}

// LocalAddress returns the address to dial for host:port, and whether it is on this host. It resolves no
// name, so that DNS cannot redirect the connection.
func LocalAddress(address string) (string, bool) {
	host, port, err := net.SplitHostPort(address)
	ip := net.ParseIP(host)
	switch {
	case err != nil:
		return "", false
	case host == "", host == "localhost", ip.IsUnspecified():
		return net.JoinHostPort("127.0.0.1", port), true
	case ip.IsLoopback():
		return address, true
	}
	own, _ := net.InterfaceAddrs() // If they cannot be listed, none is known to be ours.
	return address, slices.ContainsFunc(own, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}
