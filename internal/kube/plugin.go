package kube

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// HasPlugin reports whether a login plugin gives the client its credential.
func (c *Client) HasPlugin() bool { return c.current.Load().transport.plugin }

// MayPrompt reports whether the client's login plugin may prompt the user.
func (c *Client) MayPrompt() bool {
	plugin := c.Config().ExecProvider
	return plugin != nil && plugin.InteractiveMode != clientcmdapi.NeverExecInteractiveMode
}

// RunPlugin gets a credential from the client's plugin, without sending a request. client-go caches it for
// later requests. RunPlugin returns the Authorization header that they will have, if any.
func (c *Client) RunPlugin(ctx context.Context) (authorization string, err error) {
	if !c.HasPlugin() {
		return "", nil
	}
	type outcome struct {
		authorization string
		err           error
	}
	// client-go runs a plugin without a context.
	done := make(chan outcome, 1)
	go func() {
		var last lastRequest
		wrapped, err := rest.HTTPWrappersForConfig(c.Config(), &last)
		if err == nil {
			_, err = wrapped.RoundTrip(&http.Request{Header: http.Header{}}) //nolint:bodyclose // It has no body.
		}
		done <- outcome{last.header.Get("Authorization"), err}
	}()
	select {
	case <-ctx.Done():
		return "", fmt.Errorf("%w: it has not finished in time", errPlugin)
	case got := <-done:
		if got.err != nil {
			return "", fmt.Errorf("%w: %w", errPlugin, got.err)
		}
		return got.authorization, nil
	}
}

// lastRequest is a transport that records a request's headers, and sends nothing.
type lastRequest struct{ header http.Header }

func (l *lastRequest) RoundTrip(request *http.Request) (*http.Response, error) {
	l.header = request.Header
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

// Ping asks for the server's version. With the header from RunPlugin, a 401 does not run the plugin again.
func (c *Client) Ping(ctx context.Context, authorization string) error {
	request := c.pathRequest("/version")
	if authorization != "" {
		request.SetHeader("Authorization", authorization)
	}
	_, err := sendRaw(ctx, request, pathNeed("/version"))
	return err
}
