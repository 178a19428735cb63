package extension

import (
	"context"
	"crypto/x509"
	"net"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxProbes bounds the concurrent probes. It is high because, from outside the cluster, each runs until its timeout.
const maxProbes = 256

// probeAll returns what each of servers presents.
func (v *verifier) probeAll(ctx context.Context, servers []Server) map[Server]handshake {
	handshakes := make([]handshake, len(servers))
	parallel.For(maxProbes, len(servers), func(i int) { handshakes[i] = v.probe(ctx, servers[i]) })
	seen := make(map[Server]handshake, len(servers))
	for i, server := range servers {
		seen[server] = handshakes[i]
	}
	return seen
}

// probeTimeout is short because servers usually do not answer from outside
// the cluster, or behind a network policy.
const probeTimeout = 2 * time.Second

// location says where the exporter runs, which decides where an address leads.
type location struct {
	// inPod is set where a cluster IP leads to its Service and nowhere else.
	inPod bool
	// besideAPIServer is set where our loopback may be the API server's too.
	besideAPIServer bool
}

func locate(config *rest.Config) location {
	v := location{inPod: config.BearerTokenFile == "/var/run/secrets/kubernetes.io/serviceaccount/token"}
	if server, err := url.Parse(config.Host); err == nil {
		_, v.besideAPIServer = kube.LocalAddress(atURL(server).String())
	}
	return v
}

// handshake is the outcome of a probe.
type handshake struct {
	chain []*x509.Certificate
	// certain is set when no other server can have answered.
	certain bool
	// noChain is the result to report if chain is nil.
	noChain report.Result
}

func noHandshake(reason report.Reason, format string, args ...any) handshake {
	return handshake{noChain: skipped(reason, format, args...)}
}

func (v *verifier) probe(ctx context.Context, server Server) handshake {
	host, certain := server.host, false
	if ref := server.service; ref.Name != "" {
		var service corev1.Service
		err := v.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("services"), ref.Namespace, ref.Name, &service)
		switch {
		case apierrors.IsNotFound(err):
			return noHandshake(report.ReasonUnreachable, "Service %s/%s does not exist.", ref.Namespace, ref.Name)
		case err != nil:
			return handshake{noChain: kube.RequestFailed(report.Key{}, err)}
		case service.Spec.Type == corev1.ServiceTypeExternalName:
			host = service.Spec.ExternalName
		case net.ParseIP(service.Spec.ClusterIP) == nil:
			return noHandshake(report.ReasonUnreachable, "Service %s/%s has no cluster IP.", ref.Namespace, ref.Name)
		default:
			host, certain = service.Spec.ClusterIP, v.location.inPod
		}
	}

	address := net.JoinHostPort(host, server.port)
	if isLoopback(host) && !v.location.besideAPIServer {
		return noHandshake(report.ReasonNotVisible, "%s is on the API server's own host, and the exporter is not.", address)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	served, err := kube.Handshake(ctx, kube.Target{Address: address, ServerName: server.host})
	if err != nil {
		return noHandshake(report.ReasonUnreachable,
			"%s cannot be reached from here, so its certificate is not checked: %v.", server, err)
	}
	return handshake{chain: served.Chain, certain: certain}
}

func isLoopback(host string) bool {
	ip := net.ParseIP(host)
	return host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}
