package extension

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// A real API server gives no Service a cluster IP on loopback, so this one is a fake.
func TestWhatAClusterIPProvesDependsOnWhereWeAre(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"metadata": {"name": %q}, "spec": {"clusterIP": "127.0.0.1"}}`, path.Base(r.URL.Path))
	}))
	defer api.Close()
	client, err := kube.New(&rest.Config{Host: api.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}

	var handshakes atomic.Int32
	other := httptest.NewUnstartedServer(nil)
	other.Config.ErrorLog = log.New(io.Discard, "", 0)
	other.TLS = &tls.Config{
		Certificates:       []tls.Certificate{pkitest.SelfSigned(t, "stranger").TLS()},
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { handshakes.Add(1); return nil, nil },
	}
	other.StartTLS()
	defer other.Close()
	server := atService(Service{Namespace: "ns", Name: "hook", Port: int32(other.Listener.Addr().(*net.TCPAddr).Port)})
	bundle := pkitest.NewCA(t, "ca").PEM()

	for name, test := range map[string]struct {
		location   location
		bundle     []byte
		want       report.Status
		handshakes int32
	}{
		"in a pod":                {location{inPod: true, besideAPIServer: true}, bundle, report.Failing, 1},
		"outside the cluster":     {location{besideAPIServer: true}, bundle, report.Skipped, 1},
		"another host's loopback": {location{inPod: true}, bundle, report.Skipped, 0},
		"no bundle":               {location{inPod: true, besideAPIServer: true}, nil, report.Skipped, 0},
	} {
		handshakes.Store(0)
		b := Backend{Server: server, CABundle: test.bundle, Source: "caBundle", Severity: report.Failing}
		verifier := &verifier{client: client, location: test.location, now: time.Now}
		results := verifier.verify(t.Context(), &plan.Plan{Expiry: config.Default().Expiry}, []Backend{b, b}).Results
		if results[0].Status != test.want || handshakes.Load() != test.handshakes {
			t.Errorf("%s: %d handshakes, and %+v", name, handshakes.Load(), results[0])
		}
	}
}
