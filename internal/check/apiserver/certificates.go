package apiserver

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// sourcePrefix starts the source label of what one server presents.
const sourcePrefix = "apiserver/"

// judgeCertificates judges what each server presents to pods, and to itself.
func judgeCertificates(policy pki.Policy, renewer report.Renewer, usual connection, servers []*server) report.Findings {
	trust, trustKnown := usual.podTrust(policy.Now)
	var findings report.Findings
	for _, s := range report.Filter(servers, func(s *server) bool { return s.err == nil }) {
		findings.Add(judgeLoopback(policy, renewer, s))
		// A usual address that ignores the server name may be a proxy, whose certificate pods never see.
		if s.origin == dialled && s.loopback == nil {
			continue
		}
		subject := pki.Subject{
			Component: component, Source: sourcePrefix + s.address, ServedBy: s.address, Renewer: renewer,
			Bundle: pki.Bundle{Certificates: s.served.Chain},
			Usage:  config.UsageServer, Names: []string{certsource.ServiceName},
			Impact: "Pods that reach this API server cannot verify it, " +
				"so add-ons and operators fail some or all of their requests.",
		}
		findings.Add(policy.Certificates(keyOf(s.address+" certificate"), subject))
		if trustKnown && s.origin != dialled {
			findings.Add(policy.Chain(keyOf(s.address+" chain"), subject, trust))
		}
	}
	return findings
}

func judgeLoopback(policy pki.Policy, renewer report.Renewer, s *server) report.Findings {
	key := keyOf(s.address + " loopback certificate")
	if s.loopback == nil {
		message := s.address + " serves no certificate for " + loopbackName + ", so a proxy does not pass the name on."
		if s.addsRequestedNames() {
			message = s.address + " is not asked for " + loopbackName +
				", since its listener may add that name to its certificate."
		} else if s.loopbackErr != nil {
			message = fmt.Sprintf("Asking for %s failed, as it does behind a proxy that routes by name: %v.",
				loopbackName, s.loopbackErr)
		}
		return report.Findings{Results: []report.Result{skipped(key, report.ReasonNotVisible, message)}}
	}
	findings := policy.Certificates(key, pki.Subject{
		Component: component, Source: sourcePrefix + s.address + "#loopback", ServedBy: s.address,
		Bundle:  pki.Bundle{Certificates: []*x509.Certificate{s.loopback}},
		Renewer: cmp.Or(renewer, report.Renewer{Name: "a restart of the API server"}),
		Impact:  "The API server can no longer call itself, so its caches go stale, and admission and token checks fail.",
	})
	if result := &findings.Results[0]; result.Status.IsFault() && result.Reason != report.ReasonNotYetValid {
		result.Fix = report.Advise("Restart the API server at " + s.address + ". " +
			"It makes this certificate in memory when it starts, so no file holds it and no renewal reaches it.")
	}
	return findings
}

// connection is what the exporter's usual address shows: the chains that it serves
// under its own name and the Service's, the exporter's CA, and the pods' CA.
type connection struct {
	server, service, ca, podCA certsource.Content
}

func (c *Check) readConnection(ctx context.Context) connection {
	reader := certsource.NewReader(nil, c.client)
	sources := []config.Source{
		{Connection: config.ConnectionServer},
		{Connection: config.ConnectionService},
		{Connection: config.ConnectionCA},
		certsource.SystemConfigMap("kube-root-ca.crt", "ca.crt"),
	}
	for _, source := range sources {
		reader.Prefetch(ctx, source, "")
	}
	// The certificate check reports whichever of these cannot be read.
	read := func(i int) certsource.Content { return reader.ReadRemote(ctx, sources[i]) }
	if podCA := read(3); podCA.Failure == nil || !podCA.Failure.IsRequestFailure() {
		c.podCA = podCA
	}
	return connection{server: read(0), service: read(1), ca: read(2), podCA: c.podCA}
}

func trustOf(ca certsource.Content) pki.Trust {
	return pki.Trust{Source: ca.Label, Pool: pki.NewPool(ca.Certificates)}
}

// podTrust returns what pods verify a server against. If their CA cannot be read,
// the exporter's is used, unless it did not sign the certificate that pods get.
func (c connection) podTrust(now time.Time) (trust pki.Trust, known bool) {
	if len(c.podCA.Certificates) > 0 {
		return trustOf(c.podCA), true
	}
	fits := len(c.service.Certificates) == 0 || signs(c.ca, c.service.Certificates, now)
	return trustOf(c.ca), fits && len(c.ca.Certificates) > 0
}

// isForeign reports whether chain is known to be from no CA of this cluster.
func (c connection) isForeign(chain []*x509.Certificate, now time.Time) bool {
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
