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

// pluginPause is how long a login plugin that has failed is left alone.
const pluginPause = 10 * time.Second

// gate holds back requests while our own credential is known to be of no use.
type gate struct {
	next http.RoundTripper
	// expires is when our client certificate ends, or zero.
	expires time.Time
	plugin  bool

	// mu lets one request at a time try the plugin, until it has worked.
	mu       sync.Mutex
	works    bool
	failure  error
	failedAt time.Time
	// answers counts the responses.
	answers atomic.Int64
}

func newGate(config *rest.Config) (*gate, error) {
	config = rest.CopyConfig(config)
	config.Wrap(guard)
	if config.BearerTokenFile != "" {
		// client-go would go on sending a refused token for up to a minute.
		config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedFileTokenSource(config.BearerTokenFile)))
		config.BearerToken, config.BearerTokenFile = "", ""
	}
	g := &gate{plugin: config.ExecProvider != nil}
	if pair, err := tls.X509KeyPair(config.CertData, config.KeyData); err == nil {
		g.expires = pair.Leaf.NotAfter
	}
	var err error
	g.next, err = rest.TransportFor(config)
	return g, err
}

func (g *gate) RoundTrip(request *http.Request) (*http.Response, error) {
	if !g.expires.IsZero() && time.Now().After(g.expires) {
		// Presenting it would trip the API server's own alert on expiring clients.
		return nil, fmt.Errorf("%w, at %s", errExpired, g.expires.UTC().Format(time.RFC3339))
	}
	g.mu.Lock()
	if err := g.obstacle(); err != nil {
		g.mu.Unlock()
		return nil, err
	}
	alone := g.plugin && !g.works
	if !alone {
		g.mu.Unlock()
	}
	response, err := g.next.RoundTrip(request)
	if err == nil {
		g.answers.Add(1)
	}
	if !alone {
		g.mu.Lock()
	}
	defer g.mu.Unlock()
	// client-go gives this error no type.
	if g.works = err == nil || !strings.HasPrefix(err.Error(), "getting credentials: "); !g.works {
		g.failure, g.failedAt = fmt.Errorf("%w: %w", errPlugin, err), time.Now()
		return nil, g.failure
	}
	return response, err
}

// obstacle needs mu.
func (g *gate) obstacle() error {
	if time.Since(g.failedAt) < pluginPause {
		return g.failure
	}
	return nil
}

// PluginError is the failure of the client's login plugin, while that is left alone.
func (c *Client) PluginError() error {
	g := c.current.Load().gate
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.obstacle()
}

// ResponseCount counts the responses so far. It stands still while the server hangs.
func (c *Client) ResponseCount() int64 { return c.current.Load().gate.answers.Load() }

// CloseIdle ends the connections that no request is using.
func (c *Client) CloseIdle() { utilnet.CloseIdleConnectionsFor(c.current.Load().gate.next) }
