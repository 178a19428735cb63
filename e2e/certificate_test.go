//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func certificateScenarios(t *testing.T, c cluster) {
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

	// What a reused host keeps from its last cluster.
	namesake := pkitest.NewCA(t, "kubernetes").PEM()
	anotherKey := want{
		check: report.CheckChain, status: report.Failing, reason: report.ReasonUnknownAuthority,
		says: []string{`"kubernetes" (authority key ID`, "same name and another key"},
	}

	t.Run("configured ones are held against their CAs", func(t *testing.T) {
		config := "components:\n"
		configure := func(name, certificate string) {
			config += fmt.Sprintf("  - {name: %s, impact: The app is down., certificates: [%s]}\n", name, certificate)
		}
		ended := func(ca *pkitest.Cert) *pkitest.Cert { return ca.Renew(t, pkitest.Life(-pkitest.Year, -pkitest.Day)) }
		for name, bundle := range map[string]func(ca *pkitest.Cert) []byte{
			"healthy": func(ca *pkitest.Cert) []byte { return ca.PEM() },
			"ended":   func(ca *pkitest.Cert) []byte { return ended(ca).PEM() },
			"renewed": func(ca *pkitest.Cert) []byte { return ended(ca).PEM(ca) },
			"gone":    nil,
		} {
			ca := pkitest.NewCA(t, name)
			c.storeSecret(t, "default", name, "labels: {}", "Opaque", map[string][]byte{"tls.crt": ca.Issue(t, "app").PEM()})
			if bundle != nil {
				c.apply(t, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: %s}, data: {tls.crt: %q}}", name, bundle(ca)))
			}
			configure(name, fmt.Sprintf("{secret: %s, trustedBy: {configMap: %[1]s}}", "{namespace: default, name: "+name+", key: tls.crt}"))
		}
		const endpoint = "{endpoint: %q, trustedBy: {file: %q}}"
		configure("current", fmt.Sprintf(endpoint, c.API.Address, c.pkiFile("ca.crt")))
		configure("stale", fmt.Sprintf(endpoint, c.API.Address, writeFile(t, "ca.crt", string(namesake))))

		stale := anotherKey
		stale.component = "stale"
		c.checkWithoutStock(t, "--config.file="+writeFile(t, "config.yaml", config)).requireProblems(t, stale,
			want{
				check: report.CheckChain, target: "secret/default/ended#tls.crt trusted by configmap/default/ended#tls.crt",
				status: report.Failing, reason: report.ReasonExpired, says: []string{`CA "ended"`, "The app is down."},
			},
			want{target: "configmap/default/gone#tls.crt", status: report.Failing, reason: report.ReasonMissing})
	})

	t.Run("the exporter's own CA has the same name and another key", func(t *testing.T) {
		stale := editedKubeconfig(t, c.Kubeconfig, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			server.CertificateAuthorityData = namesake
		})
		c.requireRefused(t, stale, "/version", "unknown authority")
		blind := runCheck(t, "--kubeconfig", stale)
		blind.requireProblems(t, anotherKey)
		blind.requireExit(t, 2)
	})
}
