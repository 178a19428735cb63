package credential

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

const secret = "s3cret-s3cret-s3cret"

// server notes each request as its path and the credentials that came with it.
type server struct {
	Endpoint
	mu       sync.Mutex
	requests []string
}

func serve(t *testing.T, clientAuth tls.ClientAuthType, handle http.HandlerFunc) *server {
	t.Helper()
	s, ca := &server{}, pkitest.NewCA(t, "ca")
	listener := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := r.URL.Path
		if r.Header.Get("Authorization") != "" {
			request += " token"
		}
		if len(r.TLS.PeerCertificates) > 0 {
			request += " certificate"
		}
		s.mu.Lock()
		s.requests = append(s.requests, request)
		s.mu.Unlock()
		handle(w, r)
	}))
	serving := ca.Issue(t, "server", pkitest.Names("127.0.0.1")).TLS()
	listener.TLS = &tls.Config{Certificates: []tls.Certificate{serving}, ClientAuth: clientAuth}
	listener.Config.ErrorLog = log.New(io.Discard, "", 0)
	listener.StartTLS()
	t.Cleanup(listener.Close)
	s.Endpoint = cluster{Server: listener.URL}.endpoint("file", Part{Source: "ca", Data: ca.PEM()})
	return s
}

func (s *server) expect(t *testing.T, c Credential, outcome Outcome, requests ...string) {
	t.Helper()
	got := s.LogIn(t.Context(), c, time.Now)
	if got.Outcome != outcome || strings.Contains(fmt.Sprint(got.Err), "s3cret") {
		t.Errorf("got %+v, want outcome %d and no secret", got, outcome)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.requests, requests) {
		t.Errorf("the server got %q, want %q", s.requests, requests)
	}
}

// answer quotes the credential, as a proxy's error page may.
func answer(code int, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		http.Error(w, message+r.Header.Get("Authorization"), code)
	}
}

func TestAnswers(t *testing.T) {
	token, certificate := FromToken("file", secret), pairOf(t, pkitest.SelfSigned(t, "client"))
	starting := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			answer(http.StatusInternalServerError, "[-]etcd failed")(w, r)
		} else {
			answer(http.StatusUnauthorized, "")(w, r)
		}
	}
	for name, test := range map[string]struct {
		credential Credential
		handle     http.HandlerFunc
		outcome    Outcome
		requests   string
	}{
		"token":                {token, answer(200, ""), Accepted, "/api token"},
		"certificate":          {certificate, answer(200, ""), Accepted, "/api certificate"},
		"403 for the user":     {token, answer(403, `User "a" cannot get `), Accepted, "/api token"},
		"403 for anonymous":    {token, answer(403, `User "system:anonymous" cannot get `), TreatedAsAnonymous, "/api token"},
		"403 from a proxy":     {token, answer(403, ""), NoVerdict, "/api token"},
		"redirect":             {token, answer(302, ""), NoVerdict, "/api token"},
		"401 to a certificate": {certificate, answer(401, ""), Refused, "/api certificate"},
		"401 to a token":       {token, answer(401, ""), Refused, "/api token,/readyz,/api token"},
		"401 while not ready":  {token, starting, NoVerdict, "/api token,/readyz"},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, tls.RequestClientCert, test.handle)
			s.expect(t, test.credential, test.outcome, strings.Split(test.requests, ",")...)
		})
	}
	t.Run("no certificate asked for", func(t *testing.T) {
		serve(t, tls.NoClientCert, answer(200, "")).expect(t, certificate, TreatedAsAnonymous, "/api")
	})
}

func TestNothingIsSent(t *testing.T) {
	token, other := FromToken("file", secret), pkitest.NewCA(t, "other")
	ended := pkitest.SelfSigned(t, "client", pkitest.Life(-time.Hour, -time.Minute))
	for name, test := range map[string]struct {
		credential Credential
		edit       func(*cluster, *Part)
		outcome    Outcome
	}{
		"expired token":       {tokenFor(time.Now(), -time.Hour, -time.Minute, ""), nil, NotSent},
		"expired certificate": {pairOf(t, ended), nil, NotSent},
		"no TLS":              {token, func(c *cluster, _ *Part) { c.Server = c.Server[len("https://"):] }, NotSent},
		"no verification":     {token, func(c *cluster, _ *Part) { c.Insecure = true }, NotSent},
		"proxy":               {token, func(c *cluster, _ *Part) { c.ProxyURL = c.Server }, NotSent},
		"broken CA":           {token, func(_ *cluster, ca *Part) { ca.Data = []byte(secret) }, BadCA},
		"another CA":          {token, func(_ *cluster, ca *Part) { ca.Data = other.PEM() }, Distrusted},
		"another name":        {token, func(c *cluster, _ *Part) { c.ServerName = "other" }, Distrusted},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, tls.RequestClientCert, answer(200, ""))
			c, ca := cluster{Server: s.Server}, s.CA
			if test.edit != nil {
				test.edit(&c, &ca)
			}
			s.Endpoint = c.endpoint("file", ca)
			s.expect(t, test.credential, test.outcome)
		})
	}
}
