package kube

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// pluginPause is how long a login plugin is not run again after it has failed.
const pluginPause = 10 * time.Second

// credentialTransport fails requests without sending them while the exporter's client certificate has expired, or its
// login plugin has just failed.
type credentialTransport struct {
	next http.RoundTripper
	// expires is when the client certificate expires, or zero.
	expires time.Time
	plugin  bool

	// mu lets one request at a time try the plugin, until it has worked.
	mu          sync.Mutex
	pluginWorks bool
	failure     error
	failedAt    time.Time
	responses   atomic.Int64
}

func newCredentialTransport(config *rest.Config) (*credentialTransport, error) {
	config = rest.CopyConfig(config)
	config.Wrap(guard)
	if config.BearerTokenFile != "" {
		// client-go would go on sending a refused token for up to a minute.
		tokens := transport.NewCachedFileTokenSource(config.BearerTokenFile)
		config.Wrap(transport.ResettableTokenSourceWrapTransport(tokens))
		config.BearerToken, config.BearerTokenFile = "", ""
	}
	t := &credentialTransport{plugin: config.ExecProvider != nil}
	if pair, err := tls.X509KeyPair(config.CertData, config.KeyData); err == nil {
		t.expires = pair.Leaf.NotAfter
	}
	var err error
	t.next, err = rest.TransportFor(config)
	return t, err
}

func (t *credentialTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !t.expires.IsZero() && time.Now().After(t.expires) {
		// Presenting it would trip the API server's own alert on expiring clients.
		return nil, fmt.Errorf("%w, at %s", errExpired, t.expires.UTC().Format(time.RFC3339))
	}
	t.mu.Lock()
	if err := t.recentFailure(); err != nil {
		t.mu.Unlock()
		return nil, err
	}
	exclusive := t.plugin && !t.pluginWorks
	if !exclusive {
		t.mu.Unlock()
	}
	response, err := t.next.RoundTrip(request)
	if err == nil {
		t.responses.Add(1)
	}
	if !exclusive {
		t.mu.Lock()
	}
	defer t.mu.Unlock()
	// client-go gives this error no type.
	t.pluginWorks = err == nil || !strings.HasPrefix(err.Error(), "getting credentials: ")
	if !t.pluginWorks {
		t.failure, t.failedAt = fmt.Errorf("%w: %w", errPlugin, err), time.Now()
		return nil, t.failure
	}
	return response, err
}

// recentFailure returns the login plugin's failure during pluginPause. The caller must hold mu.
func (t *credentialTransport) recentFailure() error {
	if time.Since(t.failedAt) < pluginPause {
		return t.failure
	}
	return nil
}

// PluginError returns the failure of the client's login plugin, if it failed within the last pluginPause.
func (c *Client) PluginError() error {
	t := c.current.Load().transport
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.recentFailure()
}

// ResponseCount counts the responses so far. It does not grow while the server hangs.
func (c *Client) ResponseCount() int64 { return c.current.Load().transport.responses.Load() }

// CloseIdle ends the connections that no request is using.
func (c *Client) CloseIdle() { utilnet.CloseIdleConnectionsFor(c.current.Load().transport.next) }
