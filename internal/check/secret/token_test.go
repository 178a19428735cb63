package secret

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func signToken(t *testing.T, by *pkitest.Cert, claims string) string {
	t.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: by.Key}, nil)
	must(t, err)
	signed, err := signer.Sign([]byte(claims))
	must(t, err)
	token, err := signed.CompactSerialize()
	must(t, err)
	return token
}

// startServer publishes the key of ca, stores token in a Secret, and gives
// answer to whoever presents that token. It notes whether anyone did.
func startServer(t *testing.T, ca *pkitest.Cert, token string, answer int) (*rest.Config, *atomic.Bool) {
	t.Helper()
	listed := metav1.ListMeta{ResourceVersion: "1"}
	bodies := map[string]any{
		"jwks":                     jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: ca.Key.Public()}}},
		"selfsubjectaccessreviews": json.RawMessage(`{"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": {}}, "status": {"allowed": true}}`),
		"namespaces":               metav1.PartialObjectMetadataList{ListMeta: listed, Items: []metav1.PartialObjectMetadata{{ObjectMeta: metav1.ObjectMeta{Name: "ci"}}}},
		"pods":                     corev1.PodList{ListMeta: listed},
		"secrets": corev1.SecretList{ListMeta: listed, Items: []corev1.Secret{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ci", Name: "deployer"},
			Type:       corev1.SecretTypeServiceAccountToken, Data: map[string][]byte{"token": []byte(token)},
		}}},
	}
	var presented atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+token {
			presented.Store(true)
			w.WriteHeader(answer)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(bodies[path.Base(r.URL.Path)])
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue(t, "kube-apiserver", pkitest.Names("127.0.0.1")).TLS()}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL, BearerToken: "the exporter's", TLSClientConfig: rest.TLSClientConfig{CAData: ca.PEM()}}, &presented
}

func TestTokenOfAnUnpublishedKey(t *testing.T) {
	ca, external := pkitest.NewCA(t, "kubernetes"), pkitest.NewCA(t, "external signer")
	unpublished := signToken(t, external, "{}")
	expired := signToken(t, external, fmt.Sprintf(`{"exp": %d}`, time.Now().Add(-time.Hour).Unix()))
	for name, test := range map[string]struct {
		token           string
		login, insecure bool
		answer          int
		want            report.Status
		wantSent        bool
	}{
		"is accepted":                           {token: unpublished, login: true, answer: http.StatusOK, want: report.OK, wantSent: true},
		"is refused":                            {token: unpublished, login: true, answer: http.StatusUnauthorized, want: report.Failing, wantSent: true},
		"gets no verdict":                       {token: unpublished, login: true, answer: http.StatusServiceUnavailable, want: report.Unknown, wantSent: true},
		"is not sent without login":             {token: unpublished, answer: http.StatusOK, want: report.Failing},
		"is not sent to an unverified server":   {token: unpublished, login: true, insecure: true, answer: http.StatusOK, want: report.Failing},
		"is not sent once it has expired":       {token: expired, login: true, answer: http.StatusOK, want: report.Failing},
		"is not sent once its key is published": {token: signToken(t, ca, "{}"), login: true, answer: http.StatusOK, want: report.OK},
	} {
		t.Run(name, func(t *testing.T) {
			server, sent := startServer(t, ca, test.token, test.answer)
			if test.insecure {
				server.CAData, server.Insecure = nil, true
			}
			client, err := kube.New(server, 0)
			must(t, err)
			got := New(client, time.Now).Run(t.Context(), &plan.Plan{Secrets: []config.SecretSelector{{Namespace: "ci", Login: test.login}}}).Results
			if len(got) != 1 || got[0].Target != "secret/ci/deployer#token" || got[0].Status != test.want {
				t.Errorf("want the token to be %s, got %+v", test.want, got)
			}
			if sent.Load() != test.wantSent {
				t.Errorf("want sent to be %v", test.wantSent)
			}
		})
	}
}
