//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The steps of Kubernetes' "Manual Rotation of CA Certificates", in its order.
const (
	podsTrustBoth = iota
	serversTrustBoth
	clientsReissued
	kubeconfigsTrustBoth
	kubeletReissued
	serverReissued
	oldDropped
)

const (
	rotationPKI     = "/etc/kubernetes/pki/"
	rotationServing = rotationPKI + "apiserver.crt"
)

// caRotation puts a running cluster at any point of a rotation.
type caRotation struct {
	cluster
	node, original host
	// operator is the lab's admin kubeconfig, as it was.
	operator []byte
	old      []byte
	next     *pkitest.Cert
	// published is what pods and new nodes are given to trust.
	published []byte
}

func (c cluster) rotateCA(t *testing.T) {
	if c.Minor() < 29 {
		t.Skip("older servers take a minute to load each change")
	}
	// A client CA that was once published stays, until the API server makes the ConfigMap anew.
	c.kubectl(t, "-n", "kube-system", "delete", "configmap", "extension-apiserver-authentication")
	c.requireServed(t, c.Kubeconfig, "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
	r := &caRotation{cluster: c, node: host{root: c.HostRoot, name: lab.NodeName}, next: pkitest.NewCA(t, "kubernetes", pkitest.Life(0, 10*pkitest.Year))}
	r.old, r.operator = r.node.read(t, hostClusterCA), host{}.read(t, c.Kubeconfig)
	// The signer takes no bundle, and pods get their CAs before the servers do.
	const manifest = "/etc/kubernetes/manifests/kube-controller-manager.yaml"
	r.node.write(t, rotationPKI+"signer.crt", r.old)
	r.node.write(t, manifest, []byte(strings.NewReplacer(
		"--root-ca-file="+hostClusterCA, "--root-ca-file="+rotationPKI+"root-ca.crt",
		"--cluster-signing-cert-file="+hostClusterCA, "--cluster-signing-cert-file="+rotationPKI+"signer.crt",
	).Replace(string(r.node.read(t, manifest)))))
	r.original = c.copyHost(t)

	t.Run("each right step is silent, and counts down", func(t *testing.T) {
		light := disabling(t, "kube-scheduler", "kube-controller-manager", "anonymous")
		// What depends on the old CA alone on the node: credentials, and holders of trust.
		for step, left := range [][2]int{{7, 7}, {7, 6}, {3, 6}, {3, 1}, {2, 0}, {0, 0}} {
			r.reach(t, step, -1)
			got := r.node.check(t)
			got.requireSilent(t)
			r.check(t, light).requireSilent(t)
			cas := authoritiesOf(t, got)
			if len(cas) != 2 || [2]int{len(cas[0].Credentials), len(cas[0].TrustedAloneBy)} != left {
				t.Fatalf("after step %d, want %v left of the first of two: %+v", step, left, cas)
			}
		}
		r.reach(t, oldDropped, -1)
		r.check(t, light).requireSilent(t)
		got := r.node.check(t)
		got.requireSilent(t)
		if cas := authoritiesOf(t, got); len(cas) > 0 {
			t.Errorf("with one CA left: %+v", cas)
		}
	})

	t.Run("text, page and metrics name what is left", func(t *testing.T) {
		unpinned(t)
		r.reach(t, serverReissued, kubeletReissued)
		old, err := pki.Parse(r.old)
		must(t, err)
		id, e := pki.KeyID(old.Certificates[0].SubjectKeyId), r.node.serve(t, "--web.status")
		e.await(t, 1, "kubeauth_ca_dependents", "key_id", id, "kind", "credential")
		for _, shown := range []string{run(t, r.node.flags("check")...).stdout, e.get(t, "/status")} {
			if !strings.Contains(shown, id) || !strings.Contains(shown, "The only CA of: "+hostKubeletPEM) {
				t.Errorf("the kubelet's certificate is not laid to %s in:\n%s", id, shown)
			}
		}
	})

	for _, test := range []struct {
		name            string
		skipped, breaks int
		names           string
	}{
		{"pods' trust", podsTrustBoth, serverReissued, "root-ca.crt"},
		{"servers' trust", serversTrustBoth, clientsReissued, hostClusterCA},
		{"clients' certificates", clientsReissued, oldDropped, "scheduler.conf"},
		{"kubeconfigs' trust", kubeconfigsTrustBoth, serverReissued, "kubelet.conf"},
		{"the kubelet's certificate", kubeletReissued, oldDropped, hostKubeletPEM},
		{"the server's certificates", serverReissued, oldDropped, rotationServing},
	} {
		t.Run("skipping "+test.name+" is loud", func(t *testing.T) {
			r.reach(t, test.breaks, test.skipped)
			got := r.node.check(t)
			got.requireExit(t, 2)
			got.require(t, want{status: report.Failing, reason: report.ReasonUnknownAuthority, says: []string{test.names}})
		})
	}

	t.Run("in Secrets", r.inSecrets)
}

func authoritiesOf(t *testing.T, o outcome) []report.Authority {
	t.Helper()
	var document struct{ Authorities []report.Authority }
	must(t, json.Unmarshal([]byte(o.stdout), &document))
	return document.Authorities
}

// reach writes what the steps up to last leave, without the skipped one, and
// waits for the API server to load it.
func (r *caRotation) reach(t *testing.T, last, skipped int) {
	t.Helper()
	done := func(step int) bool { return step <= last && step != skipped }
	both := slices.Concat(r.old, r.next.PEM())
	trust := func(step int) []byte {
		switch {
		case done(oldDropped):
			return r.next.PEM()
		case done(step):
			return both
		}
		return r.old
	}
	issued := func(step int, certificate []byte) []byte {
		if done(step) {
			return r.reissue(t, certificate)
		}
		return certificate
	}

	r.node.write(t, rotationPKI+"root-ca.crt", trust(podsTrustBoth))
	r.node.write(t, hostClusterCA, trust(serversTrustBoth))
	for _, name := range []string{"admin", "super-admin", "controller-manager", "scheduler", "kubelet"} {
		path := "/etc/kubernetes/" + name + ".conf"
		r.node.write(t, path, withCAs(t, r.original.read(t, path), trust(kubeconfigsTrustBoth), func(own []byte) []byte { return issued(clientsReissued, own) }))
	}
	signer := r.old
	if done(kubeletReissued) {
		signer = r.next.PEM()
	}
	r.node.write(t, rotationPKI+"signer.crt", signer)
	r.node.write(t, hostKubeletPEM, issued(kubeletReissued, r.original.read(t, r.kubeletFile(t))))
	for _, path := range []string{rotationServing, rotationPKI + "apiserver-kubelet-client.crt"} {
		r.node.write(t, path, issued(serverReissued, r.original.read(t, path)))
	}
	r.awaitServer(t, both, !done(oldDropped), done(serversTrustBoth) || done(oldDropped))

	// The operator keeps up, and publishes what the controller-manager would.
	operator := withCAs(t, r.operator, both, func(own []byte) []byte { return issued(oldDropped, own) })
	host{root: r.Dir}.write(t, strings.TrimPrefix(r.Kubeconfig, r.Dir), operator)
	if bytes.Equal(r.published, trust(podsTrustBoth)) {
		return
	}
	r.published = trust(podsTrustBoth)
	r.apply(t, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: kube-root-ca.crt}, data: {ca.crt: %q}}", r.published))
	info := withCAs(t, []byte(r.kubectl(t, "-n", "kube-public", "get", "configmap", "cluster-info", "-o", "jsonpath={.data.kubeconfig}")), r.published, nil)
	r.kubectl(t, "-n", "kube-public", "patch", "configmap", "cluster-info", "--type=merge", "-p", fmt.Sprintf(`{"data": {"kubeconfig": %q}}`, info))
}

// kubeletFile is the dated file that the kubelet's link first led to.
func (r *caRotation) kubeletFile(t *testing.T) string {
	t.Helper()
	target, err := os.Readlink(r.original.path(hostKubeletPEM))
	must(t, err)
	return target
}

// reissue has the new CA sign the first block of text, and keeps the rest.
func (r *caRotation) reissue(t *testing.T, text []byte) []byte {
	t.Helper()
	block, rest := pem.Decode(text)
	cert, err := x509.ParseCertificate(block.Bytes)
	must(t, err)
	cert.SignatureAlgorithm = x509.UnknownSignatureAlgorithm
	block.Bytes, err = x509.CreateCertificate(rand.Reader, cert, r.next.Certificate, cert.PublicKey, r.next.Key)
	must(t, err)
	return append(pem.EncodeToMemory(block), rest...)
}

// withCAs gives a kubeconfig other CAs, and passes an embedded certificate through issue.
func withCAs(t *testing.T, kubeconfig, cas []byte, issue func([]byte) []byte) []byte {
	t.Helper()
	config, err := clientcmd.Load(kubeconfig)
	must(t, err)
	for _, cluster := range config.Clusters {
		cluster.CertificateAuthority, cluster.CertificateAuthorityData = "", cas
	}
	for _, user := range config.AuthInfos {
		if len(user.ClientCertificateData) > 0 {
			user.ClientCertificateData = issue(user.ClientCertificateData)
		}
	}
	written, err := clientcmd.Write(*config)
	must(t, err)
	return written
}

func (r *caRotation) awaitServer(t *testing.T, roots []byte, takesOld, takesNew bool) {
	t.Helper()
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(roots)
	stored, _ := pem.Decode(r.node.read(t, rotationServing))
	probe := func(client []byte, taken bool) error {
		pair, err := tls.X509KeyPair(client, client)
		must(t, err)
		transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
			RootCAs: pool, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		}}
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, r.API.URL+"/api", http.NoBody)
		must(t, err)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if (response.StatusCode == http.StatusOK) != taken || !bytes.Equal(response.TLS.PeerCertificates[0].Raw, stored.Bytes) {
			return fmt.Errorf("it answers %s, or serves another certificate", response.Status)
		}
		return nil
	}
	client := r.original.read(t, r.kubeletFile(t))
	eventually(t, "the API server has loaded its files", func() error {
		return errors.Join(probe(client, takesOld), probe(r.reissue(t, client), takesNew))
	})
}
