//go:build e2e

package e2e

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// agentConfig writes a config file in which component "agent" logs in with
// kubeconfig and needs /api. Each of more is a further field of the component.
func agentConfig(t *testing.T, kubeconfig string, more ...string) string {
	t.Helper()
	return writeFile(t, "config.yaml", fmt.Sprintf(`
components:
  - name: agent
    identity: {kubeconfig: %q}
    rules: [{nonResourceURLs: [/api], verbs: [get]}]
    %s
`, kubeconfig, strings.Join(more, "\n    ")))
}

// editedKubeconfig returns a copy of a lab's kubeconfig, changed by edit.
func editedKubeconfig(t *testing.T, path string, edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(path)
	must(t, err)
	current := config.Contexts[config.CurrentContext]
	edit(config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo])
	content, err := clientcmd.Write(*config)
	must(t, err)
	return writeFile(t, "kubeconfig", string(content))
}

// presenting returns a kubeconfig with this client certificate.
func (c cluster) presenting(t *testing.T, certificate *pkitest.Cert) string {
	t.Helper()
	return editedKubeconfig(t, c.Kubeconfig, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		*user = clientcmdapi.AuthInfo{ClientCertificateData: certificate.PEM(), ClientKeyData: certificate.KeyPEM(t)}
	})
}

func (c cluster) componentsOwnCredentials(t *testing.T) {
	healthy, clusterCA := c.userKubeconfig(t, "agent"), host{root: c.HostRoot}.read(t, hostClusterCA)
	// A CA of the test's own, trusted beside the cluster's, issues what kubeadm never would.
	trusted := pkitest.NewCA(t, "second-ca")
	c.trustClients(t, clusterCA, trusted.PEM())
	defer c.trustClients(t, clusterCA)
	c.requireServed(t, c.presenting(t, trusted.Issue(t, "agent")), "/api")

	problem := func(status report.Status, reason report.Reason, says ...string) want {
		return want{check: report.CheckCredential, component: "agent", status: status, reason: reason, says: says}
	}
	foreign := pkitest.NewCA(t, "dropped-ca").Issue(t, "agent")

	t.Run("a kubelet is reviewed under its own name", func(t *testing.T) {
		kubeconfig := c.userKubeconfig(t, "system:node:worker-7", "system:nodes")
		c.requireRefused(t, kubeconfig, "/api/v1/secrets", "Forbidden")
		got := c.checkWithoutStock(t, "--config.file", writeFile(t, "config.yaml", fmt.Sprintf(`
components:
  - name: agent
    identity: {kubeconfig: %q}
    rules:
      - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [update], namespace: kube-node-lease, resourceNames: ["$(NODE_NAME)"]}
      - {apiGroups: [""], resources: [secrets], verbs: [list]}
`, kubeconfig)))
		got.require(t, problem(report.OK, "", "system:node:worker-7"))
		got.require(t, want{component: "agent", target: "$(NODE_NAME)", status: report.OK})
		got.requireProblems(t, want{component: "agent", target: "list secrets", reason: report.ReasonDenied, says: []string{"worker-7"}})
	})

	t.Run("each way to be refused is its own problem", func(t *testing.T) {
		backend, err := url.Parse(c.API.URL)
		must(t, err)
		proxy := httputil.NewSingleHostReverseProxy(backend)
		proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(c.Config()))
		must(t, err)
		balancer := httptest.NewTLSServer(proxy) // It ends TLS.
		defer balancer.Close()
		balanced := editedKubeconfig(t, healthy, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			server.Server = balancer.URL
			server.CertificateAuthorityData = (&pkitest.Cert{Certificate: balancer.Certificate()}).PEM()
		})
		distrustful := editedKubeconfig(t, healthy, func(server *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
			server.CertificateAuthorityData = trusted.PEM()
		})
		acting := editedKubeconfig(t, healthy, func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Impersonate = "other" })
		issued := func(user string, options ...pkitest.Option) string {
			return c.presenting(t, trusted.Issue(t, user, options...))
		}

		const unauthorized = "logged in"
		config := "components:\n"
		var problems []want
		for _, test := range []struct {
			component, kubeconfig, refusal string
			reason                         report.Reason
			says                           []string
		}{
			{"untrusted-ca", c.presenting(t, foreign), unauthorized, report.ReasonUnauthenticated, []string{
				"#client-certificate-data", "CN=agent", `"dropped-ca" (authority key ID`, "advertises only", `"kubernetes"`, `"front-proxy-ca"`,
			}},
			{"ca-of-the-same-name", c.presenting(t, pkitest.NewCA(t, "kubernetes").Issue(t, "agent")), unauthorized, report.ReasonUnauthenticated, []string{"another key"}},
			{"for-servers", issued("agent", pkitest.Usage(x509.ExtKeyUsageServerAuth)), unauthorized, report.ReasonUnauthenticated, []string{"clientAuth"}},
			{"no-user", issued("", pkitest.Groups("agents")), unauthorized, report.ReasonUnauthenticated, []string{"no common name"}},
			{"expired", issued("agent", pkitest.Life(-pkitest.Year, -time.Minute)), unauthorized, report.ReasonExpired, nil},
			{"valid-from-tomorrow", issued("agent", pkitest.Life(pkitest.Day, pkitest.Year)), unauthorized, report.ReasonNotYetValid, nil},
			{"behind-a-balancer", balanced, "system:anonymous", report.ReasonAnonymous, nil},
			{"untrusted-server", distrustful, "unknown authority", report.ReasonUnknownAuthority, []string{"second-ca"}},
			{"acts-as-another", acting, "cannot impersonate", report.ReasonDenied, []string{"act as user other"}},
		} {
			c.requireRefused(t, test.kubeconfig, "/api", test.refusal)
			config += fmt.Sprintf("  - {name: %s, identity: {kubeconfig: %q}, rules: [{nonResourceURLs: [/api], verbs: [get]}]}\n", test.component, test.kubeconfig)
			problems = append(problems, want{check: report.CheckCredential, component: test.component, status: report.Failing, reason: test.reason, says: test.says})
		}
		got := c.checkWithoutStock(t, "--config.file", writeFile(t, "config.yaml", config))
		got.requireProblems(t, problems...)
		for _, problem := range problems {
			got.require(t, want{check: report.CheckPermission, component: problem.component, status: report.Unknown})
		}
	})

	t.Run("a broken chain is the cause of its 401", func(t *testing.T) {
		kubeconfig := c.presenting(t, foreign)
		for _, trust := range []string{"file: " + c.pkiFile("ca.crt"), "kubeconfig: " + kubeconfig} {
			got := c.checkWithoutStock(t, "--config.file", agentConfig(t, kubeconfig, fmt.Sprintf("certificates: [{kubeconfig: %q, trustedBy: {%s}}]", kubeconfig, trust)))
			got.requireProblems(t, want{check: report.CheckChain, component: "agent", reason: report.ReasonUnknownAuthority})
			got.require(t, problem(report.Failing, report.ReasonUnauthenticated))
		}
	})

	t.Run("a token works until its account is deleted", func(t *testing.T) {
		c.kubectl(t, "create", "serviceaccount", "agent", "--namespace=kube-system")
		token, err := c.Token(t.Context(), "kube-system", "agent")
		must(t, err)
		kubeconfig, err := c.WriteKubeconfig(lab.Identity{Token: token})
		must(t, err)
		exporter := c.serve(t, "--config.file", agentConfig(t, kubeconfig), "--interval=1s", "--log.level=debug", withoutStock(t))
		scraped := exporter.await(t, 1, "kubeauth_credential_accepted", "component", "agent")
		if len(scraped.series("kubeauth_token_expiration_timestamp_seconds", "source", kubeconfig+"#token")) != 1 {
			t.Error("the token's end is not exported")
		}
		exporter.await(t, 1, "kubeauth_identity_info", "user", "system:serviceaccount:kube-system:agent", "method", "credential")
		exporter.awaitSilence(t)

		both := editedKubeconfig(t, c.presenting(t, foreign), func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) { user.Token = token })
		c.requireServed(t, both, "/api")
		got := c.checkWithoutStock(t, "--config.file", agentConfig(t, both))
		got.requireProblems(t, problem(report.Warning, report.ReasonUnauthenticated, "still logs in"))
		got.require(t, want{check: report.CheckPermission, component: "agent", status: report.OK})

		c.kubectl(t, "delete", "serviceaccount", "agent", "--namespace=kube-system")
		c.requireRefused(t, kubeconfig, "/api", "logged in")
		exporter.await(t, 0, "kubeauth_credential_accepted", "component", "agent")
		got = c.checkWithoutStock(t, "--config.file", agentConfig(t, kubeconfig))
		got.requireProblems(t, problem(report.Failing, report.ReasonUnauthenticated, "system:serviceaccount:kube-system:agent", "kubernetes.default.svc", "key ID"))
		if strings.Contains(got.stdout+exporter.Log()+exporter.get(t, "/metrics"), token) {
			t.Error("the token is in the output")
		}
	})

	t.Run("an opaque token's user comes from the API server", func(t *testing.T) {
		c.kubectl(t, "create", "secret", "generic", "bootstrap-token-agent1", "--namespace=kube-system", "--type=bootstrap.kubernetes.io/token",
			"--from-literal=token-id=agent1", "--from-literal=token-secret=0123456789abcdef", "--from-literal=usage-bootstrap-authentication=true")
		kubeconfig, err := c.WriteKubeconfig(lab.Identity{Token: "agent1.0123456789abcdef"})
		must(t, err)
		c.requireServed(t, kubeconfig, "/api")
		got := c.checkWithoutStock(t, "--config.file", agentConfig(t, kubeconfig))
		got.requireSilent(t)
		if c.Minor() >= 28 {
			got.require(t, problem(report.OK, "", "system:bootstrap:agent1"))
		}
	})

	t.Run("without system:basic-user, permissions are unknown", func(t *testing.T) {
		c.kubectl(t, "delete", "clusterrolebinding", "system:basic-user")
		eventually(t, "self reviews are refused", func() error {
			_, err := c.Kubectl(t.Context(), "", "--kubeconfig", healthy, "auth", "can-i", "get", "/api")
			if err == nil {
				return errors.New("one was answered")
			}
			return nil
		})
		got := c.check(t, "--config.file", agentConfig(t, healthy), "--review.method=subject")
		got.require(t, problem(report.Unknown, report.ReasonDenied, "accepts", "system:basic-user"))
		lost := want{target: "ClusterRoleBinding system:basic-user", status: report.Warning}
		got.requireProblems(t, lost)
		c.mend(t, got, lost, "--config.file", agentConfig(t, healthy))
	})
}
