package certsource

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/handshake"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// ServiceName is the API server's name for pods.
const ServiceName = "kubernetes.default.svc"

func (r *Reader) endpoint(ctx context.Context, label, address, serverName string) Content {
	r.handshakes <- struct{}{}
	defer func() { <-r.handshakes }()

	served, err := handshake.Fetch(ctx, handshake.Target{Address: address, ServerName: serverName})
	if err != nil {
		content := failed(label, report.Unknown, kube.ReasonFor(err), err.Error(),
			"Check that the server is up, speaks TLS on this port, and can be reached from the exporter.")
		content.Failure.Origin = address
		return content
	}
	return Content{Label: label, Bundle: pki.Bundle{Certificates: served.Chain}, ServedBy: address}
}

// connectionServer shakes hands as a client with config would, but asks for
// serverName if that is set.
func connectionServer(ctx context.Context, label string, config *rest.Config, serverName string) Content {
	if !rest.IsConfigTransportTLS(*config) {
		return skipped(label, "The exporter reaches the API server without TLS.")
	}
	target, err := TargetOf(config)
	if err != nil {
		return blind(label, err)
	}
	target.ServerName = cmp.Or(serverName, target.ServerName)
	served, err := handshake.Fetch(ctx, target)
	if err != nil {
		return blind(label, err)
	}
	content := Content{Label: label, Bundle: pki.Bundle{Certificates: served.Chain}, ServedBy: target.Address}
	if !config.Insecure {
		content.Name = target.ServerName
	}
	return content
}

// TargetOf says where a client with config connects, and how.
func TargetOf(config *rest.Config) (handshake.Target, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return handshake.Target{}, err
	}
	target := handshake.Target{
		Address:    net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")),
		ServerName: cmp.Or(config.ServerName, server.Hostname()),
	}
	if target.Proxy, err = proxyFor(config, server); target.Proxy != nil {
		target.ProxyTLS = proxyTLS(config)
	}
	return target, err
}

func proxyFor(config *rest.Config, server *url.URL) (*url.URL, error) {
	proxy := config.Proxy
	if proxy == nil {
		proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	return proxy(&http.Request{URL: server})
}

// proxyTLS verifies a proxy as client-go does: with the API server's settings.
func proxyTLS(config *rest.Config) *tls.Config {
	settings := &tls.Config{ServerName: config.ServerName, InsecureSkipVerify: config.Insecure}
	if ca := connectionCA("", config); !ca.SystemRoots {
		settings.RootCAs = x509.NewCertPool()
		for _, cert := range ca.Certificates {
			settings.RootCAs.AddCert(cert)
		}
	}
	return settings
}

func connectionService(ctx context.Context, label string, config *rest.Config, server func() Content) Content {
	content := connectionServer(ctx, label, config, ServiceName)
	switch {
	case content.Failure != nil && server().Failure != nil:
		return content
	case content.Failure != nil || content.Certificates[0].VerifyHostname(ServiceName) != nil:
		return skipped(label, "This address serves no certificate for "+ServiceName+", so a proxy or load balancer hides the one that pods see.")
	default:
		return content
	}
}

// connectionCA reads a CA file anew, since the kubelet replaces a pod's. The
// file is the exporter's own, and so not under the host root.
func connectionCA(label string, config *rest.Config) Content {
	switch {
	case config.Insecure || !rest.IsConfigTransportTLS(*config):
		return skipped(label, "The exporter does not verify the API server.")
	case len(config.CAData) > 0:
		return parse(label, config.CAData)
	case config.CAFile != "":
		data, err := hostfs.New("/").ReadFile(config.CAFile)
		if err != nil {
			content := fileFailure(config.CAFile, err)
			content.Label = label
			return content
		}
		return parse(label, data)
	default:
		content := skipped(label, "The exporter was given no CA, and trusts the system's roots.")
		content.SystemRoots = true
		return content
	}
}
