package certificate_test

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// serve presents whichever of certs has the name asked for, or else the first,
// and answers every request with 404.
func serve(t *testing.T, certs ...*pkitest.Cert) string {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"NotFound","code":404}`)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{}
	for _, cert := range certs {
		server.TLS.Certificates = append(server.TLS.Certificates, cert.TLS())
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func rootCA() config.Source {
	return config.Source{ConfigMap: &config.ObjectKey{Object: config.Object{Namespace: "kube-system", Name: "kube-root-ca.crt"}, Key: "ca.crt"}}
}

func TestOurOwnConnection(t *testing.T) {
	ca, names := pkitest.NewCA(t, "ca"), pkitest.Names("127.0.0.1", "kubernetes.default.svc")
	good, balancer := ca.Issue(t, "api", names), ca.Issue(t, "balancer", pkitest.Names("127.0.0.1", "api.example"))
	ours, configMap := config.Source{Connection: config.ConnectionCA}, rootCA()
	profile := entries{
		{Source: config.Source{Connection: config.ConnectionServer}, TrustedBy: &ours},
		{Source: ours},
		{Source: config.Source{Connection: config.ConnectionService}, TrustedBy: &configMap, Optional: true},
		{Source: configMap, Optional: true},
	}
	const chain = " connection/server trusted by connection/ca"
	given := rest.TLSClientConfig{CAData: ca.PEM()}

	for name, test := range map[string]struct {
		served  *pkitest.Cert
		tls     rest.TLSClientConfig
		roots   []string
		skipped string
	}{
		"healthy":         {good, given, nil, "connection/service trusted by configmap/kube-system/kube-root-ca.crt#ca.crt"},
		"a balancer":      {balancer, given, nil, "connection/service"},
		"tls-server-name": {balancer, rest.TLSClientConfig{CAData: ca.PEM(), ServerName: "api.example"}, nil, ""},
		"insecure":        {pkitest.SelfSigned(t, "any"), rest.TLSClientConfig{Insecure: true}, nil, chain[1:]},
		"expiring":        {ca.Issue(t, "api", names, pkitest.Life(-year, 20*day)), given, []string{"warning expiring connection/server"}, ""},
		"expired":         {ca.Issue(t, "api", names, pkitest.Life(-year, -day)), given, []string{"failing expired connection/server"}, ""},
		"another name":    {ca.Issue(t, "api", pkitest.Names("api.example")), given, []string{"failing name_mismatch" + chain}, ""},
		"another CA":      {pkitest.NewCA(t, "ca").Issue(t, "api", names), given, []string{"failing unknown_authority" + chain}, ""},
		"system roots":    {good, rest.TLSClientConfig{}, []string{"failing unknown_authority" + chain}, "connection/ca"},
	} {
		t.Run(name, func(t *testing.T) {
			client, err := kube.New(&rest.Config{Host: "https://" + serve(t, test.served), TLSClientConfig: test.tls}, 0)
			must(t, err)
			findings := run(t.Context(), t.TempDir(), client, profile)
			wantRoots(t, findings, test.roots...)
			isSkipped := func(r report.Result) bool { return r.Target == test.skipped && r.Status == report.Skipped }
			if test.skipped != "" && !slices.ContainsFunc(findings.Results, isSkipped) {
				t.Errorf("%s is not skipped", test.skipped)
			}
		})
	}

	t.Run("no client", func(t *testing.T) {
		findings := run(t.Context(), t.TempDir(), nil, profile)
		if len(findings.Results) != 6 || slices.ContainsFunc(findings.Results, func(r report.Result) bool { return r.Reason != report.ReasonNotVisible || r.Status != report.Skipped }) {
			t.Errorf("got %v", findings.Results)
		}
	})
}

func TestAnEndpointServesACertificateForEachName(t *testing.T) {
	ca := pkitest.NewCA(t, "ca")
	address := serve(t, ca.Issue(t, "default"), ca.Issue(t, "old", pkitest.Names("old.example"), pkitest.Life(-year, -day)))
	source := config.Source{Endpoint: address}
	findings := run(t.Context(), t.TempDir(), nil, entries{{Source: source}, {Source: source, ServerName: "old.example"}})
	wantRoots(t, findings, "failing expired "+address+"#old.example")
}

func TestAServerThatHangsCostsNoOtherSource(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	ended := func() *pkitest.Cert { return pkitest.SelfSigned(t, "ended", pkitest.Life(-year, -day)) }
	hangs, answers := silent.Addr().String(), serve(t, ended())
	client, err := kube.New(&rest.Config{Host: "https://" + hangs}, 0)
	must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	findings := run(ctx, rootWith(t, files{"local": ended().PEM()}), client, entries{
		{Source: config.Source{Endpoint: hangs}},
		{Source: config.Source{Connection: config.ConnectionService}},
		{Source: rootCA()},
		{Source: config.Source{Endpoint: answers}},
		file("/local"),
	})
	wantRoots(t, findings, "unknown timeout "+hangs, "unknown timeout Kubernetes API", "failing expired "+answers, "failing expired /local")
}
