package apiserver

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestK3sIsNotAskedForTheLoopbackName(t *testing.T) {
	for name, want := range map[string]bool{"k3s": false, "rke2": false, "kube-apiserver": true} {
		r := newRig(t)
		var asked atomic.Bool
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.TLS = &tls.Config{
			Certificates: []tls.Certificate{r.ca.Issue(t, name, pkitest.Groups(name), pkitest.Names("127.0.0.1", certsource.ServiceName)).TLS()},
			VerifyConnection: func(state tls.ConnectionState) error {
				asked.CompareAndSwap(false, state.ServerName == loopbackName)
				return nil
			},
		}
		server.StartTLS()
		r.plan.APIServers = []string{server.Listener.Addr().String()}
		r.expect(t, r.plan.APIServers[0]+" loopback certificate", report.Skipped, report.ReasonNotVisible)
		server.Close()
		if asked.Load() != want {
			t.Errorf("%s: asked is %t", name, !want)
		}
	}
}
