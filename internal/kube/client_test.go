package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func clientOf(t *testing.T, server *httptest.Server) *Client {
	t.Helper()
	t.Cleanup(server.Close)
	client, err := New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func getConfigMap(ctx context.Context, client *Client) error {
	return client.Get(ctx, corev1.SchemeGroupVersion.WithResource("configmaps"), "ns", "name", &corev1.ConfigMap{})
}

func TestRequests(t *testing.T) {
	requests := make(chan *http.Request, 1)
	client := clientOf(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"minor":"34","metadata":{"name":"name","resourceVersion":"1"}}`)
	})))
	expect := func(err error, uri, accept string) {
		t.Helper()
		r := <-requests
		if err != nil || r.RequestURI != uri || !strings.Contains(r.Header.Get("Accept"), accept) || !strings.HasPrefix(r.UserAgent(), "kube-auth-exporter/") {
			t.Errorf("want %s for %s, got %s with %v: %v", uri, accept, r.RequestURI, r.Header, err)
		}
	}

	expect(getConfigMap(t.Context(), client), "/api/v1/namespaces/ns/configmaps/name?timeout=10s", "protobuf")
	err := client.List(t.Context(), rbacv1.SchemeGroupVersion.WithResource("roles"), "", metav1.ListOptions{Limit: 5}, &metav1.PartialObjectMetadataList{})
	expect(err, "/apis/rbac.authorization.k8s.io/v1/roles?limit=5&timeout=10s", "as=PartialObjectMetadataList")
	version, err := GetJSON[struct{ Minor string }](t.Context(), client, "/version")
	if expect(err, "/version?timeout=10s", "json"); version.Minor != "34" {
		t.Errorf("got %+v", version)
	}
}

func TestErrorAnswersAreNamedAndNotRetried(t *testing.T) {
	for status, want := range map[int]report.Reason{
		200: report.ReasonServerError, // With a body that is no object.
		307: report.ReasonServerError,
		401: report.ReasonUnauthenticated,
		403: report.ReasonDenied,
		404: report.ReasonServerError, // The body is not the API server's.
		429: report.ReasonThrottled,
		503: report.ReasonServerError,
		504: report.ReasonTimeout,
	} {
		var requests atomic.Int32
		client := clientOf(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Retry-After", "1")
			w.Header().Set("Location", "/elsewhere")
			http.Error(w, "no", status)
		})))
		got := RequestFailed(report.ExporterKey(), getConfigMap(t.Context(), client))
		if got.Reason != want || got.Status != report.Unknown || !got.IsRequestFailure() || requests.Load() != 1 {
			t.Errorf("%d: got %+v after %d requests", status, got, requests.Load())
		}
		if want == report.ReasonDenied && got.Fix.String() != "Allow the exporter to get configmaps name in ns." {
			t.Errorf("got the fix %q", got.Fix)
		}
	}
}

func TestConnectionFaultsAreNamed(t *testing.T) {
	hang := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	closed := httptest.NewServer(hang)
	for want, server := range map[report.Reason]*httptest.Server{
		report.ReasonUnreachable:      closed,
		report.ReasonTimeout:          httptest.NewServer(hang),
		report.ReasonUnknownAuthority: httptest.NewTLSServer(hang),
	} {
		closed.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		err := getConfigMap(ctx, clientOf(t, server))
		cancel()
		if _, ok := errors.AsType[*RequestError](err); !ok || ReasonFor(err) != want {
			t.Errorf("want %s, got %s: %v", want, ReasonFor(err), err)
		}
	}
}

func TestLoadConfig(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config")
	err := os.WriteFile(path, []byte(`
clusters: [{name: a, cluster: {server: "https://a.invalid"}}, {name: b, cluster: {server: "https://b.invalid"}}]
contexts: [{name: a, context: {cluster: a}}, {name: b, context: {cluster: b}}]
current-context: a
`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"": "https://a.invalid", "b": "https://b.invalid"} {
		if config, err := loadConfig(path, name); err != nil || config.Host != want {
			t.Errorf("context %q: got %v, %v", name, config, err)
		}
	}
	if _, err := loadConfig(path, "typo"); err == nil || !strings.Contains(err.Error(), "typo") {
		t.Errorf("want the missing context named, got %v", err)
	}
}

func TestAnEndlessAnswerIsCutOff(t *testing.T) {
	client := clientOf(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, maxAnswerSize+1))
	})))
	if _, err := client.GetPath(t.Context(), "/version"); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("got %v", err)
	}
}

func TestARefusedTokenIsReadAgain(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer new" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "token")
	client, err := New(&rest.Config{Host: server.URL, BearerToken: "old", BearerTokenFile: file}, 0)
	if err != nil {
		t.Fatal(err)
	}
	// The first request reads the file, and so cannot yet prove its content stale.
	for _, token := range []string{"old", "old", "new"} {
		if err := os.WriteFile(file, []byte(token), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := client.GetPath(t.Context(), "/version"); (err == nil) != (token == "new") {
			t.Errorf("with the %s token, got %v", token, err)
		}
	}
}
