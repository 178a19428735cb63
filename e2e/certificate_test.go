//go:build e2e

package e2e

import (
	"fmt"
	"net/url"
	"os"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestCertificates(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{ControllerManager: true})
	clusterCA := c.HostPath("/etc/kubernetes/pki/ca.crt")
	// What a reused host keeps from its last cluster.
	namesake := writeFile(t, "ca.crt", string(pkitest.NewCA(t, "kubernetes").PEM()))
	store := func(t *testing.T, content []byte, kindAndName ...string) {
		t.Helper()
		args := append([]string{"create"}, kindAndName...)
		c.apply(t, c.kubectl(t, append(args, "--namespace=default", "--from-file="+writeFile(t, "tls.crt", string(content)), "--dry-run=client", "--output=yaml")...))
	}
	configured := func(t *testing.T, certificate string) string {
		t.Helper()
		return "--config.file=" + writeFile(t, "config.yaml", "components: [{name: app, impact: The app is down., certificates: ["+certificate+"]}]")
	}

	t.Run("the API server's own are checked with no config", func(t *testing.T) {
		c.requireServed(t, c.Kubeconfig, "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt")
		found := c.check(t)
		found.requireSilent(t)
		for _, target := range []string{
			"connection/server trusted by connection/ca",
			"connection/service trusted by configmap/kube-system/kube-root-ca.crt#ca.crt",
			"extension-apiserver-authentication#client-ca-file",
			"extension-apiserver-authentication#requestheader-client-ca-file",
		} {
			found.require(t, want{component: "kube-apiserver", target: target, status: report.OK})
		}
	})

	t.Run("a Secret's certificate outlives the CA in a ConfigMap", func(t *testing.T) {
		ca := pkitest.NewCA(t, "signer")
		store(t, ca.PEM(), "configmap", "signer")
		store(t, ca.Issue(t, "app").PEM(), "secret", "generic", "app")
		config := configured(t, `{secret: {namespace: default, name: app, key: tls.crt},
  trustedBy: {configMap: {namespace: default, name: signer, key: tls.crt}}}`)
		c.check(t, config).requireSilent(t)

		ended := ca.Renew(t, pkitest.Life(-pkitest.Year, -pkitest.Day))
		store(t, ended.PEM(), "configmap", "signer")
		c.check(t, config).requireProblems(t, want{
			check: report.CheckChain, target: "secret/default/app#tls.crt trusted by configmap/default/signer#tls.crt",
			status: report.Failing, reason: report.ReasonExpired, says: []string{`CA "signer"`, "The app is down."},
		})

		c.kubectl(t, "delete", "configmap", "signer", "--namespace=default")
		c.check(t, config).requireProblems(t, want{target: "configmap/default/signer#tls.crt", status: report.Failing, reason: report.ReasonMissing})

		store(t, ended.PEM(ca), "configmap", "signer")
		c.check(t, config).requireSilent(t)
	})

	t.Run("a host keeps a CA of the same name with another key", func(t *testing.T) {
		server, err := url.Parse(c.Config().Host)
		must(t, err)
		const entry = `{endpoint: %q, trustedBy: {file: %q}}`
		c.check(t, configured(t, fmt.Sprintf(entry, server.Host, clusterCA))).requireSilent(t)

		admin, err := os.ReadFile(c.Kubeconfig)
		must(t, err)
		stale := writeFile(t, "kubeconfig", string(admin))
		cluster := c.kubectl(t, "config", "view", "--minify", "--output=jsonpath={.clusters[0].name}")
		c.kubectl(t, "--kubeconfig", stale, "config", "set-cluster", cluster, "--certificate-authority", namesake, "--embed-certs")
		c.requireRefused(t, stale, "/version", "unknown authority")

		problem := want{
			check: report.CheckChain, status: report.Failing, reason: report.ReasonUnknownAuthority,
			says: []string{`"kubernetes" (authority key ID`, "same name and another key"},
		}
		c.check(t, configured(t, fmt.Sprintf(entry, server.Host, namesake))).requireProblems(t, problem)

		// Given that CA itself, the exporter names it as the cause of its blindness.
		blind := runCheck(t, "--kubeconfig", stale)
		blind.requireProblems(t, problem)
		blind.requireExit(t, 2)
	})
}
