package kube

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

const (
	// maxAnswerSize is far above a page of any list, and keeps an answer that never
	// ends from taking all memory.
	maxAnswerSize = 64 << 20
	// maxErrorSize is as much of an error page as is read.
	maxErrorSize = 64 << 10
	// pluginPause is how long a login plugin that has failed is left alone.
	pluginPause = 10 * time.Second
)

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

// Obstacle is the failure of the client's login plugin, while that is left alone.
func (c *Client) Obstacle() error {
	g := c.current.Load().gate
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.obstacle()
}

// guard is where every answer is read. It goes below the wrappers that add a
// credential, so that it knows what an error page may quote.
func guard(next http.RoundTripper) http.RoundTripper { return guarded{next} }

type guarded struct{ next http.RoundTripper }

func (g guarded) RoundTrip(request *http.Request) (*http.Response, error) {
	_, secret, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	response, err := g.next.RoundTrip(request)
	switch {
	case err != nil:
		if text := string(redact([]byte(err.Error()), secret)); text != err.Error() {
			err = errors.New(text)
		}
	case response.StatusCode >= http.StatusMultipleChoices:
		defer response.Body.Close()
		page, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorSize)) // The status says enough.
		response.Body = io.NopCloser(bytes.NewReader(redact(page, secret)))
	case !request.URL.Query().Has("watch"):
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerSize)
	}
	return response, err
}

// redact masks secret in text, even where a page has escaped, wrapped or cut it:
// it looks for each short stretch. Lengths stay, so that protobuf still decodes.
func redact(text []byte, secret string) []byte {
	if secret == "" {
		return text
	}
	size := min(len(secret), 12)
	stretches := map[string]bool{}
	for i := range len(secret) - size + 1 {
		stretches[secret[i:i+size]] = true
	}
	masked := bytes.Clone(text)
	for i := range max(0, len(text)-size+1) {
		if stretches[string(text[i:i+size])] {
			copy(masked[i:], strings.Repeat("*", size))
		}
	}
	return masked
}
