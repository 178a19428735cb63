package secret

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestRoutes(t *testing.T) {
	names := []string{"api.example", "localhost", "kubernetes.default.svc.cluster.local"}
	own := ownCluster{
		endpoint: credential.Endpoint{Server: "https://proxy.example/clusters/a"}, endpoints: []string{"192.0.2.1:6443"},
		service: []*x509.Certificate{{DNSNames: names}},
	}
	for server, want := range map[string]route{
		"https://proxy.example:443/clusters/a/":        direct,
		"https://proxy.example/clusters/b":             elsewhere,
		"https://kubernetes.default.svc":               service,
		"https://kubernetes.default.svc.cluster.local": service,
		"https://kubernetes.default.svc.example":       elsewhere,
		"http://kubernetes.default.svc":                elsewhere,
		"https://192.0.2.1:6443":                       endpoint,
		"https://api.example:6443":                     named,
		"https://localhost:6443":                       elsewhere,
	} {
		if got := own.routeOf(credential.Endpoint{Server: server}); got != want {
			t.Errorf("%s: got route %d, want %d", server, got, want)
		}
	}
}

func TestTrustWithoutPresenting(t *testing.T) {
	type certs = []*x509.Certificate
	old, namesake, other := pkitest.NewCA(t, "kubernetes"), pkitest.NewCA(t, "kubernetes"), pkitest.NewCA(t, "other")
	a, b, c := old.Certificate, namesake.Certificate, other.Certificate
	for name, test := range map[string]struct {
		published, trusted certs
		token              string
		want               report.Status
	}{
		"the only CA of its name":  {certs{a, c}, certs{a, c}, "", report.OK},
		"never published":          {certs{b}, certs{b}, "", report.Failing},
		"its name was dropped":     {certs{a, c}, certs{c}, "", report.Failing},
		"dropped, with a token":    {certs{a, c}, certs{c}, "token", report.Warning},
		"both namesakes trusted":   {certs{a, b}, certs{a, b}, "", report.Skipped},
		"its namesake is left":     {certs{a, b}, certs{b}, "", report.Warning},
		"it outlives its namesake": {certs{a, b}, certs{a}, "", report.Skipped},
		"nothing is published":     {nil, certs{b}, "", report.Skipped},
	} {
		var advertised []pkix.Name
		for _, ca := range test.trusted {
			advertised = append(advertised, ca.Subject)
		}
		own := &ownCluster{service: certs{c}, clientCAs: test.published, podCAs: test.trusted, advertised: advertised}
		r := &run{now: time.Now, own: func() *ownCluster { return own }}
		held := client{chain: certs{old.Issue(t, "agent").Certificate}, route: named}
		held.Token = test.token
		if got := r.judgeTrust(t.Context(), stored{}, held); got.Status != test.want {
			t.Errorf("%s: got %s (%s), want %s", name, got.Status, got.Message, test.want)
		}
	}
}
