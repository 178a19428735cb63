package credential

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

type scenario struct {
	arrange func(*machine)
	status  report.Status
	reason  report.Reason
	says    string
}

func TestNothingIsSent(t *testing.T) {
	replaceToken := func(h *machine, create func(path string) error) {
		h.configure("", withToken)
		h.must(os.Remove(h.path("token")))
		h.must(create(h.path("token")))
	}
	for name, test := range map[string]scenario{
		"no kubeconfig":     {func(h *machine) { h.must(os.Remove(h.path("kubeconfig"))) }, report.Failing, report.ReasonMissing, "/kubeconfig"},
		"empty kubeconfig":  {func(h *machine) { h.write("kubeconfig", "") }, report.Failing, report.ReasonEmpty, "/kubeconfig"},
		"broken kubeconfig": {func(h *machine) { h.configure("", "token: *"+signature) }, report.Failing, report.ReasonMalformed, "/kubeconfig"},
		"no key":            {func(h *machine) { h.must(os.Remove(h.path("client.key"))) }, report.Failing, report.ReasonMissing, "/client.key"},
		"another's key":     {func(h *machine) { h.write("client.key", string(h.ca.KeyPEM(h))) }, report.Failing, report.ReasonKeyMismatch, "/client.key"},
		"bad certificate":   {func(h *machine) { h.write("client.crt", "x") }, report.Failing, report.ReasonMalformed, "/client.crt"},
		"bad CA":            {func(h *machine) { h.write("ca.crt", "x") }, report.Failing, report.ReasonMalformed, "/ca.crt"},
		"no credential":     {func(h *machine) { h.configure("", "") }, report.Failing, report.ReasonAnonymous, "neither"},
		"wrapped token":     {func(h *machine) { h.configure("", `token: "a\n`+signature+`"`) }, report.Failing, report.ReasonMalformed, "line break"},
		"symlink out of the root": {func(h *machine) {
			outside := newMachine(h.T).path("token")
			replaceToken(h, func(path string) error { return os.Symlink(outside, path) })
		}, report.Failing, report.ReasonMissing, "dangling"},
		"FIFO": {func(h *machine) {
			replaceToken(h, func(path string) error { return syscall.Mkfifo(path, 0o600) })
		}, report.Unknown, report.ReasonUnreadable, "regular"},
		"huge file": {func(h *machine) { h.must(os.Truncate(h.path("ca.crt"), 1<<30)) }, report.Unknown, report.ReasonTooLarge, "16 MiB"},

		"expired certificate": {func(h *machine) { h.issue(pkitest.Life(-pkitest.Year, -time.Minute)) }, report.Failing, report.ReasonExpired, "cluster-ca"},
		"expired token": {func(h *machine) {
			h.configure("", withToken)
			h.mint(-pkitest.Day, -time.Minute, "")
		}, report.Failing, report.ReasonExpired, "/token"},

		"unverified TLS": {func(h *machine) { h.configure("insecure-skip-tls-verify: true", withToken) }, report.Skipped, report.ReasonNotVisible, "insecure"},
		"no TLS": {func(h *machine) {
			h.configure("server: "+strings.Replace(h.server.URL, "https", "http", 1), withToken)
		}, report.Skipped, report.ReasonNotVisible, "TLS"},
		"proxy":         {func(h *machine) { h.configure("proxy-url: "+h.server.URL, withToken) }, report.Skipped, report.ReasonNotVisible, "proxy-url"},
		"auth-provider": {func(h *machine) { h.configure("", "auth-provider: {name: oidc}") }, report.Skipped, report.ReasonExecPlugin, "auth-provider"},

		"wrong name": {func(h *machine) { h.configure("tls-server-name: other", withToken) }, report.Failing, report.ReasonNameMismatch, "other"},
		"re-keyed CA": {func(h *machine) {
			h.write("ca.crt", string(pkitest.NewCA(h, "cluster-ca").PEM()))
		}, report.Failing, report.ReasonUnknownAuthority, "authority key ID"},
		"expired server": {func(h *machine) {
			h.serve(tls.RequestClientCert, pkitest.Names("127.0.0.1"), pkitest.Life(-pkitest.Year, -time.Minute))
			h.configure("", withToken)
		}, report.Failing, report.ReasonExpired, "the certificate of https"},
		"server down": {func(h *machine) { h.server.Close() }, report.Unknown, report.ReasonUnreachable, "refused"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newMachine(t)
			test.arrange(h)
			findings := h.run()
			h.expect(findings, test.status, test.reason, test.says)
			if h.requests.Load() != 0 || len(findings.Permissions) != 0 {
				t.Errorf("%d requests were sent", h.requests.Load())
			}
			if skipped := findings.Results[1].Status == report.Skipped; skipped != (test.status == report.Skipped) {
				t.Errorf("a permission is %s", findings.Results[1].Status)
			}
			var want []report.Credential
			if source := map[string]string{"expired certificate": "/client.crt", "expired token": "/token"}[name]; source != "" {
				want = []report.Credential{{Key: findings.Results[0].Key, Source: source}}
			}
			if !slices.Equal(findings.Credentials, want) {
				t.Errorf("observed %v, want %v", findings.Credentials, want)
			}
		})
	}
}

func TestExecPluginIsNeverRun(t *testing.T) {
	h := newMachine(t)
	h.write("plugin", "#!/bin/sh\n: >"+h.path("ran")+"\n")
	exec := fmt.Sprintf("exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: %q}", h.path("plugin"))
	h.configure("", exec)
	h.expect(h.run(), report.Skipped, report.ReasonExecPlugin, "exec")
	// Clients prefer a static credential to a plugin.
	h.configure("", exec+", "+withToken)
	h.expect(h.run(), report.OK, "", "/token")
	if _, err := os.Stat(h.path("ran")); err == nil {
		t.Error("the plugin ran")
	}
}

func TestServerFaults(t *testing.T) {
	answer := func(handler http.HandlerFunc) func(*machine) { return func(h *machine) { h.handler = handler } }
	for name, test := range map[string]scenario{
		"429":           {answer(fail(http.StatusTooManyRequests)), report.Unknown, report.ReasonThrottled, ""},
		"500":           {answer(fail(http.StatusInternalServerError)), report.Unknown, report.ReasonServerError, "Bearer ****"},
		"a proxy's 403": {answer(fail(http.StatusForbidden)), report.Unknown, report.ReasonServerError, ""},
		"endless answer": {answer(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(make([]byte, 2<<20))
		}), report.Unknown, report.ReasonServerError, "too large"},
		"401 while starting": {answer(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/readyz" {
				fail(http.StatusInternalServerError)(w, r)
			} else {
				fail(http.StatusUnauthorized)(w, r)
			}
		}), report.Unknown, report.ReasonNotReady, "not ready"},
		"fails after the login": {func(h *machine) {
			h.mint(-23*time.Hour, time.Hour, "")
			h.handler = func(w http.ResponseWriter, r *http.Request) {
				if h.requests.Load() == 1 {
					allow(w, r)
				} else {
					fail(http.StatusServiceUnavailable)(w, r)
				}
			}
		}, report.Unknown, report.ReasonServerError, "unanswered"},
		"ends TLS and lets anyone in": {func(h *machine) {
			h.serve(tls.NoClientCert, pkitest.Names("127.0.0.1"))
			h.configure("", withCertificate)
		}, report.Failing, report.ReasonAnonymous, "ignores"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newMachine(t)
			h.configure("", withToken)
			test.arrange(h)
			h.expect(h.run(), test.status, test.reason, test.says)
		})
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	h := newMachine(t)
	elsewhere := h.server.URL + "/elsewhere"
	h.serve(tls.RequestClientCert, pkitest.Names("127.0.0.1"))
	h.configure("", withToken)
	h.handler = http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect).ServeHTTP
	h.expect(h.run(), report.Unknown, report.ReasonServerError, "")
	if got := h.requests.Load(); got != 1 {
		t.Errorf("%d requests were sent", got)
	}
}

func TestHangingServerDelaysNoOtherCredential(t *testing.T) {
	h := newMachine(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	h.handler = func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }
	p := h.plan()
	p.Components = append(p.Components, h.another("second"), h.another("third"))
	for _, result := range New(host.New(h.root), time.Now).Run(ctx, p).Results {
		if result.Status != report.Unknown || result.Reason != report.ReasonTimeout {
			t.Errorf("%s is %s %s", result.Key, result.Status, result.Reason)
		}
	}
	if got := h.requests.Load(); got != 3 {
		t.Errorf("%d credentials were tried, want 3", got)
	}
}

func TestDates(t *testing.T) {
	token := func(start, end time.Duration, moreClaims string) func(*machine) {
		return func(h *machine) {
			h.configure("", withToken)
			h.mint(start, end, moreClaims)
		}
	}
	warnAfter := func(offset time.Duration) string {
		return fmt.Sprintf(`,"kubernetes.io":{"warnafter":%d}`, unix(offset))
	}
	ending := pkitest.Life(-pkitest.Year, 20*pkitest.Day)
	for name, test := range map[string]scenario{
		"day token at 80%":       {token(-19*time.Hour, 5*time.Hour, ""), report.OK, "", "service account ns/agent"},
		"day token at 95%":       {token(-23*time.Hour, time.Hour, ""), report.Warning, report.ReasonExpiring, "expires at"},
		"day token at 99%":       {token(-24*time.Hour, 10*time.Minute, ""), report.Failing, report.ReasonExpiring, "expires at"},
		"extended token":         {token(-48*time.Minute, pkitest.Year, warnAfter(12*time.Minute)), report.OK, "", ""},
		"extended, not replaced": {token(-2*time.Hour, pkitest.Year, warnAfter(-time.Hour)), report.Warning, report.ReasonExpiring, "should have been replaced"},
		"issuer a little ahead":  {token(20*time.Second, time.Hour, ""), report.OK, "", ""},
		"our clock behind":       {token(time.Hour, pkitest.Day, ""), report.Warning, report.ReasonNotYetValid, "accepts it"},
		"early, server down": {func(h *machine) {
			token(time.Hour, pkitest.Day, "")(h)
			h.server.Close()
		}, report.Failing, report.ReasonNotYetValid, "future"},
		"certificate near its end": {func(h *machine) { h.issue(ending) }, report.Warning, report.ReasonExpiring, "/client.crt"},
		"left to the certificate check": {func(h *machine) {
			h.issue(ending)
			h.component.Certificates = []config.Certificate{{Source: config.Source{Kubeconfig: "/kubeconfig"}}}
		}, report.OK, "", ""},
		"expired certificate, good token": {func(h *machine) {
			h.issue(pkitest.Life(-pkitest.Year, -time.Minute))
			h.configure("", withCertificate+", "+withToken)
		}, report.Warning, report.ReasonExpired, "still logs in"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newMachine(t)
			test.arrange(h)
			h.expect(h.run(), test.status, test.reason, test.says)
		})
	}
}

func TestEachRunReadsTheFilesAndConnectsAfresh(t *testing.T) {
	h := newMachine(t)
	h.configure("", withCertificate+", "+withToken)
	var mu sync.Mutex
	var seen []string
	h.handler = func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, r.TLS.PeerCertificates[0].Subject.Organization...)
		allow(w, r)
	}
	h.component.Permissions = nil
	check := New(host.New(h.root), time.Now)
	for _, group := range []string{"old", "new"} {
		h.issue(pkitest.Groups(group))
		h.expect(check.Run(t.Context(), h.plan()), report.OK, "", group)
	}
	if !slices.Equal(seen, []string{"old", "new"}) {
		t.Errorf("the server saw %q", seen)
	}
}
