//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// TestAuthenticatorsAndAuthorizers restarts one API server with other ways to decide.
func TestAuthenticatorsAndAuthorizers(t *testing.T) {
	t.Parallel()
	issuer := startIssuer(t)
	c := startCluster(t, lab.Options{APIServerFlags: []string{
		"--oidc-issuer-url=" + issuer.URL, "--oidc-client-id=kubernetes", "--authorization-mode=RBAC",
		"--oidc-ca-file=" + writeFile(t, "issuer.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}))),
	}}).withChartRole(t)
	t.Run("kubelets share a user that no binding names", c.kubeletsShareAUser)
	if c.Minor() >= 32 {
		t.Run("OIDC logins start to fail", func(t *testing.T) { c.loginsStartToFail(t, issuer) })
		t.Run("a webhook that denies on failure is down", c.authorizerIsDown)
	}
}

func (c charted) kubeletsShareAUser(t *testing.T) {
	unpinned(t)
	h := c.copyHost(t).asWorker(t)
	h.check(t).requireProblems(t, want{component: "kubelet", target: "authorizers", status: report.Failing, says: []string{"Put Node before RBAC"}})

	h.write(t, "/etc/kubernetes/kubelet.conf", host{}.read(t, c.userKubeconfig(t, "system:nodes:"+lab.NodeName, "system:nodes")))
	if fix := h.check(t).root(t, want{target: "identity", says: []string{"Issue its certificate again"}}).Fix; strings.Contains(fix.String(), "clusterrolebinding") {
		t.Fatalf("a mistyped name gets a binding:\n%s", fix)
	}

	shared := c.userKubeconfig(t, "kubelet", "system:nodes")
	h.write(t, "/etc/kubernetes/kubelet.conf", host{}.read(t, shared))
	register := func(kubeconfig string) error {
		_, err := c.Kubectl(t.Context(), `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "new"}}`,
			"--kubeconfig", kubeconfig, "create", "--raw", "/api/v1/nodes?dryRun=All", "-f", "-")
		return err
	}
	if register(shared) == nil {
		t.Fatal("it registers without the fix")
	}
	unbound := want{component: "kubelet", target: "ClusterRoleBinding system:node", status: report.Failing, says: []string{"all Secrets"}}
	got := h.check(t)
	got.requireProblems(t, unbound)
	c.paste(t, got.root(t, unbound).Fix)
	eventually(t, "the kubelet registers", func() error { return register(shared) })
	c.requireServed(t, shared, "/api/v1/namespaces/kube-system/configmaps") // No review had asked for this.
	c.requireRefused(t, c.userKubeconfig(t, "system:node:other", "system:nodes"), "/api/v1/secrets", "Forbidden")
	h.check(t).requireSilent(t)
	// The other scenarios are not about nodes.
	c.kubectl(t, "set", "subject", "clusterrolebinding", "system:node", "--group=system:nodes")
}

// issuer is an OIDC provider.
type issuer struct {
	*httptest.Server
	key *rsa.PrivateKey
}

func startIssuer(t *testing.T) *issuer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	i := &issuer{key: key}
	i.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/keys" {
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public()}}})
		} else {
			fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
		}
	}))
	t.Cleanup(i.Close)
	return i
}

func (c charted) loginsStartToFail(t *testing.T, i *issuer) {
	unpinned(t)
	logIn := func(audience string) error {
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: i.key}, nil)
		must(t, err)
		token, err := jwt.Signed(signer).Claims(jwt.Claims{
			Issuer: i.URL, Subject: "jane", ID: rand.Text(), Audience: jwt.Audience{audience}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour)),
		}).Serialize()
		must(t, err)
		config := rest.AnonymousClientConfig(c.Config())
		config.BearerToken = token
		return newDirectClient(t, config).call(t.Context(), http.MethodGet, "/api", nil, nil)
	}
	fail := func(times int) {
		for range times {
			if logIn("another-client") == nil {
				t.Fatal("a token for another client is accepted")
			}
		}
	}
	eventually(t, "people log in", func() error { return logIn("kubernetes") })
	e := c.serve(t, "--interval=500ms", withoutStock(t))
	fail(2)
	e.requireQuiet(t)
	fail(5)
	e.awaitProblem(t, want{component: "oidc", status: report.Warning, says: []string{fmt.Sprintf("%x", sha256.Sum256([]byte(i.URL)))}})
	must(t, logIn("kubernetes"))
	e.awaitSilence(t)
}

func (c charted) authorizerIsDown(t *testing.T) {
	unpinned(t)
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "status": {"allowed": false}}`)
	}))
	defer webhook.Close()
	connection := writeFile(t, "webhook.kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
  clusters: [{name: c, cluster: {server: "%s/authorize"}}], contexts: [{name: c, context: {cluster: c}}]}`, webhook.URL))
	config := writeFile(t, "authorization.yaml", `apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers:
  - {type: Node, name: node}
  - type: Webhook
    name: policy
    webhook:
      timeout: 1s
      authorizedTTL: 1ms
      unauthorizedTTL: 1ms
      failurePolicy: Deny
      subjectAccessReviewVersion: v1
      matchConditionSubjectAccessReviewVersion: v1
      connectionInfo: {type: KubeConfigFile, kubeConfigFile: `+connection+`}
      matchConditions:
        - expression: "!request.user.startsWith('system:serviceaccount:kube-system:') && !('system:nodes' in request.groups)"
  - {type: RBAC, name: rbac}
`)
	must(t, c.API.Restart(t.Context(), "--authorization-mode=-", "--authorization-config="+config))
	jane, e := c.userKubeconfig(t, "jane"), c.serve(t, "--interval=1s")
	c.requireServed(t, jane, "/api")
	e.awaitSilence(t)

	webhook.Close()
	c.requireRefused(t, jane, "/api", "Internal")
	down := want{component: "authorizer", status: report.Failing, says: []string{"webhook at " + webhook.URL + "/authorize", "failurePolicy"}}
	e.awaitProblem(t, down)
	c.check(t).requireProblems(t, down)
	c.cluster.check(t).requireProblems(t, down) // The webhook is not asked about this caller.
}
