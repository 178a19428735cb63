package apiserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

// visitTimeout bounds all the requests to one server.
const visitTimeout = 10 * time.Second

var (
	errUnverified = errors.New("the exporter cannot verify it, so it was sent no credential")

	errEnded = errors.New("by its clock the token has ended")
)

// visit sends the requests, over TLS that is verified against our own CA.
// obstacle is why our own credential is of no use, if it is not.
func (s *server) visit(ctx context.Context, ours *rest.Config, obstacle error, t *tokens, now func() time.Time) {
	ctx, cancel := context.WithTimeout(ctx, visitTimeout)
	defer cancel()
	giveUp := func(err error) { s.issuer.err, s.keys.err, s.current.Err, s.previous.Err = err, err, err, err }

	config := s.config(ours)
	config.BearerTokenFile, config.BearerToken = "", t.current.sendable(now())
	config.ServerName, config.Proxy = s.target.ServerName, http.ProxyURL(s.target.Proxy)
	if config.Insecure {
		obstacle = errUnverified
	}
	own, err := kube.NewVisit(config, now)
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
		s.current = present(ctx, own, config.BearerToken)
	}
	switch {
	case t.previous == nil:
	case s.skew != nil && !t.previous.isDue(now().Add(-*s.skew)):
		s.previous.Err = errEnded
	default:
		s.previous = present(ctx, own, t.previous.secret)
	}
}

// present sends a token alone: a good certificate beside it would let it pass.
func present(ctx context.Context, own *kube.Visit, token string) access.Login {
	alone, err := own.With(token)
	if err != nil {
		return access.Login{Err: err}
	}
	defer alone.Close()
	return access.LogIn(ctx, alone, func() error {
		_, err := alone.GetPath(ctx, "/api")
		return err
	}, own.Client)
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
