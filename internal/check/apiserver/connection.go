package apiserver

import (
	"context"
	"crypto/x509"
	"errors"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
)

// connection is what the built-in certificate results of kube-apiserver are
// about: what our usual address serves, and the CAs of the exporter and of pods.
type connection struct {
	server, service, ca, podCA certsource.Content
}

func (c *Check) readConnection(ctx context.Context) connection {
	reader := certsource.NewReader(nil, c.client)
	sources := []config.Source{
		{Connection: config.ConnectionServer},
		{Connection: config.ConnectionService},
		{Connection: config.ConnectionCA},
		{ConfigMap: &config.ObjectKey{Object: config.Object{Namespace: "kube-system", Name: "kube-root-ca.crt"}, Key: "ca.crt"}},
	}
	for _, source := range sources {
		reader.Prefetch(ctx, source, "")
	}
	var contents []certsource.Content
	for _, source := range sources {
		for content := range reader.Read(ctx, source, "") {
			contents = append(contents, content)
		}
	}
	// The certificate check reports whichever of these cannot be read.
	if podCA := contents[3]; podCA.Failure == nil || !podCA.Failure.IsBlind() {
		c.podCA = podCA
	}
	return connection{server: contents[0], service: contents[1], ca: contents[2], podCA: c.podCA}
}

func trustOf(ca certsource.Content) pki.Trust {
	return pki.Trust{Source: ca.Label, Pool: pki.NewPool(ca.Certificates)}
}

// podTrust returns what pods verify a server against. Our own CA stands in for
// theirs, unless it is seen not to sign what is served to them.
func (c connection) podTrust(now time.Time) (trust pki.Trust, known bool) {
	if len(c.podCA.Certificates) > 0 {
		return trustOf(c.podCA), true
	}
	fits := len(c.service.Certificates) == 0 || signs(c.ca, c.service.Certificates, now)
	return trustOf(c.ca), fits && len(c.ca.Certificates) > 0
}

// disowns reports whether chain is known to be from no CA of this cluster.
func (c connection) disowns(chain []*x509.Certificate, now time.Time) bool {
	_, known := c.podTrust(now)
	return known && !signs(c.podCA, chain, now) && !signs(c.ca, chain, now)
}

func signs(ca certsource.Content, chain []*x509.Certificate, now time.Time) bool {
	if len(ca.Certificates) == 0 {
		return false
	}
	_, err := pki.NewPool(ca.Certificates).Verify(chain[0], pki.NewPool(chain), config.UsageServer, now)
	_, unknown := errors.AsType[*pki.UnknownAuthorityError](err)
	return !unknown
}
