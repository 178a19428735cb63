//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// serverPair is a cluster with a second API server, which has files of its own.
type serverPair struct {
	cluster
	second                     *lab.APIServer
	clientCA, certificate, key string
	// listed is the flag of a configuration that names both servers.
	listed string
}

const labIssuer = "https://kubernetes.default.svc.cluster.local"

func TestAPIServersAndCARotation(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	t.Run("each server", c.eachAPIServer)
	t.Run("CA rotation", c.rotateCA)
}

func (c cluster) eachAPIServer(t *testing.T) {
	p := serverPair{cluster: c}
	own := func(name string) string { return writeFile(t, name, readText(t, p.pkiFile(name))) }
	p.clientCA, p.certificate, p.key = own("ca.crt"), own("apiserver.crt"), own("apiserver.key")
	// It starts with a token signing key of its own. A server takes a public key from a certificate too.
	signer := pkitest.SelfSigned(t, "signer")
	var err error
	p.second, err = p.AddAPIServer(t.Context(),
		"--client-ca-file="+p.clientCA, "--tls-cert-file="+p.certificate, "--tls-private-key-file="+p.key,
		"--service-account-signing-key-file="+writeFile(t, "sa.key", string(signer.KeyPEM(t))),
		"--service-account-key-file="+writeFile(t, "sa.pub", string(signer.PEM())))
	must(t, err)
	defer p.second.Kill()
	p.listed = listingServers(t, p.API.Address, p.second.Address)
	p.kubectl(t, "create", "serviceaccount", "watcher")
	p.kubectl(t, "create", "clusterrolebinding", "watcher", "--clusterrole=cluster-admin", "--serviceaccount=default:watcher")

	t.Run("servers hold different signing keys", p.signingKeysDiffer)
	must(t, p.second.Restart(t.Context(),
		"--service-account-signing-key-file="+p.pkiFile("sa.key"), "--service-account-key-file="+p.pkiFile("sa.pub")))
	t.Run("two servers that agree are silent", p.agree)
	t.Run("the loopback certificate runs out", p.loopbackRunsOut)
	t.Run("one listed server is down, and no token reaches an unverified one", p.listedServersAreBad)
	t.Run("servers are found by their endpoints", p.foundByEndpoints)
	t.Run("servers disagree on client CAs", p.clientCAsDiffer)
	t.Run("a certificate lacks the name", p.certificateLacksName)
	t.Run("the issuer changes", p.issuerChanges)
}

func (c cluster) pkiFile(name string) string { return c.HostPath("/etc/kubernetes/pki/" + name) }

func listingServers(t *testing.T, addresses ...string) string {
	t.Helper()
	return "--config.file=" + writeFile(t, "config.yaml", `apiServers: ["`+strings.Join(addresses, `", "`)+`"]`)
}

// viaSecond returns a copy of kubeconfig that dials the second server.
func (p serverPair) viaSecond(t *testing.T, kubeconfig string) string {
	t.Helper()
	return editedKubeconfig(t, kubeconfig, func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { c.Server = p.second.URL })
}

func (p serverPair) checkAs(t *testing.T, kubeconfig string, args ...string) outcome {
	t.Helper()
	return runCheck(t, append(args, "--kubeconfig", kubeconfig, withoutStock(t))...)
}

func (p serverPair) agree(t *testing.T) {
	found := runCheck(t, "--kubeconfig", p.accountKubeconfig(t, "default", "watcher"), p.listed)
	found.requireSilent(t)
	for _, target := range []string{"client CAs", "token issuer", "token signing keys", "clocks", "exporter's token"} {
		found.require(t, want{check: report.CheckAPIServer, target: target, status: report.OK, says: []string{p.API.Address, p.second.Address}})
	}
	found.require(t, want{check: report.CheckAPIServer, target: p.second.Address + " chain", status: report.OK})
}

func (p serverPair) loopbackRunsOut(t *testing.T) {
	// With no endpoints and no list, the address that we dial is the server.
	loopback := want{
		check: report.CheckAPIServer, target: p.API.Address + " loopback certificate", status: report.Failing, reason: report.ReasonExpiring,
		says: []string{"apiserver-loopback-client", "Restart the API server"},
	}
	late := p.checkWithoutStock(t, "--valid-for=4y")
	late.require(t, loopback)
	for _, result := range late.matching(want{check: report.CheckAPIServer, status: report.Failing}) {
		// The serving certificate runs out too, but connection/server has said so.
		if result.IsRootProblem() != loopback.matches(result) {
			t.Errorf("%s is caused by %v", result.Key, result.CausedBy)
		}
	}
}

func (p serverPair) listedServersAreBad(t *testing.T) {
	var requests atomic.Int64
	impostor := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	leaf := pkitest.NewCA(t, "kubernetes").Issue(t, "kube-apiserver", pkitest.Names("kubernetes.default.svc", "127.0.0.1"))
	impostor.TLS = &tls.Config{Certificates: []tls.Certificate{leaf.TLS()}}
	impostor.Config.ErrorLog = log.New(io.Discard, "", 0)
	impostor.StartTLS()
	defer impostor.Close()

	closing := httptest.NewUnstartedServer(nil)
	defer closing.Close()
	go func() {
		for conn, err := closing.Listener.Accept(); err == nil; conn, err = closing.Listener.Accept() {
			conn.Close()
		}
	}()

	unverified, down := impostor.Listener.Addr().String(), closing.Listener.Addr().String()
	p.checkAs(t, p.accountKubeconfig(t, "default", "watcher"), listingServers(t, p.API.Address, unverified, down)).requireProblems(t,
		want{check: report.CheckAPIServer, target: unverified + " chain", status: report.Failing, reason: report.ReasonUnknownAuthority},
		want{check: report.CheckAPIServer, target: down, status: report.Unknown, reason: report.ReasonUnreachable})
	if n := requests.Load(); n > 0 {
		t.Errorf("the unverified server got %d requests", n)
	}
}

// tunnelTo is a proxy that dials only the values of routes. Once cut is called,
// it no longer carries the first key.
func tunnelTo(t *testing.T, first string, routes map[string]string) (url string, cut func()) {
	t.Helper()
	open, cut := context.WithCancel(t.Context())
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		life := t.Context()
		if r.Host == first {
			life = open
		}
		if routes[r.Host] == "" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		server, err := new(net.Dialer).DialContext(life, "tcp", routes[r.Host])
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer server.Close()
		defer context.AfterFunc(life, func() { server.Close() })()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(server, client); server.Close() }()
		_, _ = io.Copy(client, server)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL, cut
}

func (p serverPair) foundByEndpoints(t *testing.T) {
	// Endpoints may not be on loopback, so the kubeconfig's proxy leads their addresses there.
	proxy, cut := tunnelTo(t, p.API.Address, map[string]string{
		p.API.Address: p.API.Address, "192.0.2.1:6443": p.API.Address, "192.0.2.2:6443": p.second.Address,
	})
	kubeconfig := editedKubeconfig(t, p.accountKubeconfig(t, "default", "watcher"), func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) { c.ProxyURL = proxy })

	p.apply(t, `{apiVersion: v1, kind: Endpoints, metadata: {name: kubernetes, namespace: default},
  subsets: [{addresses: [{ip: 192.0.2.1}, {ip: 192.0.2.3}], ports: [{name: https, port: 6443}]}]}`)
	defer func() { p.kubectl(t, "delete", "endpoints,endpointslices", "kubernetes", "--ignore-not-found") }()
	found := p.checkAs(t, kubeconfig)
	found.requireSilent(t)
	found.require(t, want{target: "192.0.2.1:6443 loopback certificate", status: report.OK})
	found.require(t, want{target: "192.0.2.3:6443", status: report.Skipped, reason: report.ReasonUnreachable})

	last := "192.0.2.1:6443"
	if p.Minor() > 20 {
		last = "192.0.2.2:6443"
		p.apply(t, `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: kubernetes, namespace: default},
  addressType: IPv4, endpoints: [{addresses: [192.0.2.2]}], ports: [{name: https, port: 6443}]}`)
	}
	e := startExporter(t, "--kubeconfig", kubeconfig, "--interval=1s", withoutStock(t))
	e.await(t, 1, "kubeauth_certificate_chain_valid", "source", "apiserver/"+last)

	// The last known endpoints are still visited while our usual address is down.
	cut()
	e.await(t, 1, "kubeauth_problem", "component", "exporter", "reason", "unreachable")
	eventually(t, "a run without the usual address has ended", func() error {
		if left := e.scrape(t).series("kubeauth_certificate_chain_valid", "source", "connection/server"); len(left) > 0 {
			return fmt.Errorf("got %v", left)
		}
		return nil
	})
	defer rewriteFile(t, p.certificate, p.servingCertificate(t, "127.0.0.1"))()
	if last == "192.0.2.2:6443" {
		e.await(t, 0, "kubeauth_certificate_chain_valid", "source", "apiserver/"+last)
	}
}

// rewriteFile changes a file that a server reloads by itself.
func rewriteFile(t *testing.T, path string, content []byte) (repair func()) {
	t.Helper()
	before := readText(t, path)
	must(t, os.WriteFile(path, content, 0o600))
	return func() { must(t, os.WriteFile(path, []byte(before), 0o600)) }
}

// servingCertificate is the API server's, issued again for only these names.
func (c cluster) servingCertificate(t *testing.T, names ...string) []byte {
	t.Helper()
	pair := func(name string) tls.Certificate {
		loaded, err := tls.LoadX509KeyPair(c.pkiFile(name+".crt"), c.pkiFile(name+".key"))
		must(t, err)
		return loaded
	}
	nameless := func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = nil, nil }
	return reissued(t, pair("apiserver"), pair("ca"), nameless, pkitest.Names(names...))
}

// requirePodsServed waits until the second server verifies by the name that pods use.
func (p serverPair) requirePodsServed(t *testing.T) (asPod string) {
	t.Helper()
	asPod = editedKubeconfig(t, p.viaSecond(t, p.Kubeconfig), func(c *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		c.TLSServerName = "kubernetes.default.svc"
	})
	p.requireServed(t, asPod, "/api")
	return asPod
}

func (p serverPair) clientCAsDiffer(t *testing.T) {
	p.requirePodsServed(t)
	added := pkitest.NewCA(t, "next-ca")
	kubeconfig := p.presenting(t, added.Issue(t, "someone"))
	repair := rewriteFile(t, p.clientCA, append(added.PEM(), readText(t, p.clientCA)...))
	p.requireServed(t, p.viaSecond(t, kubeconfig), "/api")
	p.requireRefused(t, kubeconfig, "/api", "logged in")
	p.checkWithoutStock(t, p.listed).requireProblems(t, want{
		target: "client CAs", status: report.Warning, reason: report.ReasonServersDisagree, says: []string{p.second.Address + `: "CN=next-ca"`},
	})

	repair()
	p.requireRefused(t, p.viaSecond(t, kubeconfig), "/api", "logged in")
}

func (p serverPair) certificateLacksName(t *testing.T) {
	asPod := p.requirePodsServed(t)
	repair := rewriteFile(t, p.certificate, p.servingCertificate(t, "127.0.0.1"))
	p.requireRefused(t, asPod, "/api", "kubernetes.default.svc")

	problem := want{check: report.CheckAPIServer, target: p.second.Address, status: report.Failing, reason: report.ReasonNameMismatch, says: []string{"kubernetes.default.svc"}}
	found := runCheck(t, "--kubeconfig", p.accountKubeconfig(t, "default", "watcher"), p.listed)
	found.requireProblems(t, problem)
	found.require(t, want{target: "exporter's token", status: report.OK, says: []string{p.second.Address + ": the exporter cannot verify it"}})
	// The loopback certificate shows that no proxy stands between, so no list is needed.
	runCheck(t, "--kubeconfig", p.viaSecond(t, p.Kubeconfig)).requireProblems(t, problem)

	repair()
	p.requireServed(t, asPod, "/api")
}

func (p serverPair) signingKeysDiffer(t *testing.T) {
	account := p.accountKubeconfig(t, "default", "watcher")
	p.requireServed(t, account, "/api")
	p.requireRefused(t, p.viaSecond(t, account), "/api", "logged in")

	p.checkWithoutStock(t, p.listed).requireProblems(t, want{
		target: "token signing keys", status: report.Failing, reason: report.ReasonServersDisagree, says: []string{"share no key"},
	})
	refusal := want{
		target: "exporter's token", status: report.Failing, reason: report.ReasonUnauthenticated,
		says: []string{"401 from " + p.second.Address, "Accepted by " + p.API.Address, "--service-account-key-file"},
	}
	p.checkAs(t, account, p.listed).requireProblems(t, refusal)
	// Where the exporter's usual connection lands on that server, this explains its blindness.
	runCheck(t, "--kubeconfig", p.viaSecond(t, account), p.listed).requireProblems(t, refusal)
}

func (p serverPair) issuerChanges(t *testing.T) {
	if p.Minor() < 22 {
		t.Skip("the repair takes two issuers, which came with 1.22")
	}
	mint := func() string { return p.kubectl(t, "--server", p.second.URL, "create", "token", "watcher") }
	old := p.viaSecond(t, p.accountKubeconfig(t, "default", "watcher"))
	var tokenFile string
	kubeconfig := editedKubeconfig(t, old, func(_ *clientcmdapi.Cluster, a *clientcmdapi.AuthInfo) {
		tokenFile = writeFile(t, "token", a.Token)
		// Like a pod's, the exporter's token is in a file.
		a.Token, a.TokenFile = "", tokenFile
	})
	e := startExporter(t, "--kubeconfig", kubeconfig, "--interval=1s", withoutStock(t))
	e.awaitSilence(t)

	const newIssuer = "--service-account-issuer=https://issuer.example"
	must(t, p.second.Restart(t.Context(), newIssuer))
	p.requireRefused(t, old, "/api", "logged in")
	e.await(t, 1, "kubeauth_problem", "component", "exporter", "reason", "unauthenticated")
	p.checkWithoutStock(t, p.listed).requireProblems(t, want{
		target: "token issuer", status: report.Warning, reason: report.ReasonServersDisagree, says: []string{"https://issuer.example", labIssuer},
	})

	// The kubelet brings a fresh token, and every other pod still has an old one.
	must(t, os.WriteFile(tokenFile, []byte(mint()), 0o600))
	p.requireServed(t, kubeconfig, "/api")
	e.await(t, 1, "kubeauth_problem", "target", "exporter's previous token", "reason", "unauthenticated")

	must(t, p.second.Restart(t.Context(), newIssuer, "--service-account-issuer="+labIssuer))
	p.requireServed(t, old, "/api")
	e.awaitSilence(t)
}
