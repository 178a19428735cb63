package secret

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// ownCluster holds what distinguishes a kubeconfig for this cluster from one for another cluster.
type ownCluster struct {
	endpoint  credential.Endpoint
	endpoints []string
	// server and service are the chains served to the exporter and to pods. Behind a proxy, service is empty.
	server, service []*x509.Certificate
	// clientCAs may include CAs that the API server has dropped. advertised names those that it still trusts.
	clientCAs, podCAs []*x509.Certificate
	advertised        []pkix.Name
	// failure is set if a request for any of these failed.
	failure *report.Result
}

func (r *run) readOwnCluster(ctx context.Context) *ownCluster {
	const published = "extension-apiserver-authentication"
	own := &ownCluster{endpoint: credential.OwnEndpoint(r.client.Config())}
	reader := certsource.NewReader(nil, r.client)
	read := func(source config.Source) certsource.Content {
		content := reader.ReadRemote(ctx, source)
		if content.Failure != nil && content.Failure.IsRequestFailure() {
			own.failure = &content.Failure.Result
		}
		return content
	}
	cas := func(source config.Source) []*x509.Certificate {
		certs := read(source).Certificates
		r.overlap.AddCAs(certs)
		return certs
	}
	cas(config.Source{Connection: config.ConnectionCA})
	own.podCAs = cas(certsource.SystemConfigMap("kube-root-ca.crt", "ca.crt"))
	if clientCAs := cas(certsource.SystemConfigMap(published, "client-ca-file")); len(clientCAs) > 0 {
		own.clientCAs = slices.Concat(clientCAs, cas(certsource.SystemConfigMap(published, "requestheader-client-ca-file")))
	}
	own.server = read(config.Source{Connection: config.ConnectionServer}).Certificates
	service := read(config.Source{Connection: config.ConnectionService})
	own.service, own.advertised = service.Certificates, service.ClientCAs
	own.endpoints, _ = certsource.APIServers(ctx, r.client) // The apiserver check reports any error.
	return own
}

// route is how a kubeconfig's server is known to be this cluster's.
type route int

const (
	elsewhere route = iota
	// named is a host in the API server's certificate, such as that of a load balancer.
	named
	// endpoint is an endpoint of the Service default/kubernetes, and service is that Service's name.
	endpoint
	service
	// direct is the address that the exporter itself uses.
	direct
)

// splitServer parses a server's URL. The address keeps the path, by which a proxy may choose the cluster.
func splitServer(server string) (host, address string) {
	parsed, err := url.Parse(server)
	if err != nil {
		return "", ""
	}
	host = parsed.Hostname()
	return host, net.JoinHostPort(host, cmp.Or(parsed.Port(), "443")) + strings.TrimSuffix(parsed.Path, "/")
}

func (o *ownCluster) routeOf(e credential.Endpoint) route {
	host, address := splitServer(e.Server)
	_, ownAddress := splitServer(o.endpoint.Server)
	isNamed := len(o.service) > 0 && o.service[0].VerifyHostname(host) == nil
	isService := slices.Contains([]string{"kubernetes", "kubernetes.default", certsource.ServiceName}, host) ||
		(isNamed && strings.HasPrefix(host, certsource.ServiceName+"."))
	switch {
	case !e.IsTLS():
		return elsewhere
	case address == ownAddress:
		return direct
	case isService && address == host+":443":
		return service
	case slices.Contains(o.endpoints, address):
		return endpoint
	// Any API server's certificate may name loopback.
	case isNamed && host != "localhost" && !net.ParseIP(host).IsLoopback():
		return named
	}
	return elsewhere
}

func signs(cas, chain []*x509.Certificate, now time.Time) bool {
	if len(chain) == 0 {
		return false
	}
	_, err := pki.NewPool(cas).Verify(chain[0], pki.NewPool(chain), "", now)
	return err == nil
}

func (o *ownCluster) isVerifiedBy(cas []*x509.Certificate, now time.Time) bool {
	return signs(cas, o.server, now) || signs(cas, o.service, now)
}

// sharesCA reports whether a signature or a key ties c to this cluster, now or before a rotation.
func (o *ownCluster) sharesCA(c client, now time.Time) bool {
	known := slices.Concat(o.clientCAs, o.podCAs)
	return signs(o.clientCAs, c.chain, now) || o.isVerifiedBy(c.cas, now) ||
		slices.ContainsFunc(c.cas, func(ca *x509.Certificate) bool {
			return slices.Contains(keysNamedLike(ca, known), pki.Authority(ca))
		})
}
