// Package extension checks the servers that the API server calls: admission and
// conversion webhooks, and aggregated APIs. It verifies them as the API server would.
// It may import the layers from facts down, and no other check.
package extension

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Service is a reference to a Service, as webhooks and APIServices write it.
type Service struct {
	Namespace, Name string
	Port            int32
}

// Server says where a backend is: at a Service, or else at a host and port.
type Server struct {
	service    Service
	host, port string
}

// atService returns the server behind service.
func atService(service Service) Server {
	service.Port = cmp.Or(service.Port, 443) // As the API server fills it in.
	host := service.Name + "." + service.Namespace + ".svc"
	return Server{service: service, host: host, port: strconv.Itoa(int(service.Port))}
}

// atURL returns the server of an https URL.
func atURL(u *url.URL) Server {
	return Server{host: u.Hostname(), port: cmp.Or(u.Port(), "443")}
}

// String is the name that the API server verifies, and the port.
func (s Server) String() string { return net.JoinHostPort(s.host, s.port) }

// Backend is a server, and what the API server is told to trust for it.
type Backend struct {
	// Key is the key of its result.
	Key    report.Key
	Server Server
	// CABundle is empty for the system roots of the API server's host.
	CABundle []byte
	// Source is the label of CABundle.
	Source string
	// Severity is the worst status that a fault of this backend can have.
	Severity  report.Status
	Impact    string
	injection injection
	renewer   report.Renewer
}

// injection is the annotation that makes cert-manager fill a caBundle. It names the Certificate to take the CA from.
type injection struct {
	Certificate string `json:"cert-manager.io/inject-ca-from"`
}

// verifier judges backends.
type verifier struct {
	client   *kube.Client
	location location
	now      func() time.Time
}

// newVerifier returns a verifier that looks up Services with client.
func newVerifier(client *kube.Client, now func() time.Time) *verifier {
	return &verifier{client: client, location: locate(client.Config()), now: now}
}

// verify returns one result for each backend, in their order. A server gets one
// handshake.
func (v *verifier) verify(ctx context.Context, p *plan.Plan, backends []Backend) report.Findings {
	return v.judgeAll(p, backends, v.probeAll(ctx, serversOf(backends)))
}

func (v *verifier) judgeAll(p *plan.Plan, backends []Backend, seen map[Server]handshake) report.Findings {
	var findings report.Findings
	for _, b := range backends {
		if b.injection.Certificate != "" {
			b.renewer = p.CertManager()
		}
		findings.Add(judge(p.At(v.now()), b, seen[b.Server]))
	}
	return findings
}

// maxObjects bounds the configurations and APIs that are read.
const maxObjects = 2000

// serversOf returns the distinct servers of the backends that have a caBundle.
func serversOf(backends []Backend) []Server {
	var servers []Server
	listed := map[Server]bool{}
	for _, b := range backends {
		if len(b.CABundle) > 0 && !listed[b.Server] {
			servers, listed[b.Server] = append(servers, b.Server), true
		}
	}
	return servers
}

func skipped(reason report.Reason, format string, args ...any) report.Result {
	return report.Result{Status: report.Skipped, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

const injectorHint = "If an injector or operator manages the caBundle, check that it runs. " +
	"If the server's Secret is already right, restart the server's pods."

// judge returns exactly one result about b, with the observations behind it.
func judge(policy pki.Policy, b Backend, seen handshake) report.Findings {
	findings := examine(policy, b, seen)
	result := findings.Results[0]
	for _, other := range findings.Results[1:] {
		if other.Status.IsFault() && (!result.Status.IsFault() || other.Status.WorseThan(result.Status)) {
			result = other
		}
	}
	result.Key = b.Key
	if result.Status.IsFault() {
		result.Impact, result.Fix = b.Impact, result.Fix.And(report.Advise(injectorHint))
		result.Source = b.Source
		result.Faults = report.Faults(report.Uncallable{Server: b.Server.String(), Bundle: sha256.Sum256(b.CABundle)})
		if result.Status.WorseThan(b.Severity) {
			result.Status = b.Severity
		}
	}
	findings.Results = []report.Result{result}
	return findings
}

// examine returns all results about b. The first is reported unless another is a worse fault.
func examine(policy pki.Policy, b Backend, seen handshake) report.Findings {
	only := func(result report.Result) report.Findings { return report.Findings{Results: []report.Result{result}} }
	if len(b.CABundle) == 0 {
		return only(skipped(report.ReasonNotVisible,
			"There is no caBundle, so the API server verifies %s against its own system roots, which cannot be seen.",
			b.Server))
	}
	bundle, err := pki.Parse(b.CABundle)
	if pki.ReasonFor(err) == report.ReasonTooLarge {
		return only(skipped(report.ReasonTooLarge, "%s is not judged: %v.", b.Source, err))
	}
	// The API server is stricter than pki.Parse: it takes no DER, and no indented PEM.
	if err != nil || !x509.NewCertPool().AppendCertsFromPEM(b.CABundle) {
		return only(report.Result{
			Status: report.Failing, Reason: report.ReasonMalformed,
			Message: fmt.Sprintf("%s holds no PEM certificate that the API server can load.", b.Source),
			Fix:     report.Advise("Set it to the CA's PEM, encoded in base64 once."),
		})
	}
	trusted := pki.Subject{Component: b.Key.Component, Source: b.Source, Bundle: bundle}
	// A self-signed server is its own CA. Who renews a real CA is not known.
	if len(bundle.Certificates) > 0 && !pki.IsCA(bundle.Certificates[0]) {
		trusted.Renewer = b.renewer
	}
	var findings report.Findings
	switch {
	case seen.chain == nil:
		findings = only(seen.noChain)
	case !seen.certain && !isRelated(seen.chain, b.Server, bundle):
		findings = only(skipped(report.ReasonNotVisible, "What answers for %s from here has neither that name "+
			"nor a CA of the caBundle, so it may be another server: it presents %s.",
			b.Server, pki.Describe(seen.chain[0])))
	default:
		served := pki.Subject{
			Component: b.Key.Component, Source: b.Server.String(), ServedBy: b.Server.String(), Renewer: b.renewer,
			Bundle: pki.Bundle{Certificates: seen.chain}, Usage: config.UsageServer, Names: []string{b.Server.host},
		}
		// Only the CA in use can break anything, and the chain's result covers that CA.
		findings = policy.Chain(b.Key, served, pki.Trust{Source: b.Source, Pool: pki.NewPool(bundle.Certificates)})
		findings.Results = append(findings.Results, pki.JudgeBlocks(b.Key, trusted))
		isInUse := func(cert *x509.Certificate) bool {
			return cert.Equal(seen.chain[0]) || slices.ContainsFunc(seen.chain, pki.NewPool([]*x509.Certificate{cert}).Signed)
		}
		findings.Certificates = slices.Concat(policy.ObserveJudged(trusted, isInUse), policy.ObserveJudged(served, isInUse))
		return findings
	}
	findings.Add(policy.Certificates(b.Key, trusted))
	return findings
}

// isRelated reports whether chain has the server's name or an issuer from the bundle.
// Names do not prove trust. They only show that this is the intended server.
func isRelated(chain []*x509.Certificate, server Server, bundle pki.Bundle) bool {
	if leaf := chain[0]; leaf.VerifyHostname(server.host) == nil || leaf.Subject.CommonName == server.host {
		return true
	}
	return slices.ContainsFunc(chain, func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(bundle.Certificates, func(ca *x509.Certificate) bool {
			return ca.Equal(cert) || bytes.Equal(ca.RawSubject, cert.RawIssuer)
		})
	})
}
