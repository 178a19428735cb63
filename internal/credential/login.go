package credential

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// Outcome is how a login ended.
type Outcome int

// The outcomes.
const (
	// NoVerdict is an outage, a server that is not ready, or a proxy's own answer.
	NoVerdict Outcome = iota
	// NotSent is for a credential that has expired, or whose endpoint is not safe.
	NotSent
	// BadCA is for an endpoint whose CA no client can load. Nothing was sent.
	BadCA
	// Distrusted is for a server whose certificate does not verify. Nothing was sent.
	Distrusted
	// Refused is a 401.
	Refused
	// TreatedAsAnonymous is for a server that ignored the credential.
	TreatedAsAnonymous
	// Accepted is a success, or a 403 that names the user.
	Accepted
)

// Login is a server's response to one credential.
type Login struct {
	Outcome Outcome
	// User is the one that the server named, if it answered the probe with a 403.
	User string
	// Err is nil if the probe succeeded.
	Err error
}

// Present sends c alone to e, with the request that probe makes. The caller must
// close the client, which is nil only for NotSent and BadCA.
//
// Verifying a token needs etcd, so it fails while the server starts or cannot reach etcd. A token's 401
// therefore counts only if the server is not known to be unready, and refuses the token a second time.
// others are clients that may be allowed to read /readyz where an anonymous client is not.
func (e Endpoint) Present(
	ctx context.Context, c Credential, now func() time.Time, probe func(*kube.Client) error, others ...*kube.Client,
) (Login, *kube.IsolatedClient) {
	if _, err := e.Target(); err != nil {
		return Login{Outcome: NotSent, Err: err}, nil
	}
	if c.HasExpired(now()) {
		// It would trip the API server's own alert on expiring clients.
		return Login{Outcome: NotSent, Err: fmt.Errorf("%s has expired", c)}, nil
	}
	config := e.config()
	config.BearerToken = c.token
	config.Impersonate = rest.ImpersonationConfig{UserName: e.ActAs.User, Groups: e.ActAs.Groups}
	client, err := kube.NewIsolatedClient(config, now)
	if err != nil {
		return Login{Outcome: BadCA, Err: fmt.Errorf("clients find no PEM certificate in %s", e.CA.Source)}, nil
	}
	client.Present(&c.pair)

	err = probe(client.Client)
	if apierrors.IsUnauthorized(err) && c.token != "" {
		if anonymous, err := kube.NewIsolatedClient(e.config(), now); err == nil {
			defer anonymous.Close()
			others = append(others, anonymous.Client)
		}
		if err = access.NotReady(ctx, others...); err == nil {
			err = probe(client.Client)
		}
	}
	login := Login{User: access.ForbiddenUser(err), Err: err}
	switch _, unverified := errors.AsType[*tls.CertificateVerificationError](err); {
	case login.User == rbac.Anonymous, err == nil && c.IsCertificate() && client.CertificateRequest() == nil:
		login.Outcome = TreatedAsAnonymous
	case err == nil, login.User != "":
		login.Outcome = Accepted
	case apierrors.IsUnauthorized(err):
		login.Outcome = Refused
	case unverified:
		login.Outcome = Distrusted
	}
	return login, client
}

// LogIn is like Present, but probes with GET /api and closes the client.
func (e Endpoint) LogIn(ctx context.Context, c Credential, now func() time.Time, others ...*kube.Client) Login {
	login, client := e.Present(ctx, c, now, func(client *kube.Client) error {
		_, err := client.GetPath(ctx, "/api")
		return err
	}, others...)
	if client != nil {
		client.Close()
	}
	return login
}
