package extension

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

// Declared returns the backends of a webhook configuration or an APIService, given as JSON.
func Declared(kind string, content []byte) ([]Backend, error) {
	if kind != "APIService" {
		var found configuration
		err := json.Unmarshal(content, &found)
		return found.backends(strings.ToLower(kind)), err
	}
	var found apiService
	if err := json.Unmarshal(content, &found); err != nil || found.Spec.Service == nil {
		return nil, err
	}
	return backends([]apiService{found}), nil
}

// Installed returns all of a cluster's backends.
func Installed(ctx context.Context, client *kube.Client) ([]Backend, error) {
	hooks, failures := installedWebhooks(ctx, client, nil)
	services, err := installedAPIServices(ctx, client, nil)
	return append(hooks, backends(services)...), cmp.Or(append(failures, err)...)
}

// Served returns the certificate chain of each backend's server that can be reached and identified.
func Served(ctx context.Context, client *kube.Client, backends []Backend) map[Server][]*x509.Certificate {
	served := map[Server][]*x509.Certificate{}
	for server, seen := range newVerifier(client, time.Now).probeAll(ctx, serversOf(backends)) {
		if seen.chain != nil && (seen.certain || seen.chain[0].VerifyHostname(server.host) == nil) {
			served[server] = seen.chain
		}
	}
	return served
}

// Host is the name that the API server verifies.
func (s Server) Host() string { return s.host }
