package apiserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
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
	// loopbackName selects the certificate that a server shows to its own clients.
	loopbackName = "apiserver-loopback-client"
	// endpointTimeout is short, since from outside the cluster no endpoint answers.
	endpointTimeout = 2 * time.Second
	// visitTimeout bounds all the requests to one server.
	visitTimeout = 10 * time.Second
)

var (
	errAnotherNetwork = errors.New("what answers there has no certificate of this cluster, nor has any other endpoint")
	errConnectionDown = errors.New("the exporter's own connection is down")
	errUnverified     = errors.New("the exporter cannot verify it, so it was sent no credential")
	errEnded          = errors.New("by its clock the token has ended")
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
	// stranger is set when no CA of the cluster signed its certificate.
	stranger bool

	// What follows is known only of a server that we could verify.
	issuer, keys      setting
	skew              *time.Duration
	current, previous credential.Login
	// logins is nil unless they were read in this run.
	logins *reading
}

func (s *server) isMember() bool { return s.err == nil && !s.stranger }

// greet makes the handshakes, which present no credential.
func (s *server) greet(ctx context.Context, config *rest.Config) {
	if s.origin != dialled {
		if s.target, s.err = kube.TargetOf(s.config(config)); s.err != nil {
			return
		}
		s.target.ServerName = certsource.ServiceName
	}
	s.served, s.err = s.shake(ctx, certsource.ServiceName)
	if s.err != nil && s.origin == dialled {
		// A proxy that routes by name knows only its own.
		s.served, s.err = s.shake(ctx, s.target.ServerName)
	}
	if s.err != nil || s.learnsNames() {
		return
	}
	var own kube.Served
	if own, s.loopbackErr = s.shake(ctx, loopbackName); s.loopbackErr == nil && own.Chain[0].VerifyHostname(loopbackName) == nil {
		s.loopback = own.Chain[0]
	}
}

// learnsNames reports whether s is the listener of k3s or RKE2, which may add a
// name that it is asked for to its certificate, and issue that anew.
func (s *server) learnsNames() bool {
	subject := s.served.Chain[0].Subject
	return slices.Contains([]string{"k3s", "rke2"}, subject.CommonName) && slices.Contains(subject.Organization, subject.CommonName)
}

func (s *server) shake(ctx context.Context, name string) (kube.Served, error) {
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
		return skipped(key, report.ReasonUnreachable, "The endpoint "+s.address+" cannot be reached from here: "+s.err.Error()+".")
	}
	result := report.Result{
		Key: key, Status: report.Unknown, Reason: report.ReasonUnreachable,
		Message: "The API server " + s.address + " cannot be reached: " + s.err.Error() + ".",
		Impact:  "A fault of this server goes unreported.",
		Fix:     report.Advise("Check that it is up and reachable from the exporter, or take it out of apiServers in the configuration."),
	}
	if kube.ReasonFor(s.err) == report.ReasonTimeout {
		result.Reason = report.ReasonTimeout
	}
	if usual.server.Failure != nil {
		result.Faults = report.Faults(report.APIUnavailable{})
	}
	return result
}

// visit sends the requests, over TLS that is verified against our own CA.
// If obstacle is set, the exporter's own login has failed, and nothing is sent.
func (s *server) visit(ctx context.Context, ours *rest.Config, obstacle error, t *tokens, countsLogins bool, now func() time.Time) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	giveUp := func(err error) { s.issuer.err, s.keys.err, s.current.Err, s.previous.Err = err, err, err, err }

	config := s.config(ours)
	config.BearerTokenFile, config.BearerToken = "", t.secret
	if t.current.HasExpired(now()) {
		config.BearerToken = ""
	}
	config.ServerName, config.Proxy = s.target.ServerName, http.ProxyURL(s.target.Proxy)
	endpoint := credential.OwnEndpoint(config)
	if _, unsafe := endpoint.Target(); unsafe != nil {
		obstacle = errUnverified
	}
	own, err := kube.NewIsolatedClient(config, now)
	if err = cmp.Or(obstacle, err); err != nil {
		giveUp(err)
		return
	}
	defer own.Close()
	s.issuer = readIssuer(ctx, own.Client)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](s.issuer.err); unverified {
		giveUp(errUnverified)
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
		s.previous = credential.Login{Outcome: credential.NotSent, Err: errEnded}
	default:
		s.previous = present(ctx, endpoint, t.previous, own.Client, now)
	}
	// That it rejects our own token is a problem of its own.
	if countsLogins && !apierrors.IsUnauthorized(s.issuer.err) {
		s.logins = readLogins(ctx, own.Client)
	}
}

// present sends a token alone: the certificate of own would let it pass.
func present(
	ctx context.Context, e credential.Endpoint, token *bearer, own *kube.Client, now func() time.Time,
) credential.Login {
	login := e.LogIn(ctx, token.Credential, now, own)
	if login.Outcome == credential.TreatedAsAnonymous {
		login.Outcome = credential.Accepted // Only a 401 speaks of a server's issuer or keys.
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
