package certificate

import (
	"cmp"
	"context"
	"crypto/x509"
	"net"
	"net/url"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
)

// client is a component whose kubeconfig dials a server on this host.
type client struct {

	// name is what it verifies the server at address by.
	address, name string
}

// clientsOf returns the clients that dial the entry's port on this host.
func (s *Served) clientsOf(p *plan.Plan, e *entry) []client {
	_, port, _ := net.SplitHostPort(e.ServedAt)
	var clients []client
	for _, component := range p.Components {
		if component.Identity == nil || component.Identity.Kubeconfig == "" {
			continue
		}
		config, err := s.fs.Kubeconfig(component.Identity.Kubeconfig)
		if err != nil || config.Insecure || config.Proxied {
			continue
		}
		server, err := url.Parse(config.Server)
		if err != nil || server.Scheme != "https" || cmp.Or(server.Port(), "443") != port {
			continue
		}
		if address, isLocal := kube.LocalAddress(net.JoinHostPort(server.Hostname(), port)); isLocal {
			clients = append(clients, client{

				address: address, name: cmp.Or(config.ServerName, server.Hostname()),
			})
		}
	}
	return clients
}

// refuses reports whether c meets leaf, and hangs up over its dates or names.
func (c client) refuses(ctx context.Context, leaf *x509.Certificate, now time.Time) bool {
	if pki.LifeOf(leaf).Covers(now) && leaf.VerifyHostname(c.name) == nil {
		return false
	}
	// The server may have another certificate for this name.
	served, err := kube.Handshake(ctx, kube.Target{Address: c.address, ServerName: c.name})
	return err == nil && served.Chain[0].Equal(leaf)
}
