//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// cluster is a lab whose methods fail the test instead of returning errors.
type cluster struct {
	*lab.Cluster
}

func startCluster(t *testing.T, options lab.Options) cluster {
	t.Helper()
	takeTurn(t)
	began := time.Now()
	t.Cleanup(func() { t.Logf("had a control plane for %s", time.Since(began).Round(time.Second)) })
	started, err := lab.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() { must(t, started.Close()) })
	return cluster{started}
}

func (c cluster) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	if output, done := c.shortcut(t, args); done {
		return output
	}
	output, err := c.Kubectl(t.Context(), "", args...)
	must(t, err)
	return output
}

func (c cluster) apply(t *testing.T, manifest string) {
	t.Helper()
	if rest := c.applyNew(t, manifest); rest != "" {
		_, err := c.Kubectl(t.Context(), rest, "apply", "--validate=false", "-f", "-")
		must(t, err)
	}
}

// userKubeconfig returns a kubeconfig with a fresh client certificate.
func (c cluster) userKubeconfig(t *testing.T, user string, groups ...string) string {
	t.Helper()
	path, err := c.WriteKubeconfig(lab.Identity{User: user, Groups: groups})
	must(t, err)
	return path
}

// accountKubeconfig returns a kubeconfig with a token of an existing account.
func (c cluster) accountKubeconfig(t *testing.T, namespace, name string) string {
	t.Helper()
	token, err := c.Token(t.Context(), namespace, name)
	must(t, err)
	path, err := c.WriteKubeconfig(lab.Identity{Token: token})
	must(t, err)
	return path
}

// requireRefused confirms a fault: a real GET of path fails, and says so in words.
func (c cluster) requireRefused(t *testing.T, kubeconfig, path, words string) {
	t.Helper()
	eventually(t, "the API server refuses "+path, func() error {
		_, err := c.Kubectl(t.Context(), "", "--kubeconfig", kubeconfig, "get", "--raw", path)
		if err == nil || !strings.Contains(err.Error(), words) {
			return fmt.Errorf("want an error with %q, got: %w", words, err)
		}
		return nil
	})
}

// requireServed confirms health: a real GET of path succeeds.
func (c cluster) requireServed(t *testing.T, kubeconfig, path string) {
	t.Helper()
	eventually(t, "the API server serves "+path, func() error {
		_, err := c.Kubectl(t.Context(), "", "--kubeconfig", kubeconfig, "get", "--raw", path)
		return err
	})
}

// trustClients replaces the API server's client CAs.
func (c cluster) trustClients(t *testing.T, bundles ...[]byte) {
	t.Helper()
	host{root: c.HostRoot}.write(t, hostClusterCA, slices.Concat(bundles...))
	if c.Minor() < 29 { // Older servers may take a minute to notice.
		must(t, c.API.Restart(t.Context()))
	}
}
