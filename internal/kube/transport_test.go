package kube

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// serving counts the requests that reach a TLS server, and returns a config that trusts it.
func serving(t *testing.T, handler http.HandlerFunc) (*rest.Config, *atomic.Int32) {
	t.Helper()
	var requests atomic.Int32
	ca := pkitest.NewCA(t, "ca")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Issue(t, "api", pkitest.Names("127.0.0.1")).TLS()}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca.PEM()}}, &requests
}

func answerNothing(http.ResponseWriter, *http.Request) {}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnErrorPageNeverShowsTheToken(t *testing.T) {
	const token = "c2VjcmV0LWhlYWRlcg/c2VjcmV0LXBheWxvYWQ+c2VjcmV0LXNpZ25hdHVyZQ=="
	for name, quote := range map[string]func(string) string{
		"whole":   func(header string) string { return header },
		"escaped": url.QueryEscape,
		"in JSON": strings.NewReplacer("/", `\/`, "+", `\u002b`).Replace,
		"cut":     func(header string) string { return header[:40] + "..." },
		"wrapped": func(header string) string { return header[:32] + "\n" + header[32:] },
	} {
		config, _ := serving(t, func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "cannot serve "+quote(r.Header.Get("Authorization")), http.StatusBadGateway)
		})
		config.BearerToken = token
		isolated, err := NewIsolatedClient(config, time.Now)
		must(t, err)
		t.Cleanup(isolated.Close)
		config.BearerToken, config.BearerTokenFile = "", filepath.Join(t.TempDir(), "token")
		must(t, os.WriteFile(config.BearerTokenFile, []byte(token), 0o600))
		client, err := New(config, 0)
		must(t, err)
		for _, c := range []*Client{client, isolated.Client} {
			body, err := c.GetPath(t.Context(), "/version")
			if got := fmt.Sprintf("%s %v", body, err); strings.Contains(got, "c2VjcmV0") || !strings.Contains(got, "cannot serve Bearer") {
				t.Errorf("%s: got %s", name, got)
			}
		}
	}
}

func TestOurExpiredCertificateIsNeverSent(t *testing.T) {
	for end, sent := range map[time.Duration]int32{-time.Minute: 0, time.Hour: 1} {
		config, requests := serving(t, answerNothing)
		own := pkitest.SelfSigned(t, "admin", pkitest.Life(-pkitest.Day, end))
		config.CertData, config.KeyData = own.PEM(), own.KeyPEM(t)
		client, err := New(config, 0)
		must(t, err)
		_, err = client.GetPath(t.Context(), "/version")
		if requests.Load() != sent || (ReasonFor(err) == report.ReasonExpired) != (sent == 0) {
			t.Errorf("ending in %s: %d requests, and %v", end, requests.Load(), err)
		}
	}
}

func TestAFailingPluginRunsOnce(t *testing.T) {
	config, requests := serving(t, answerNothing)
	runs := filepath.Join(t.TempDir(), "runs")
	config.ExecProvider = &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		Command: "sh", Args: []string{"-c", `printf x >>"$0"; exit 1`, runs},
	}
	client, err := New(config, 0)
	must(t, err)
	var group sync.WaitGroup
	for range 16 {
		group.Go(func() {
			if _, err := client.GetPath(t.Context(), "/version"); ReasonFor(err) != report.ReasonExecPlugin {
				t.Errorf("got %v", err)
			}
		})
	}
	group.Wait()
	if marks, _ := os.ReadFile(runs); len(marks) != 1 || requests.Load() != 0 {
		t.Errorf("it ran %d times, and %d requests were sent", len(marks), requests.Load())
	}
}

func TestReopen(t *testing.T) {
	server, _ := serving(t, answerNothing)
	other, _ := serving(t, answerNothing)
	dir := t.TempDir()
	write := func(host string, ca []byte) {
		must(t, os.WriteFile(filepath.Join(dir, "ca.crt"), ca, 0o600))
		must(t, os.WriteFile(filepath.Join(dir, "config"), fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  users: [{name: u, user: {token: secret}}], clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}]}`, host), 0o600))
	}
	write(server.Host, other.CAData)
	client, err := Open(filepath.Join(dir, "config"), "", 0)
	must(t, err)
	for _, step := range []struct {
		name, host     string
		ca             []byte
		changes, works bool
	}{
		{"unchanged", server.Host, other.CAData, false, false},
		{"a rotated CA", server.Host, server.CAData, true, true},
		{"half written", server.Host, server.CAData[:100], false, true},
		{"just truncated", server.Host, nil, false, true},
		{"another cluster", other.Host, other.CAData, false, true},
	} {
		write(step.host, step.ca)
		changed := client.Reopen()
		if _, err := client.GetPath(t.Context(), "/version"); changed != step.changes || (err == nil) != step.works {
			t.Errorf("%s: changed is %t, with %v", step.name, changed, err)
		}
	}
	if client.Generation() != 1 || client.Name() != server.Host {
		t.Errorf("generation %d, at %s", client.Generation(), client.Name())
	}
}
