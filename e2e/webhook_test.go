//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func webhookScenarios(t *testing.T, c cluster) {
	hook := startCalledServer(t, http.HandlerFunc(admitEverything))
	byURL := fmt.Sprintf(`url: "%s/admit"`, hook.URL)
	byService := fmt.Sprintf("service: {namespace: default, name: backend, port: %d}", hook.port())
	admin := newDirectClient(t, c.Config())
	create := func() error {
		const quota = `{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "probe"}}`
		return admin.call(t.Context(), http.MethodPost, "/api/v1/namespaces/default/resourcequotas?dryRun=All", json.RawMessage(quota), nil)
	}
	broken := want{check: report.CheckWebhook, component: "guard", status: report.Failing, reason: report.ReasonUnknownAuthority}

	for name, address := range map[string]string{"at a URL": byURL, "at a Service": byService} {
		t.Run("the certificate no longer chains, "+name, func(t *testing.T) {
			c.registerWebhooks(t, "Validating", "Fail", address, hook.ca.PEM())
			c.registerWebhooks(t, "Mutating", "Ignore", address, hook.ca.PEM())
			eventually(t, "a create succeeds", create)
			healthy := c.checkWithoutStock(t)
			healthy.requireSilent(t)
			if got := healthy.matching(want{check: report.CheckWebhook, status: report.OK}); len(got) != 2 {
				t.Errorf("want a result for each configuration, got %v", got)
			}

			defer hook.present(t, pkitest.NewCA(t, "other-ca"), calledNames())()
			awaitError(t, "unknown authority", create)
			c.checkWithoutStock(t).requireProblems(t, broken)
			c.serve(t, withoutStock(t)).await(t, 0, "kubeauth_certificate_chain_valid", "trust", "validatingwebhookconfiguration/guard/a.example.com#caBundle")
		})
	}

	t.Run("the certificate lacks the Service's name", func(t *testing.T) {
		c.registerWebhooks(t, "Validating", "Fail", byService, hook.ca.PEM())
		defer hook.present(t, hook.ca, pkitest.Names("backend.default"))()
		awaitError(t, "not backend.default.svc", create)
		c.checkWithoutStock(t).requireProblems(t, want{check: report.CheckWebhook, reason: report.ReasonNameMismatch, says: []string{`"backend.default.svc"`, "rejects every request"}})
	})

	t.Run("Ignore gives a warning", func(t *testing.T) {
		c.registerWebhooks(t, "Mutating", "Ignore", byURL, hook.ca.PEM())
		defer hook.present(t, hook.ca, calledNames(), pkitest.Life(-pkitest.Year, -pkitest.Day))()
		eventually(t, "a create succeeds", create)
		c.checkWithoutStock(t).requireProblems(t, want{check: report.CheckWebhook, status: report.Warning, reason: report.ReasonExpired, says: []string{`"b.example.com"`}})
	})

	t.Run("the bundle is encoded twice", func(t *testing.T) {
		c.registerWebhooks(t, "Validating", "Fail", byURL, base64.StdEncoding.AppendEncode(nil, hook.ca.PEM()))
		refusal := "unable to load root certificates"
		if c.Minor() < 22 {
			refusal = "unknown authority" // It takes the bundle for an empty one.
		}
		awaitError(t, refusal, create)
		c.checkWithoutStock(t).requireProblems(t, want{check: report.CheckWebhook, status: report.Failing, reason: report.ReasonMalformed})
	})

	t.Run("an unrelated server is skipped", func(t *testing.T) {
		c.registerWebhooks(t, "Validating", "Fail", byService, hook.ca.PEM())
		defer hook.present(t, pkitest.NewCA(t, "home-router"), pkitest.Names("router.example"))()
		got := c.checkWithoutStock(t)
		got.requireSilent(t)
		got.require(t, want{check: report.CheckWebhook, status: report.Skipped, says: []string{"another server"}})
	})

	t.Run("unreachable is skipped, and its bundle still judged", func(t *testing.T) {
		// It never answers, like a server behind a network policy.
		mute, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer mute.Close()
		address := fmt.Sprintf(`url: "https://%s"`, mute.Addr())
		c.registerWebhooks(t, "Validating", "Fail", address, hook.ca.PEM())
		c.registerWebhooks(t, "Mutating", "Fail", address, pkitest.NewCA(t, "old", pkitest.Life(-pkitest.Year, -pkitest.Day)).PEM())
		got := c.checkWithoutStock(t)
		got.require(t, want{target: "validatingwebhook", status: report.Skipped, reason: report.ReasonUnreachable})
		got.requireProblems(t, want{target: "mutatingwebhook", status: report.Failing, reason: report.ReasonExpired})
	})
}

func aggregatedAPIScenarios(t *testing.T, c cluster) {
	const path = "/apis/demo.example.com/v1"
	server := startCalledServer(t, c.extensionHandler(t))
	revision := 0
	// Each call also has the aggregator probe again, which it otherwise does twice a minute.
	register := func(service string, bundle []byte) {
		revision++
		c.apply(t, fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.demo.example.com},
  spec: {group: demo.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: %d, caBundle: %q,
    service: {namespace: default, name: %s, port: %d}}}`, revision, base64.StdEncoding.EncodeToString(bundle), service, server.port()))
	}
	admin := newDirectClient(t, c.Config())
	get := func() error { return admin.call(t.Context(), http.MethodGet, path, nil, nil) }
	makeHealthy := func(t *testing.T) {
		register("backend", server.ca.PEM())
		eventually(t, "the API is served", get)
	}
	defer c.kubectl(t, "delete", "apiservice", "v1.demo.example.com")
	refusal := want{
		check: report.CheckAPIService, component: "backend", status: report.Failing, reason: report.ReasonUnauthenticated,
		says: []string{`Allowed names: ["front-proxy-client"]`, `"front-proxy-ca"`},
	}

	t.Run("no backend is skipped", func(t *testing.T) {
		register("absent", nil)
		got := c.checkWithoutStock(t)
		got.requireSilent(t)
		got.require(t, want{check: report.CheckAPIService, target: path, status: report.Skipped})

		makeHealthy(t)
		got = c.checkWithoutStock(t)
		got.requireSilent(t)
		if ok := got.matching(want{check: report.CheckAPIService, status: report.OK}); len(ok) != 2 {
			t.Errorf("want the certificate and the request to be OK, got:\n%s", got)
		}
	})

	t.Run("the certificate no longer chains", func(t *testing.T) {
		repair := server.present(t, pkitest.NewCA(t, "other-ca"), calledNames())
		awaitError(t, "503", get)
		got := c.checkWithoutStock(t)
		got.requireProblems(t, want{target: "apiservice/v1.demo.example.com", status: report.Failing, reason: report.ReasonUnknownAuthority})
		got.require(t, want{target: path, status: report.Failing, reason: report.ReasonUnknownAuthority})
		repair()
		makeHealthy(t)
	})

	t.Run("our own denial is not the backend's", func(t *testing.T) {
		c.kubectl(t, "create", "clusterrole", "apiservice-reader", "--verb=list", "--resource=apiservices.apiregistration.k8s.io")
		c.kubectl(t, "create", "clusterrolebinding", "apiservice-reader", "--clusterrole=apiservice-reader", "--user=reader")
		c.kubectl(t, "patch", "clusterrolebinding", "system:discovery", "-p", `{"subjects": []}`)
		defer c.kubectl(t, "patch", "clusterrolebinding", "system:discovery", "-p", `{"subjects": [{"kind": "Group", "name": "system:authenticated"}]}`)
		reader := c.userKubeconfig(t, "reader")
		c.requireRefused(t, reader, path, "Forbidden")
		runCheck(t, "--kubeconfig", reader).require(t, want{target: path, status: report.Unknown, reason: report.ReasonDenied})
	})

	t.Run("the front proxy's name is not allowed", func(t *testing.T) {
		repair := c.renameFrontProxy(t)
		awaitError(t, "", get) // A 401, or a 503 once the aggregator has probed.
		register("backend", server.ca.PEM())
		c.kubectl(t, "wait", "--for=condition=Available=False", "--timeout="+patience.String(), "apiservice/v1.demo.example.com")
		awaitError(t, "503", get)
		c.checkWithoutStock(t).requireProblems(t, refusal)
		repair()
		makeHealthy(t)
	})

	t.Run("a refusal shows before the aggregator's probe meets it", func(t *testing.T) {
		server.refusesUsers.Store(true)
		awaitError(t, "401", get)
		c.checkWithoutStock(t).requireProblems(t, refusal)
	})
}

func awaitError(t *testing.T, words string, request func() error) {
	t.Helper()
	eventually(t, "a real request fails with "+words, func() error {
		if err := request(); err == nil || !strings.Contains(err.Error(), words) {
			return errors.Join(errors.New("it does not"), err)
		}
		return nil
	})
}

// calledServer is a TLS server on loopback, for the API server to call.
type calledServer struct {
	*httptest.Server
	ca      *pkitest.Cert
	current atomic.Pointer[tls.Certificate]
	// refusesUsers answers 401 to all but the aggregator's own probe.
	refusesUsers atomic.Bool
}

func calledNames() pkitest.Option { return pkitest.Names("backend.default.svc", "127.0.0.1") }

func startCalledServer(t *testing.T, handler http.Handler) *calledServer {
	t.Helper()
	s := &calledServer{ca: pkitest.NewCA(t, "backend-ca")}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.refusesUsers.Load() && r.Header.Get("X-Remote-User") != "system:kube-aggregator" {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.SetKeepAlivesEnabled(false) // So that each call meets the current certificate.
	s.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{Certificates: []tls.Certificate{*s.current.Load()}, ClientAuth: tls.RequestClientCert}, nil
	}}
	s.present(t, s.ca, calledNames())
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func (s *calledServer) port() int { return s.Listener.Addr().(*net.TCPAddr).Port }

// present has the server present a new certificate from ca.
func (s *calledServer) present(t *testing.T, ca *pkitest.Cert, options ...pkitest.Option) (repair func()) {
	t.Helper()
	before := s.current.Swap(new(ca.Issue(t, "backend", options...).TLS()))
	return func() { s.current.Store(before) }
}

func admitEverything(w http.ResponseWriter, r *http.Request) {
	var review struct{ Request struct{ UID string } }
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": %q, "allowed": true}}`, review.Request.UID)
}

// registerWebhooks adds two webhooks for ResourceQuotas, until the test ends.
func (c cluster) registerWebhooks(t *testing.T, kind, failurePolicy, address string, bundle []byte) {
	t.Helper()
	manifest := fmt.Sprintf("apiVersion: admissionregistration.k8s.io/v1\nkind: %sWebhookConfiguration\nmetadata: {name: guard}\nwebhooks:\n", kind)
	for _, name := range []string{"a", "b"} {
		manifest += fmt.Sprintf(`- {name: %s.example.com, failurePolicy: %s, sideEffects: None, admissionReviewVersions: [v1],
   rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [resourcequotas]}],
   clientConfig: {%s, caBundle: %q}}
`, name, failurePolicy, address, base64.StdEncoding.EncodeToString(bundle))
	}
	admin, path := newDirectClient(t, c.Config()), "/apis/admissionregistration.k8s.io/v1/"+strings.ToLower(kind)+"webhookconfigurations"
	object, err := yaml.ToJSON([]byte(manifest))
	must(t, err)
	must(t, admin.call(t.Context(), http.MethodPost, path, json.RawMessage(object), nil))
	t.Cleanup(func() {
		must(t, admin.call(context.WithoutCancel(t.Context()), http.MethodDelete, path+"/guard", nil, nil))
	})
}

// extensionHandler believes the front proxy on the terms that the cluster
// publishes, as extension servers do.
func (c cluster) extensionHandler(t *testing.T) http.Handler {
	t.Helper()
	var terms corev1.ConfigMap
	eventually(t, "the front proxy's terms are published", func() error {
		output, err := c.Kubectl(t.Context(), "", "-n", "kube-system", "get", "configmap", "extension-apiserver-authentication", "-o", "json")
		return errors.Join(err, json.Unmarshal([]byte(output), &terms))
	})
	var names []string
	must(t, json.Unmarshal([]byte(terms.Data["requestheader-allowed-names"]), &names))
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	options.Roots.AppendCertsFromPEM([]byte(terms.Data["requestheader-client-ca-file"]))
	believes := func(peer *x509.Certificate) bool {
		_, err := peer.Verify(options)
		return err == nil && slices.Contains(names, peer.Subject.CommonName)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch peers := r.TLS.PeerCertificates; {
		case len(peers) == 0 || !believes(peers[0]):
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
		case r.URL.Path != "/apis/demo.example.com/v1":
			http.NotFound(w, r)
		default:
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": "demo.example.com/v1", "resources": []}`)
		}
	})
}

// renameFrontProxy gives the API server a front-proxy certificate from the right CA, under a name that is not allowed.
func (c cluster) renameFrontProxy(t *testing.T) (repair func()) {
	t.Helper()
	const file = certDir + "front-proxy-client.crt"
	h := certHost{host{root: c.HostRoot}, c}
	use := func(certificate []byte) {
		h.write(t, file, certificate)
		if c.Minor() < 29 { // Older servers may not notice.
			must(t, c.API.Restart(t.Context()))
		}
	}
	before := h.read(t, file)
	use(reissued(t, h.pair(t, "front-proxy-client"), h.pair(t, "front-proxy-ca"), func(c *x509.Certificate) {
		c.RawSubject, c.Subject = nil, pkix.Name{CommonName: "kubernetes-proxy"}
	}))
	return func() { use(before) }
}
