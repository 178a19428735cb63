//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	certDay, certYear = pkitest.Day, pkitest.Year

	certDir      = "/etc/kubernetes/pki/"
	certCA       = certDir + "ca.crt"
	certStore    = "/var/lib/kubelet/pki/"
	certKubelet  = certStore + "kubelet-client-current.pem"
	certEndGauge = "kubeauth_certificate_not_after_timestamp_seconds"
)

// certHost is a copy of the lab's node, with the means to issue its certificates anew.
type certHost struct {
	host
	c cluster
}

// nodeCertificates gives each scenario a copy of the stock node, which is silent.
func (c cluster) nodeCertificates(t *testing.T) {
	for _, scenario := range []struct {
		name string
		run  func(certHost, *testing.T)
	}{
		{"the etcd client certificate runs out", certHost.etcdClientRunsOut},
		{"the kubelet's certificate has expired", certHost.kubeletExpired},
		{"the kubelet's certificate is from another CA", certHost.kubeletUntrusted},
		{"the CA ends before its leaves", certHost.caEndsFirst},
		{"renewed and not restarted", certHost.notRestarted},
		{"a reused host keeps a CA of the same name", certHost.staleCA},
		{"the API certificate lacks the name that clients dial", certHost.nameLacking},
		{"the front proxy's name is not allowed", certHost.frontProxyName},
		{"a leaf does not match its key", certHost.keyMismatch},
		{"a kubelet rotation leaves old files", certHost.kubeletRotation},
		{"a CA rotation", certHost.caRotation},
		{"an expired self-signed kubelet serving certificate", certHost.selfSignedServing},
		{"a data symlink swap and a dangling link", certHost.symlinks},
		{"two CAs of one name and a corrupt block", certHost.awkwardBundle},
	} {
		t.Run(scenario.name, func(t *testing.T) { scenario.run(certHost{c.copyHost(t), c}, t) })
	}
}

func (h certHost) etcdClientRunsOut(t *testing.T) {
	const name = "apiserver-etcd-client"
	etcd := regexp.MustCompile(`--etcd-servers=(\S+)`).FindSubmatch(h.read(t, "/etc/kubernetes/manifests/kube-apiserver.yaml"))[1]
	ask := func() error { return h.ask(t, string(etcd)+"/version", certDir+"etcd/ca.crt", h.pair(t, name)) }
	must(t, ask())

	h.renew(t, name, "etcd/ca", pkitest.Life(-certYear, 20*certDay))
	problem := want{component: "kube-apiserver", target: name + ".crt", status: report.Warning, reason: report.ReasonExpiring, says: []string{"kubeadm certs renew " + name}}
	h.check(t).requireProblems(t, problem)

	h.renew(t, name, "etcd/ca", pkitest.Life(-certYear, -certDay))
	if ask() == nil {
		t.Fatal("etcd takes the expired certificate")
	}
	problem.status, problem.reason = report.Failing, report.ReasonExpired
	h.check(t).requireProblems(t, problem)
}

func (h certHost) kubeletExpired(t *testing.T) {
	expiredSeen := func() samples {
		metrics := parseSamples(t, h.c.kubectl(t, "get", "--raw", "/metrics")+"\n")
		return metrics.series("apiserver_client_certificate_expiration_seconds_bucket", "le", "0")
	}
	expired := h.rotateKubelet(t, h.pair(t, "ca"), "2001", pkitest.Life(-certYear, -certDay))
	got := h.check(t)
	got.requireProblems(t, want{check: report.CheckCertificate, component: "kubelet", target: certKubelet, reason: report.ReasonExpired, says: []string{"systemctl restart kubelet"}})
	requireFollows(t, got, want{check: report.CheckCredential, component: "kubelet", status: report.Failing}, report.CheckCertificate)
	if seen := expiredSeen(); len(seen.valued(0)) != 1 {
		t.Fatalf("the expired certificate was presented: %v", seen)
	}
	requireFailure(t, h.ask(t, h.c.API.URL+"/api", certCA, expired), "401")
	if seen := expiredSeen(); len(seen.valued(0)) != 0 {
		t.Fatalf("the API server does not count expired certificates: %v", seen)
	}
}

func (h certHost) kubeletUntrusted(t *testing.T) {
	foreign := pkitest.NewCA(t, "old-signer").TLS()
	requireFailure(t, h.ask(t, h.c.API.URL+"/api", certCA, h.rotateKubelet(t, foreign, "2001")), "401")
	got := h.check(t)
	got.requireProblems(t, want{component: "kubelet", target: certKubelet, reason: report.ReasonUnknownAuthority, says: []string{"\nNeeds: \"old-signer\"", "\nFound: \"kubernetes\""}})
	requireFollows(t, got, want{component: "kubelet", reason: report.ReasonUnauthenticated}, report.CheckChain)
}

func (h certHost) caEndsFirst(t *testing.T) {
	ca := h.pair(t, "ca")
	h.trust(t, reissued(t, ca, ca, pkitest.Life(-9*certYear, 90*certDay)))
	h.check(t).requireProblems(t, want{check: report.CheckCertificate, target: certCA, status: report.Warning, reason: report.ReasonExpiring})

	h.trust(t, reissued(t, ca, ca, pkitest.Life(-9*certYear, -certDay)))
	requireFailure(t, h.ask(t, h.c.API.URL+"/version", certCA), "expired")
	h.check(t).requireProblems(t, want{check: report.CheckCertificate, target: certCA, reason: report.ReasonExpired, says: []string{"does not renew a CA", "cannot log in"}})

	h.trust(t, reissued(t, ca, ca, pkitest.Life(-certDay, 9*certYear)))
	h.check(t).requireSilent(t)
}

// notRestarted renews the copy's file, which the server does not watch.
func (h certHost) notRestarted(t *testing.T) {
	served := h.read(t, certDir+"apiserver.crt")
	h.renew(t, "apiserver", "ca", pkitest.Life(0, 2*certYear))
	h.check(t).requireProblems(t, want{component: "kube-apiserver", status: report.Warning, reason: report.ReasonNotReloaded, says: []string{"Served: expires", "On disk: expires", "Restart kube-apiserver"}})

	h.write(t, certDir+"apiserver.crt", served)
	// The same, once what is served has run out and every client hangs up.
	expired := certHost{h.c.copyHost(t), h.c}
	expired.renew(t, "apiserver", "ca", pkitest.Life(-certYear, -certDay))
	expired.installServing(t)
	defer h.installServing(t)
	requireFailure(t, h.ask(t, h.c.API.URL+"/version", certCA), "expired")
	got := h.check(t)
	got.requireProblems(t, want{component: "kube-apiserver", status: report.Failing, reason: report.ReasonNotReloaded, says: []string{"Served: expired"}})
	requireFollows(t, got, want{check: report.CheckCredential, component: "kube-scheduler"}, report.CheckServed)
}

func (h certHost) staleCA(t *testing.T) {
	current, stale := h.read(t, certCA), pkitest.NewCA(t, "kubernetes").PEM()
	problem := want{status: report.Failing, reason: report.ReasonUnknownAuthority, says: []string{"same name and another key", "\nNeeds: ", "\nFound: "}}
	h.write(t, certCA, stale)
	requireFailure(t, h.ask(t, h.c.API.URL+"/version", certCA), "unknown authority")
	h.check(t).requireProblems(t, problem)
	h.write(t, certCA, current)

	h.asWorker(t)
	h.trust(t, stale)
	h.check(t).requireProblems(t, problem)
}

func (h certHost) nameLacking(t *testing.T) {
	byName := strings.Replace(h.c.API.URL, "127.0.0.1", "localhost", 1)
	h.editKubeconfigs(t, h.c.API.URL, byName)
	requireFailure(t, h.ask(t, byName+"/version", certCA), "not localhost")
	got := h.check(t)
	got.requireProblems(t, want{component: "kube-apiserver", target: "apiserver.crt", reason: report.ReasonNameMismatch, says: []string{`not valid for "localhost"`}})
	requireFollows(t, got, want{check: report.CheckCredential, component: "kubelet"}, report.CheckServed)
}

func (h certHost) frontProxyName(t *testing.T) {
	const name = "front-proxy-client"
	named := func(commonName string) error {
		h.renew(t, name, "front-proxy-ca", func(c *x509.Certificate) { c.RawSubject, c.Subject.CommonName = nil, commonName })
		return h.ask(t, h.c.API.URL+"/api", certCA, h.pair(t, name))
	}
	requireFailure(t, named("aggregator"), "401")
	h.check(t).requireProblems(t, want{target: name + ".crt", reason: report.ReasonNameMismatch, says: []string{`"aggregator"`, `only "front-proxy-client"`}})

	must(t, named(name))
}

func (h certHost) keyMismatch(t *testing.T) {
	const crt, key = certDir + "etcd/peer.crt", certDir + "etcd/peer.key"
	h.write(t, key, h.read(t, certDir+"etcd/server.key"))
	_, err := tls.LoadX509KeyPair(h.path(crt), h.path(key))
	requireFailure(t, err, "does not match")
	h.check(t).requireProblems(t, want{component: "etcd", target: crt, reason: report.ReasonKeyMismatch, says: []string{key, "kubeadm init phase certs etcd-peer"}})
}

// kubeletRotation ends on a 30-day certificate at day 15.
func (h certHost) kubeletRotation(t *testing.T) {
	h.rotateKubelet(t, h.pair(t, "ca"), "2001", pkitest.Life(-40*certDay, -10*certDay))
	h.rotateKubelet(t, h.pair(t, "ca"), "2002", pkitest.Life(-15*certDay, 15*certDay-time.Hour))
	got := h.check(t)
	got.requireSilent(t)
	got.require(t, want{check: report.CheckCertificate, target: certKubelet, status: report.OK, says: []string{"expires in 14 days"}})
}

func (h certHost) caRotation(t *testing.T) {
	current := h.read(t, certCA)
	// As in the documented rotation, since the signer takes no bundle.
	h.write(t, certDir+"signer.crt", current)
	h.rewrite(t, managerManifest, `(cluster-signing-cert-file=.*)ca.crt`, "${1}signer.crt")
	next, expired := pkitest.NewCA(t, "kubernetes-next").PEM(), pkitest.NewCA(t, "kubernetes", pkitest.Life(-9*certYear, -certDay)).PEM()
	for _, other := range [][]byte{next, expired} {
		h.trust(t, slices.Concat(other, current))
		must(t, h.ask(t, h.c.API.URL+"/version", certCA))
		h.check(t).requireSilent(t)
	}
}

func (h certHost) selfSignedServing(t *testing.T) {
	ended := pkitest.Life(-certYear, -certDay)
	throwaway := pkitest.NewCA(t, "node-1-ca@1", ended)
	leaf := throwaway.Issue(t, "node-1@1", ended)
	h.write(t, certStore+"kubelet.crt", leaf.PEM(throwaway))
	h.write(t, certStore+"kubelet.key", leaf.KeyPEM(t))
	h.check(t).requireSilent(t)
	h.serve(t).await(t, float64(leaf.NotAfter.Unix()), certEndGauge, "source", certStore+"kubelet.crt")

	h.write(t, certStore+"kubelet.crt", reissued(t, leaf.TLS(), h.pair(t, "ca")))
	h.check(t).requireProblems(t, want{target: "kubelet.crt", reason: report.ReasonExpired})
}

// symlinks lays a file out as the kubelet does a Secret's volume.
func (h certHost) symlinks(t *testing.T) {
	const name = "front-proxy-client.crt"
	leaf, ca := h.pair(t, "front-proxy-client"), h.pair(t, "front-proxy-ca")
	publish := func(dir string, life pkitest.Option) float64 {
		h.write(t, certDir+dir+"/"+name, reissued(t, leaf, ca, life))
		h.link(t, certDir+"..data", dir)
		var dates x509.Certificate
		life(&dates)
		return float64(dates.NotAfter.Unix())
	}
	first := publish("..1", pkitest.Life(-certDay, certYear))
	h.link(t, certDir+name, "..data/"+name)
	e := h.serve(t, "--interval=1s")
	e.await(t, first, certEndGauge, "source", certDir+name)
	e.await(t, publish("..2", pkitest.Life(-certDay, 2*certYear)), certEndGauge, "source", certDir+name)
	e.awaitSilence(t)

	h.remove(t, certDir+"..2")
	scraped := e.await(t, 1, "kubeauth_problem", "target", certDir+name, "reason", string(report.ReasonMissing))
	if problems, stale := scraped.series("kubeauth_problem"), scraped.series(certEndGauge, "source", certDir+name); len(problems) != 1 || len(stale) != 0 {
		t.Fatalf("a dangling link gives %v and %v", problems, stale)
	}
	h.link(t, certDir+"..data", "..1")
	e.awaitSilence(t)
}

func (h certHost) awkwardBundle(t *testing.T) {
	const file = certDir + "front-proxy-ca.crt"
	signer, namesake := h.read(t, file), pkitest.NewCA(t, "front-proxy-ca").PEM()
	requireBoth := func(scraped samples) {
		t.Helper()
		if ends := scraped.series(certEndGauge, "source", file); len(ends) != 2 || len(scraped.series("kubeauth_certificate_chain_valid", "trust", file).valued(1)) != 1 {
			t.Fatalf("want both CAs and a valid chain, got %v", ends)
		}
	}
	h.write(t, file, slices.Concat(namesake, signer))
	e := h.serve(t, "--interval=1s")
	requireBoth(e.awaitSilence(t))

	h.write(t, file, slices.Concat(namesake, []byte("-----BEGIN CERTIFICATE-----\nY3V0\n-----END CERTIFICATE-----\n"), signer))
	requireBoth(e.await(t, 1, "kubeauth_problem", "target", file))
	h.check(t).requireProblems(t, want{target: file, status: report.Warning, reason: report.ReasonMalformed})

	h.write(t, file, signer)
	h.requireOneSeriesOfEtcdCA(t, e.awaitSilence(t))
}

// requireOneSeriesOfEtcdCA needs no config: etcd's flags for clients and for peers name one CA file.
func (h certHost) requireOneSeriesOfEtcdCA(t *testing.T, scraped samples) {
	const file = certDir + "etcd/ca.crt"
	if count := bytes.Count(h.read(t, "/etc/kubernetes/manifests/etcd.yaml"), []byte(file)); count != 2 {
		t.Fatalf("etcd names its CA %d times", count)
	}
	if ends := scraped.series(certEndGauge, "component", "etcd", "source", file); len(ends) != 1 {
		t.Fatalf("want one series, got %v", ends)
	}
}

func (h certHost) serverIsDown(t *testing.T) {
	requireFailure(t, h.ask(t, h.c.API.URL+"/version", certCA), "refused")
	outage := want{component: "exporter", status: report.Unknown, reason: report.ReasonUnreachable}
	down := h.check(t)
	down.requireProblems(t, outage)
	down.requireConsequences(t, outage, want{check: report.CheckCredential, status: report.Unknown, reason: report.ReasonUnreachable})

	h.renew(t, "apiserver-etcd-client", "etcd/ca", pkitest.Life(-certYear, -certDay))
	h.rotateKubelet(t, h.pair(t, "ca"), "2001", pkitest.Life(-certYear, -certDay))
	h.renew(t, "front-proxy-client", "ca")
	h.remove(t, certDir+"etcd/peer.key")
	got := h.check(t)
	got.requireProblems(t, outage,
		want{target: "apiserver-etcd-client.crt", reason: report.ReasonExpired},
		want{target: certKubelet, reason: report.ReasonExpired},
		want{target: "front-proxy-client.crt", reason: report.ReasonUnknownAuthority},
		want{target: "etcd/peer.crt", reason: report.ReasonMissing})
	got.requireExit(t, 2)
}

// requireFollows asserts that a result like w is the consequence of one of check.
func requireFollows(t *testing.T, got outcome, w want, check string) {
	t.Helper()
	if !slices.ContainsFunc(got.matching(w), func(r report.Result) bool { return r.CausedBy != nil && r.CausedBy.Check == check }) {
		t.Fatalf("no result like %+v follows from a %s result:\n%s", w, check, got)
	}
}

func requireFailure(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("want an error with %q, got %v", words, err)
	}
}

// ask sends a real GET, trusting the host's caFile. Its header names a user to
// a server that takes the client for a front proxy.
func (h certHost) ask(t *testing.T, url, caFile string, client ...tls.Certificate) error {
	t.Helper()
	settings := &tls.Config{RootCAs: x509.NewCertPool()}
	settings.RootCAs.AppendCertsFromPEM(h.read(t, caFile))
	if len(client) > 0 {
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &client[0], nil }
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	request.Header.Set("X-Remote-User", "someone")
	response, err := (&http.Transport{TLSClientConfig: settings, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

// pair loads name.crt and name.key from kubeadm's directory.
func (h certHost) pair(t *testing.T, name string) tls.Certificate {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(h.path(certDir+name+".crt"), h.path(certDir+name+".key"))
	must(t, err)
	return pair
}

// reissued returns the PEM of old, with the same key, as changed by options and signed by ca.
func reissued(t *testing.T, old, ca tls.Certificate, options ...pkitest.Option) []byte {
	t.Helper()
	template, err := x509.ParseCertificate(old.Certificate[0])
	must(t, err)
	issuer, err := x509.ParseCertificate(ca.Certificate[0])
	must(t, err)
	template.SerialNumber, template.SignatureAlgorithm = nil, x509.UnknownSignatureAlgorithm
	for _, option := range options {
		option(template)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, template.PublicKey, ca.PrivateKey)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func (h certHost) renew(t *testing.T, name, ca string, options ...pkitest.Option) {
	t.Helper()
	h.write(t, certDir+name+".crt", reissued(t, h.pair(t, name), h.pair(t, ca), options...))
}

// rotateKubelet adds a dated file to the kubelet's store, and makes it current.
func (h certHost) rotateKubelet(t *testing.T, ca tls.Certificate, year string, options ...pkitest.Option) tls.Certificate {
	t.Helper()
	request := pkitest.SelfSigned(t, "system:node:"+lab.NodeName, pkitest.Groups("system:nodes"), pkitest.Usage(x509.ExtKeyUsageClientAuth))
	key, err := keyutil.MarshalPrivateKeyToPEM(request.Key)
	must(t, err)
	both := slices.Concat(reissued(t, request.TLS(), ca, options...), key)
	dated := fmt.Sprintf("%skubelet-client-%s-01-01-00-00-00.pem", certStore, year)
	h.write(t, dated, both)
	h.link(t, certKubelet, dated)
	pair, err := tls.X509KeyPair(both, both)
	must(t, err)
	return pair
}

// link replaces whatever is at path in one step.
func (h certHost) link(t *testing.T, path, target string) {
	t.Helper()
	must(t, os.Symlink(target, h.path(path+".new")))
	must(t, os.Rename(h.path(path+".new"), h.path(path)))
}

// trust replaces the cluster's CA, in its file and in every kubeconfig.
func (h certHost) trust(t *testing.T, bundle []byte) {
	t.Helper()
	h.editKubeconfigs(t, base64.StdEncoding.EncodeToString(h.read(t, certCA)), base64.StdEncoding.EncodeToString(bundle))
	h.write(t, certCA, bundle)
}

func (h certHost) editKubeconfigs(t *testing.T, from, to string) {
	t.Helper()
	files, err := os.ReadDir(h.path("/etc/kubernetes"))
	must(t, err)
	for _, file := range files {
		if path := "/etc/kubernetes/" + file.Name(); strings.HasSuffix(path, ".conf") {
			before, after, found := strings.Cut(string(h.read(t, path)), from)
			if !found {
				t.Fatalf("%s lacks %.40q", path, from)
			}
			h.write(t, path, []byte(before+to+after))
		}
	}
}

// installServing gives h's serving certificates to the real servers, which reload them.
func (h certHost) installServing(t *testing.T) {
	t.Helper()
	live, changed := host{root: h.c.HostRoot}, false
	for _, name := range []string{"apiserver", "etcd/server", "etcd/peer"} {
		for _, path := range []string{certDir + name + ".key", certDir + name + ".crt"} {
			if content, err := os.ReadFile(h.path(path)); err == nil && !bytes.Equal(content, live.read(t, path)) {
				live.write(t, path, content)
				changed = changed || name == "apiserver"
			}
		}
	}
	if !changed {
		return
	}
	if h.c.Minor() < 29 { // Older servers may take a minute to notice.
		must(t, h.c.API.Restart(t.Context()))
	}
	stored := h.pair(t, "apiserver").Leaf
	eventually(t, "the API server serves its file", func() error {
		served, err := kube.Handshake(t.Context(), kube.Target{Address: h.c.API.Address})
		if err == nil && !served.Chain[0].Equal(stored) {
			return errors.New("it serves another")
		}
		return err
	})
}
