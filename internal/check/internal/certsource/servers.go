package certsource

import (
	"cmp"
	"context"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// ServiceName is the API server's name for pods.
const ServiceName = "kubernetes.default.svc"

func (r *Reader) endpoint(ctx context.Context, label, address, serverName string) Content {
	r.handshakes <- struct{}{}
	defer func() { <-r.handshakes }()

	served, err := kube.Handshake(ctx, kube.Target{Address: address, ServerName: serverName})
	if err != nil {
		return failed(label, report.Unknown, kube.ReasonFor(err), err.Error(),
			"Check that the server is up, speaks TLS on this port, and can be reached from the exporter.").sharedBy(address)
	}
	return Content{Label: label, Bundle: pki.Bundle{Certificates: served.Chain}, ServedBy: address}
}

// connectionServer shakes hands as a client with config would, but asks for
// serverName if that is set.
func connectionServer(ctx context.Context, label string, config *rest.Config, serverName string) Content {
	if !rest.IsConfigTransportTLS(*config) {
		return skipped(label, "The exporter reaches the API server without TLS.")
	}
	target, err := kube.TargetOf(config)
	if err != nil {
		return blind(label, err)
	}
	target.ServerName = cmp.Or(serverName, target.ServerName)
	served, err := kube.Handshake(ctx, target)
	if err != nil {
		return blind(label, err)
	}
	content := Content{Label: label, Bundle: pki.Bundle{Certificates: served.Chain}, ServedBy: target.Address}
	if !config.Insecure {
		content.Name = target.ServerName
	}
	return content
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

func connectionCA(label string, config *rest.Config) Content {
	switch {
	case config.Insecure || !rest.IsConfigTransportTLS(*config):
		return skipped(label, "The exporter does not verify the API server.")
	case len(config.CAData) > 0:
		return parse(label, config.CAData)
	default:
		content := skipped(label, "The exporter was given no CA, and trusts the system's roots.")
		content.SystemRoots = true
		return content
	}
}
