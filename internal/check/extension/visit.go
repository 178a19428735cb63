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

// maxVisits is high because, from outside the cluster, each waits out its time-out.
const maxVisits = 256

// visitAll returns what each of servers presents.
func (v *verifier) visitAll(ctx context.Context, servers []Server) map[Server]handshake {
	handshakes := make([]handshake, len(servers))
	parallel.For(maxVisits, len(servers), func(i int) { handshakes[i] = v.visit(ctx, servers[i]) })
	seen := make(map[Server]handshake, len(servers))
	for i, server := range servers {
		seen[server] = handshakes[i]
	}
	return seen
}

// patience is short because silence is the usual answer from outside the
// cluster, and behind a network policy.
const patience = 2 * time.Second

// location is where the exporter stands, which decides what an address means.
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

// handshake is what a server presented, or else why there is nothing to judge.
type handshake struct {
	chain []*x509.Certificate
	// certain is set when no other server can have answered.
	certain bool
	instead report.Result
}

func (v *verifier) visit(ctx context.Context, server Server) handshake {
	host, certain := server.host, false
	if ref := server.service; ref.Name != "" {
		var service corev1.Service
		err := v.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("services"), ref.Namespace, ref.Name, &service)
		switch {
		case apierrors.IsNotFound(err):
			return handshake{instead: skipped(report.ReasonUnreachable, "Service %s/%s does not exist.", ref.Namespace, ref.Name)}
		case err != nil:
			return handshake{instead: kube.RequestFailed(report.Key{}, err)}
		case service.Spec.Type == corev1.ServiceTypeExternalName:
			host = service.Spec.ExternalName
		case net.ParseIP(service.Spec.ClusterIP) == nil:
			return handshake{instead: skipped(report.ReasonUnreachable, "Service %s/%s has no cluster IP.", ref.Namespace, ref.Name)}
		default:
			host, certain = service.Spec.ClusterIP, v.location.inPod
		}
	}

	address := net.JoinHostPort(host, server.port)
	if isLoopback(host) && !v.location.besideAPIServer {
		return handshake{instead: skipped(report.ReasonNotVisible, "%s is on the API server's own host, and the exporter is not.", address)}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	served, err := kube.Handshake(ctx, kube.Target{Address: address, ServerName: server.host})
	if err != nil {
		return handshake{instead: skipped(report.ReasonUnreachable, "%s cannot be reached from here, so its certificate is unseen: %v.", server, err)}
	}
	return handshake{chain: served.Chain, certain: certain}
}

func isLoopback(host string) bool {
	ip := net.ParseIP(host)
	return host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
}
