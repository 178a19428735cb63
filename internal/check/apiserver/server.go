package apiserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// loopbackName is the server name that selects the certificate with which an API server calls itself.
	loopbackName = "apiserver-loopback-client"
	// endpointTimeout is short, since from outside the cluster no endpoint answers.
	endpointTimeout = 2 * time.Second
	// probeTimeout bounds all the requests to one server.
	probeTimeout = 10 * time.Second
)

var (
	errAnotherNetwork = errors.New("what answers there has no certificate of this cluster, nor has any other endpoint")
	errConnectionDown = errors.New("the exporter's own connection is down")
	errUnverified     = errors.New("the exporter cannot verify it, so it was sent no credential")
	errTokenExpired   = errors.New("by its clock the token has expired")
)

// origin is how we know of a server.
type origin int

const (
	configured origin = iota
	discovered
	// dialled is the exporter's usual address, which may be a proxy's.
	dialled
)

// server is what one run learns of one API server.
type server struct {
	address string
	origin  origin
	// target has the name that we verify it by.
	target kube.Target

	// err is set when it could not be reached.
	err    error
	served kube.Served
	// loopback is nil if a proxy drops the server name, or if loopbackErr is set.
	loopback    *x509.Certificate
	loopbackErr error
	// foreign is set when no CA of the cluster signed its certificate.
	foreign bool

	// What follows is known only of a server that we could verify.
	issuer, keys      setting
	skew              *time.Duration
	current, previous credential.Login
	// logins is nil unless they were read in this run.
	logins *reading
}

func (s *server) isMember() bool { return s.err == nil && !s.foreign }

// readCertificates makes the TLS handshakes, which present no credential.
func (s *server) readCertificates(ctx context.Context, config *rest.Config) {
	if s.origin != dialled {
		if s.target, s.err = kube.TargetOf(s.config(config)); s.err != nil {
			return
		}
		s.target.ServerName = certsource.ServiceName
	}
	s.served, s.err = s.handshake(ctx, certsource.ServiceName)
	if s.err != nil && s.origin == dialled {
		// A proxy that routes by name knows only its own.
		s.served, s.err = s.handshake(ctx, s.target.ServerName)
	}
	if s.err != nil || s.addsRequestedNames() {
		return
	}
	own, err := s.handshake(ctx, loopbackName)
	s.loopbackErr = err
	if err == nil && own.Chain[0].VerifyHostname(loopbackName) == nil {
		s.loopback = own.Chain[0]
	}
}

// addsRequestedNames reports whether s is the listener of k3s or RKE2, which may add a
// name that it is asked for to its certificate, and issue that anew.
func (s *server) addsRequestedNames() bool {
	subject := s.served.Chain[0].Subject
	name := subject.CommonName
	return (name == "k3s" || name == "rke2") && slices.Contains(subject.Organization, name)
}

func (s *server) handshake(ctx context.Context, name string) (kube.Served, error) {
	// Asking our usual address for a name that it does not know may also go unanswered.
	if s.origin == discovered || (s.origin == dialled && name != s.target.ServerName) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, endpointTimeout)
		defer cancel()
	}
	target := s.target
	target.ServerName = name
	return kube.Handshake(ctx, target)
}

// config returns a copy of ours that points at s.
func (s *server) config(ours *rest.Config) *rest.Config {
	config := rest.CopyConfig(ours)
	if s.origin != dialled {
		config.Host = "https://" + s.address
	}
	return config
}

func (s *server) reachability(usual connection) report.Result {
	key := keyOf(s.address)
	switch {
	case s.err == nil:
		return passed(key, s.address+" answers.")
	case errors.Is(s.err, errConnectionDown):
		result := usual.server.Failure.Result
		result.Key = key
		return result
	case s.origin == dialled:
		return kube.RequestFailed(key, s.err)
	case s.origin == discovered:
		message := fmt.Sprintf("The endpoint %s cannot be reached from here: %v.", s.address, s.err)
		return skipped(key, report.ReasonUnreachable, message)
	}
	result := report.Result{
		Key: key, Status: report.Unknown, Reason: report.ReasonUnreachable,
		Message: "The API server " + s.address + " cannot be reached: " + s.err.Error() + ".",
		Impact:  "A fault of this server goes unreported.",
		Fix: report.Advise("Check that it is up and reachable from the exporter, " +
			"or take it out of apiServers in the configuration."),
	}
	if kube.ReasonFor(s.err) == report.ReasonTimeout {
		result.Reason = report.ReasonTimeout
	}
	if usual.server.Failure != nil {
		result.Faults = report.Faults(report.APIUnavailable{})
	}
	return result
}

// probe sends the requests, over TLS that is verified against our own CA.
// If loginErr is set, the exporter's own login has failed, and nothing is sent.
func (s *server) probe(
	ctx context.Context, ours *rest.Config, loginErr error, t *tokens, countsLogins bool, now func() time.Time,
) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	failAll := func(err error) { s.issuer.err, s.keys.err, s.current.Err, s.previous.Err = err, err, err, err }

	config := s.config(ours)
	config.BearerTokenFile, config.BearerToken = "", t.secret
	if t.current.HasExpired(now()) {
		config.BearerToken = ""
	}
	config.ServerName, config.Proxy = s.target.ServerName, http.ProxyURL(s.target.Proxy)
	endpoint := credential.OwnEndpoint(config)
	if _, unsafe := endpoint.Target(); unsafe != nil {
		loginErr = errUnverified
	}
	own, err := kube.NewIsolatedClient(config, now)
	if err = cmp.Or(loginErr, err); err != nil {
		failAll(err)
		return
	}
	defer own.Close()
	s.issuer = readIssuer(ctx, own.Client)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](s.issuer.err); unverified {
		failAll(errUnverified)
		return
	}
	s.keys = readKeys(ctx, own.Client)
	s.skew = own.Skew()

	if t.current.isServiceAccount() && config.BearerToken != "" {
		s.current = present(ctx, endpoint, &t.current, own.Client, now)
	}
	switch {
	case t.previous == nil:
	case s.skew != nil && !t.previous.shouldWork(now().Add(-*s.skew)):
		s.previous = credential.Login{Outcome: credential.NotSent, Err: errTokenExpired}
	default:
		s.previous = present(ctx, endpoint, t.previous, own.Client, now)
	}
	// A 401 for the exporter's own token is reported by the result about that token.
	if countsLogins && !apierrors.IsUnauthorized(s.issuer.err) {
		s.logins = readLogins(ctx, own.Client)
	}
}

// present logs in with token alone, since the client certificate of own would hide a refusal.
func present(
	ctx context.Context, e credential.Endpoint, token *bearer, own *kube.Client, now func() time.Time,
) credential.Login {
	login := e.LogIn(ctx, token.Credential, now, own)
	if login.Outcome == credential.TreatedAsAnonymous {
		login.Outcome = credential.Accepted // Only a 401 is evidence about a server's issuer or keys.
	}
	return login
}

func readIssuer(ctx context.Context, client *kube.Client) setting {
	document, err := kube.GetJSON[struct{ Issuer string }](ctx, client, "/.well-known/openid-configuration")
	if err == nil && document.Issuer == "" {
		err = errors.New("its discovery document names no issuer")
	}
	return newSetting([]string{document.Issuer}, err)
}

// readKeys returns key IDs, which the API server derives from the public keys.
func readKeys(ctx context.Context, client *kube.Client) setting {
	keys, err := kube.SigningKeys[struct{ Kid string }](ctx, client)
	var ids []string
	for _, key := range keys {
		ids = append(ids, key.Kid)
	}
	return newSetting(ids, err)
}
