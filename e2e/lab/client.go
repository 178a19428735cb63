//go:build e2e

package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"
)

// Config returns a new copy of the admin's client configuration, with no rate limit.
func (c *Cluster) Config() *rest.Config { return rest.CopyConfig(c.admin) }

// Kubectl runs kubectl as the admin, unless args name another --kubeconfig. It
// returns standard output even on failure; the error quotes standard error.
func (c *Cluster) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	kubectl, err := Tool("kubectl")
	if err != nil {
		return "", err
	}
	own := []string{"--kubeconfig=" + c.Kubeconfig, "--cache-dir=" + filepath.Join(c.Dir, "kubectl-cache")}
	return run(ctx, stdin, kubectl, append(own, args...)...)
}

// Token returns a token, good for an hour, for a service account that exists.
func (c *Cluster) Token(ctx context.Context, namespace, serviceAccount string) (string, error) {
	var token authenticationv1.TokenRequest
	path := fmt.Sprintf("/api/v1/namespaces/%s/serviceaccounts/%s/token", namespace, serviceAccount)
	if err := c.request(ctx, http.MethodPost, path, &token, &token); err != nil {
		return "", err
	}
	return token.Status.Token, nil
}

// exist returns a readiness test that passes once all these API paths do.
func (c *Cluster) exist(paths ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, path := range paths {
			if err := c.request(ctx, http.MethodGet, path, nil, nil); err != nil {
				return err
			}
		}
		return nil
	}
}

func (c *Cluster) request(ctx context.Context, method, path string, in, out any) error {
	return request(ctx, c.admin, method, path, in, out)
}

// request sends in and decodes the answer into out, as JSON. Either may be nil.
func request(ctx context.Context, config *rest.Config, method, path string, in, out any) error {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, config.Host+path, &body)
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return err
	}
	// No connection is kept, so none goes stale when a server is killed.
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return err
	case resp.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %w: %s", method, path, statusError(resp.StatusCode), bytes.TrimSpace(answer))
	case out != nil:
		return json.Unmarshal(answer, out)
	}
	return nil
}

type statusError int

func (e statusError) Error() string { return fmt.Sprintf("status %d", int(e)) }

func hasStatus(err error, code int) bool { return errors.Is(err, statusError(code)) }
