package credential

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The servers outlive each run, so a connection left open shows as a leak or
// blocks their shutdown.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	withCertificate = "client-certificate: client.crt, client-key: client.key"
	withToken       = "tokenFile: token"
	// signature ends every token of these tests.
	signature = "c2VjcmV0LXNpZ25hdHVyZQ"
)

// machine is a host root with a healthy certificate and token, and a server that
// allows everything until handler is replaced.
type machine struct {
	*testing.T
	root      string
	ca        *pkitest.Cert
	server    *httptest.Server
	handler   http.HandlerFunc
	requests  atomic.Int32
	component plan.Component
}

func newMachine(t *testing.T) *machine {
	h := &machine{T: t, root: t.TempDir(), ca: pkitest.NewCA(t, "cluster-ca"), handler: allow}
	h.component = plan.Component{
		Name:     "agent",
		Identity: &plan.Identity{Kubeconfig: "/kubeconfig", Method: report.MethodCredential},
		Permissions: []plan.Permission{
			{Request: report.Request{Verb: "get", Resource: "pods"}, Severity: report.Failing},
			{Request: report.Request{Verb: "get", Resource: "services"}, Severity: report.Failing},
		},
	}
	h.serve(tls.RequestClientCert, pkitest.Names("127.0.0.1"))
	h.write("ca.crt", string(h.ca.PEM()))
	h.issue()
	h.mint(-time.Hour, 23*time.Hour, "")
	h.configure("", withCertificate)
	return h
}

func (h *machine) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

// serve starts a new server, which the next call of configure points at.
func (h *machine) serve(clientAuth tls.ClientAuthType, options ...pkitest.Option) {
	h.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.requests.Add(1)
		if len(r.TLS.PeerCertificates) > 0 && r.Header.Get("Authorization") != "" {
			h.Error("a certificate and a token were presented together")
		}
		h.handler(w, r)
	}))
	clientCAs := x509.NewCertPool()
	clientCAs.AddCert(h.ca.Certificate)
	h.server.TLS = &tls.Config{
		Certificates: []tls.Certificate{h.ca.Issue(h, "apiserver", options...).TLS()},
		ClientAuth:   clientAuth, ClientCAs: clientCAs,
	}
	h.server.EnableHTTP2 = true
	h.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	h.server.StartTLS()
	h.Cleanup(h.server.Close)
}

func (h *machine) path(name string) string { return filepath.Join(h.root, name) }

func (h *machine) write(name, content string) {
	h.must(os.WriteFile(h.path(name), []byte(content), 0o700))
}

// configure writes the kubeconfig. A field of cluster replaces the default one.
func (h *machine) configure(cluster, user string) {
	h.write("kubeconfig", fmt.Sprintf(`
clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt, %s}}]
users: [{name: u, user: {%s}}]
contexts: [{name: main, context: {cluster: c, user: u}}]
`, h.server.URL, cluster, user))
}

func (h *machine) issue(options ...pkitest.Option) {
	client := h.ca.Issue(h, "agent", options...)
	h.write("client.crt", string(client.PEM()))
	h.write("client.key", string(client.KeyPEM(h)))
}

// mint writes a token whose life is given in offsets from now.
func (h *machine) mint(start, end time.Duration, moreClaims string) {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Sprintf(`{"sub":"system:serviceaccount:ns:agent","iat":%d,"exp":%d%s}`, unix(start), unix(end), moreClaims)
	h.write("token", encode([]byte(`{"alg":"RS256"}`))+"."+encode([]byte(claims))+"."+signature+"\n")
}

func unix(offset time.Duration) int64 { return time.Now().Add(offset).Unix() }

func (h *machine) plan() *plan.Plan {
	return &plan.Plan{Components: []plan.Component{h.component}, Expiry: config.Default().Expiry}
}

// another returns a component like the host's, with a copy of its kubeconfig.
func (h *machine) another(name string) plan.Component {
	content, err := os.ReadFile(h.path("kubeconfig"))
	h.must(err)
	h.write(name, string(content))
	return plan.Component{Name: name, Identity: &plan.Identity{Kubeconfig: "/" + name}, Permissions: h.component.Permissions}
}

func (h *machine) run() report.Findings {
	return New(host.New(h.root), time.Now).Run(h.Context(), h.plan())
}

// expect asserts the verdict on the credential, and what holds of every run:
// a result for each target, no other root problem but an outage, no failed
// request of the exporter's own, and no secret.
func (h *machine) expect(findings report.Findings, status report.Status, reason report.Reason, says string) {
	h.Helper()
	if got := findings.Results[0]; got.Status != status || got.Reason != reason || !strings.Contains(got.Message, says) {
		h.Errorf("got %s %s: %s\nwant %s %s: %s", got.Status, got.Reason, got.Message, status, reason, says)
	}
	if len(findings.Results) != 1+len(h.component.Permissions)+len(findings.Clocks) {
		h.Errorf("got %d results", len(findings.Results))
	}
	for _, result := range (diagnose.Case{Findings: findings, Now: time.Now()}).Report().Results {
		isOutage := status == report.Unknown && result.Target == "Kubernetes API from this host"
		if result.IsRequestFailure() || (result.IsRootProblem() && result.Check != report.CheckCredential && !isOutage) {
			h.Errorf("not a consequence of the credential: %s: %s", result.Key, result.Message)
		}
	}
	all, err := json.Marshal(struct {
		report.Findings
		Audited any // Hides a map whose keys JSON cannot write.
	}{Findings: findings})
	h.must(err)
	key, _ := os.ReadFile(h.path("client.key")) // Some tests remove it.
	secrets := []string{signature}
	if lines := strings.Split(string(key), "\n"); len(lines) > 2 {
		secrets = append(secrets, lines[2])
	}
	for _, secret := range secrets {
		if strings.Contains(string(all), secret) {
			h.Errorf("a secret is in %s", all)
		}
	}
}

func allow(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectAccessReview","spec":{"resourceAttributes":{}},"status":{"allowed":true}}`)
}

// fail answers as a careless proxy does, with the request's own credential.
func fail(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "cannot serve "+r.Header.Get("Authorization"), code)
	}
}
