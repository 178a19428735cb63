package apiserver

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// fake is a server for the faults that a real one cannot be made to show.
type fake struct {
	address string

	mu       sync.Mutex
	handle   http.HandlerFunc
	received []string
}

func startFake(t *testing.T, ca *pkitest.Cert) *fake {
	t.Helper()
	f := &fake{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.received = append(f.received, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		for _, certificate := range r.TLS.PeerCertificates {
			f.received = append(f.received, certificate.Subject.CommonName)
		}
		if f.handle != nil {
			f.handle(w, r)
		}
		if r.URL.Path != "/api" {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	leaf := ca.Issue(t, "kube-apiserver", pkitest.Names("127.0.0.1", certsource.ServiceName))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{leaf.TLS()}, ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	f.address = server.Listener.Addr().String()
	return f
}

func (f *fake) set(handle http.HandlerFunc) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.handle = handle
}

func (f *fake) got(credential string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Contains(f.received, credential)
}

func refusing(secret string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+secret {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
}

// rig is a check whose usual address is one fake, and whose configuration names another.
type rig struct {
	ca           *pkitest.Cert
	usual, other *fake
	check        *Check
	plan         plan.Plan
	tokenFile    string
	elapsed      time.Duration
}

func newRig(t *testing.T, edits ...func(*rest.Config)) *rig {
	t.Helper()
	r := &rig{ca: pkitest.NewCA(t, "kubernetes"), tokenFile: filepath.Join(t.TempDir(), "token")}
	r.usual, r.other = startFake(t, r.ca), startFake(t, r.ca)
	r.plan.APIServers = []string{r.other.address}
	r.issue(t, "pod", time.Hour)
	config := &rest.Config{Host: "https://" + r.usual.address, BearerTokenFile: r.tokenFile}
	config.CAData = r.ca.PEM()
	for _, edit := range edits {
		edit(config)
	}
	client, err := kube.New(config, 0)
	must(t, err)
	r.check = New(client, func() time.Time { return time.Now().Add(r.elapsed) })
	return r
}

// issue replaces the exporter's token, as a kubelet does.
func (r *rig) issue(t *testing.T, pod string, life time.Duration) string {
	t.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: r.ca.Key}, nil)
	must(t, err)
	signed, err := signer.Sign(fmt.Appendf(nil, `{"sub": "system:serviceaccount:a:b", "iss": "cluster", "exp": %d, "kubernetes.io": {"pod": {"uid": %q}}}`,
		time.Now().Add(life).Unix(), pod))
	must(t, err)
	secret, err := signed.CompactSerialize()
	must(t, err)
	must(t, os.WriteFile(r.tokenFile, []byte(secret+"\n"), 0o600))
	return secret
}

// expect runs the check.
func (r *rig) expect(t *testing.T, target string, status report.Status, reason report.Reason) report.Result {
	t.Helper()
	results := r.check.Run(t.Context(), &r.plan).Results
	i := slices.IndexFunc(results, func(result report.Result) bool { return result.Target == target })
	if i < 0 || results[i].Status != status || results[i].Reason != reason {
		t.Fatalf("want %s to be %s %s, got %+v", target, status, reason, results)
	}
	return results[i]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestClocks(t *testing.T) {
	r := newRig(t)
	r.plan.APIServers = append(r.plan.APIServers, r.usual.address)
	r.expect(t, string(report.SettingClock), report.OK, "")

	r.other.set(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", time.Now().Add(5*time.Minute).UTC().Format(http.TimeFormat))
	})
	if got := r.expect(t, string(report.SettingClock), report.Warning, report.ReasonClockSkew); !strings.HasPrefix(got.Message, "The clock of "+r.other.address) {
		t.Errorf("the server that is ahead is not named: %s", got.Message)
	}

	r.other.set(nil)
	r.elapsed = -5 * time.Minute
	if got := r.expect(t, string(report.SettingClock), report.Warning, report.ReasonClockSkew); !strings.Contains(got.Message, "behind") {
		t.Errorf("our clock is behind, and got: %s", got.Message)
	}
}

func TestRefusalOfAServerThatIsNotReadyProvesNothing(t *testing.T) {
	r := newRig(t)
	refuse := refusing(r.issue(t, "pod", time.Hour))
	r.other.set(func(w http.ResponseWriter, request *http.Request) {
		refuse(w, request)
		if request.URL.Path == "/readyz" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	r.expect(t, targetCurrent, report.Unknown, report.ReasonNotReady)
	r.other.set(refuse)
	r.expect(t, targetCurrent, report.Unknown, report.ReasonUnauthenticated)
}

func TestPreviousToken(t *testing.T) {
	rotated := func(t *testing.T, nextPod string) *rig {
		t.Helper()
		r := newRig(t)
		old := r.issue(t, "pod", 10*time.Minute)
		r.expect(t, targetCurrent, report.OK, "")
		r.issue(t, nextPod, time.Hour)
		r.other.set(refusing(old))
		return r
	}
	t.Run("outlasts the cache of successes before it counts, and is dropped at its end", func(t *testing.T) {
		r := rotated(t, "pod")
		r.expect(t, targetPrevious, report.Skipped, report.ReasonUnauthenticated)
		r.elapsed = successCache + time.Second
		r.expect(t, targetPrevious, report.Failing, report.ReasonUnauthenticated)
		r.elapsed = 10 * time.Minute
		r.expect(t, targetPrevious, report.Skipped, report.ReasonNotVisible)
	})
	t.Run("may die with its pod", func(t *testing.T) {
		rotated(t, "another pod").expect(t, targetPrevious, report.Skipped, report.ReasonNotVisible)
	})
}

func TestCredentialsAreHeldBack(t *testing.T) {
	t.Run("once a token has expired", func(t *testing.T) {
		r := newRig(t)
		ended := r.issue(t, "pod", -time.Minute)
		r.expect(t, targetCurrent, report.Unknown, report.ReasonExpired)
		if r.other.got(ended) {
			t.Error("it was sent")
		}
	})
	t.Run("once a certificate has expired", func(t *testing.T) {
		for end, wantSent := range map[time.Duration]bool{-time.Minute: false, time.Hour: true} {
			client := pkitest.SelfSigned(t, "admin", pkitest.Life(-pkitest.Day, end))
			r := newRig(t, func(c *rest.Config) { c.CertData, c.KeyData = client.PEM(), client.KeyPEM(t) })
			r.expect(t, string(report.SettingClock), report.OK, "")
			if r.other.got("admin") != wantSent {
				t.Errorf("ending in %s: want sent to be %v", end, wantSent)
			}
		}
	})
	t.Run("from a redirect", func(t *testing.T) {
		r := newRig(t)
		secret, elsewhere := r.issue(t, "pod", time.Hour), startFake(t, r.ca)
		r.other.set(http.RedirectHandler("https://"+elsewhere.address+"/api", http.StatusTemporaryRedirect).ServeHTTP)
		r.expect(t, targetCurrent, report.Unknown, report.ReasonServerError)
		if elsewhere.got(secret) {
			t.Error("it was sent")
		}
	})
	t.Run("when verification is off", func(t *testing.T) {
		r := newRig(t, func(c *rest.Config) { c.CAData, c.Insecure = nil, true })
		secret := r.issue(t, "pod", time.Hour)
		r.expect(t, targetCurrent, report.Skipped, report.ReasonNotVisible)
		if r.other.got(secret) {
			t.Error("it was sent")
		}
	})
}

func TestEndpointsOfAnotherNetworkAreSkipped(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()

	for _, address := range []string{silent.Addr().String(), startFake(t, pkitest.NewCA(t, "kubernetes")).address} {
		r := newRig(t)
		r.plan.APIServers = nil
		r.usual.set(func(w http.ResponseWriter, request *http.Request) {
			if strings.HasSuffix(request.URL.Path, "/endpointslices/kubernetes") {
				host, port, _ := net.SplitHostPort(address)
				_, _ = w.Write([]byte(`{"endpoints": [{"addresses": ["` + host + `"]}], "ports": [{"port": ` + port + `}]}`))
			}
		})
		start := time.Now()
		r.expect(t, address, report.Skipped, report.ReasonUnreachable)
		if took := time.Since(start); took > 3*endpointTimeout {
			t.Errorf("skipping took %s", took)
		}
		// Our usual address stands in. Like a proxy, it has one certificate for every name.
		r.expect(t, r.usual.address+" loopback certificate", report.Skipped, report.ReasonNotVisible)
	}
}
