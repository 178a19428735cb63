package apiserver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/wire"
)

// visitTimeout bounds all the requests to one server.
const visitTimeout = 10 * time.Second

var (
	errUnverified = errors.New("the exporter cannot verify it, so it was sent no credential")
	errNotReady   = errors.New("it is not ready, so its 401 proves nothing")
	errEnded      = errors.New("by its clock the token has ended")
)

// answer is what a server said to a token: yes, no, or else why neither.
type answer struct {
	accepted, refused bool
	err               error
}

// visit sends the requests, over TLS that is verified against our own CA.
func (s *server) visit(ctx context.Context, ours *rest.Config, t *tokens, now func() time.Time) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	giveUp := func(err error) { s.issuer.err, s.keys.err, s.current.err, s.previous.err = err, err, err, err }

	config := s.config(ours)
	config.BearerTokenFile, config.BearerToken = "", t.current.sendable(now())
	own, transport, err := s.connect(config, now)
	if err != nil {
		giveUp(err)
		return
	}
	defer transport.Close()

	s.issuer = readIssuer(ctx, own)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](s.issuer.err); unverified {
		giveUp(errUnverified)
		return
	}
	s.keys = readKeys(ctx, own)
	s.skew = transport.Skew()

	// Each token goes alone: a good certificate beside it would let it pass.
	ask := func(secret, path string) error {
		alone := rest.AnonymousClientConfig(config)
		alone.BearerToken = secret
		client, transport, err := s.connect(alone, now)
		if err != nil {
			return err
		}
		defer transport.Close()
		_, err = client.GetPath(ctx, path)
		return err
	}
	if t.current.isServiceAccount() && config.BearerToken != "" {
		s.current = present(ctx, ask, own, config.BearerToken)
	}
	switch {
	case t.previous == nil:
	case s.skew != nil && !t.previous.isDue(now().Add(-*s.skew)):
		s.previous.err = errEnded
	default:
		s.previous = present(ctx, ask, own, t.previous.secret)
	}
}

// present confirms a refusal, since a token is looked up, which fails while
// the server starts or is cut off from etcd.
func present(ctx context.Context, ask func(secret, path string) error, own *kube.Client, secret string) answer {
	err := ask(secret, "/api")
	if apierrors.IsUnauthorized(err) {
		_, unready := own.GetPath(ctx, "/readyz")
		if apierrors.IsUnauthorized(unready) || apierrors.IsForbidden(unready) {
			unready = ask("", "/readyz")
		}
		if apierrors.IsInternalError(unready) {
			return answer{err: errNotReady}
		}
		err = ask(secret, "/api")
	}
	switch {
	case err == nil, apierrors.IsForbidden(err):
		return answer{accepted: true}
	case apierrors.IsUnauthorized(err):
		return answer{refused: true}
	default:
		return answer{err: err}
	}
}

// connect returns a client with the credential of config, and its transport to close.
func (s *server) connect(config *rest.Config, now func() time.Time) (*kube.Client, *wire.Transport, error) {
	if config.Insecure {
		return nil, nil, errUnverified
	}
	config.ServerName = s.target.ServerName
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, nil, fmt.Errorf("set up TLS: %w", err)
	}
	if load := tlsConfig.GetClientCertificate; load != nil {
		tlsConfig.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			certificate, err := load(request)
			if err == nil && hasExpired(certificate, now()) {
				// It would trip the API server's own alert on expiring clients.
				return &tls.Certificate{}, nil
			}
			return certificate, err
		}
	}
	transport := wire.New(tlsConfig, now)
	transport.UseProxy(s.target.Proxy, s.target.ProxyTLS)
	authenticated, err := rest.HTTPWrappersForConfig(config, transport)
	if err != nil {
		return nil, nil, fmt.Errorf("set up the credential: %w", err)
	}
	client, err := kube.New(&rest.Config{Host: config.Host, Transport: authenticated}, 0)
	return client, transport, err
}

func hasExpired(certificate *tls.Certificate, now time.Time) bool {
	if len(certificate.Certificate) == 0 {
		return false
	}
	leaf, err := x509.ParseCertificate(certificate.Certificate[0])
	return err == nil && now.After(leaf.NotAfter)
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
	// The server answers 406 to a request for plain JSON.
	body, err := client.Request(http.MethodGet, schema.GroupVersionResource{}, "").
		AbsPath("/openid/v1/jwks").SetHeader("Accept", "application/jwk-set+json").DoRaw(ctx)
	var document struct{ Keys []struct{ Kid string } }
	if err == nil {
		err = json.Unmarshal(body, &document)
	}
	if err == nil && len(document.Keys) == 0 {
		err = errors.New("its key set is empty")
	}
	var ids []string
	for _, key := range document.Keys {
		ids = append(ids, key.Kid)
	}
	return newSetting(ids, err)
}
