//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	kubeletClientSigner = "kubernetes.io/kube-apiserver-client-kubelet"
	requestsPath        = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
)

func certificateRequestScenarios(t *testing.T, c cluster) {
	impatient := []string{"--config.file", writeFile(t, "config.yaml", "csrGracePeriod: 0s\ndisable: [kube-scheduler, anonymous]\n")}
	pending := want{check: report.CheckCSR, component: "kubelet", status: report.Failing, reason: report.ReasonPending, says: []string{lab.NodeName}}

	// The steps follow one another: at first, no controller-manager runs.
	t.Run("requests stay pending", func(t *testing.T) {
		c.requestRenewal(t, "first")
		c.check(t, withoutLeaders(t)).requireSilent(t)
		c.check(t, impatient...).requireProblems(t, pending)

		e := c.serve(t, impatient...)
		e.await(t, 1, "kubeauth_problem", "check", "csr", "reason", "pending")
		scraped := e.await(t, 1, "kubeauth_certificate_requests", "signer", kubeletClientSigner, "state", "pending")
		if oldest := scraped.series("kubeauth_certificate_request_oldest_creation_timestamp_seconds"); len(oldest) != 1 {
			t.Errorf("want one creation time, got %v", oldest)
		}

		c.kubectl(t, "certificate", "deny", "first")
		c.check(t, impatient...).requireSilent(t)
	})

	var unsigned renewal
	t.Run("approved and never issued", func(t *testing.T) {
		unsigned = c.requestRenewal(t, "second")
		c.kubectl(t, "certificate", "approve", "second")
		c.check(t, impatient...).requireProblems(t, want{check: report.CheckCSR, status: report.Failing, reason: report.ReasonNotIssued, says: []string{`"second"`}})
	})

	t.Run("the signer's CA is no client CA, and nothing signs cluster-info", func(t *testing.T) {
		repair := c.signWithForeignCA(t, "--controllers=*")
		c.requireRefused(t, c.awaitIssued(t, unsigned), "/api", "must be logged in")
		c.check(t, impatient...).requireProblems(t, want{
			check: report.CheckCSR, status: report.Failing, reason: report.ReasonUnknownAuthority,
			says: []string{`Needs: "foreign-signer"`, `Found: "kubernetes"`, "system:node:" + lab.NodeName},
		}, joinStopsAt("signature", report.ReasonMissing, "bootstrapsigner"))

		repair()
		c.requireServed(t, c.awaitIssued(t, c.requestRenewal(t, "third")), "/api")
		healed := awaitSilentCheck(t, func() outcome { return c.check(t, impatient...) })
		healed.require(t, want{check: report.CheckCSR, target: "certificates from", status: report.OK})
	})

	t.Run("renewals are not approved", func(t *testing.T) {
		repair := c.dropResource(t, "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient", "certificatesigningrequests/selfnodeclient")
		// Creation times are in seconds, and this one must follow the last.
		var got outcome
		eventually(t, "a request is pending", func() error {
			c.kubectl(t, "delete", "csr", "fourth", "--ignore-not-found")
			c.requestRenewal(t, "fourth")
			if got = c.check(t, impatient...); len(got.matching(pending)) == 0 {
				return errors.New("none is")
			}
			return nil
		})
		got.requireProblems(t, want{component: "kubelet", target: "selfnodeclient", status: report.Failing})

		repair()
		c.awaitIssued(t, c.requestRenewal(t, "fifth"))
		c.check(t, impatient...).requireSilent(t)
	})
}

// renewal is a request for a kubelet client certificate, and its key.
type renewal struct {
	name   string
	keyPEM []byte
}

// requestRenewal asks for a client certificate as the node's kubelet does.
func (c cluster) requestRenewal(t *testing.T, name string) renewal {
	t.Helper()
	const user, group = "system:node:" + lab.NodeName, "system:nodes"
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	request, err := certutil.MakeCSR(key, &pkix.Name{CommonName: user, Organization: []string{group}}, nil, nil)
	must(t, err)
	manifest := fmt.Sprintf(`{"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": %q},
		"spec": {"signerName": %q, "usages": ["digital signature", "key encipherment", "client auth"], "request": %q}}`,
		name, kubeletClientSigner, base64.StdEncoding.EncodeToString(request))
	kubelet, err := clientcmd.BuildConfigFromFlags("", c.userKubeconfig(t, user, group))
	must(t, err)
	must(t, newDirectClient(t, kubelet).call(t.Context(), http.MethodPost, requestsPath, json.RawMessage(manifest), nil))
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(t, err)
	return renewal{name: name, keyPEM: keyPEM}
}

// awaitIssued returns a kubeconfig with the certificate that r is given.
func (c cluster) awaitIssued(t *testing.T, r renewal) string {
	t.Helper()
	var request struct{ Status struct{ Certificate []byte } }
	eventually(t, r.name+" is issued", func() error {
		must(t, json.Unmarshal([]byte(c.kubectl(t, "get", "--raw", requestsPath+"/"+r.name)), &request))
		if len(request.Status.Certificate) == 0 {
			return errors.New("it has no certificate")
		}
		return nil
	})
	path := c.userKubeconfig(t, "replaced")
	kubeconfig, err := clientcmd.LoadFromFile(path)
	must(t, err)
	for _, user := range kubeconfig.AuthInfos {
		user.ClientCertificateData, user.ClientKeyData = request.Status.Certificate, r.keyPEM
	}
	must(t, clientcmd.WriteToFile(*kubeconfig, path))
	return path
}

// signWithForeignCA runs the controller-manager with a signing CA that the API
// server does not trust.
func (c cluster) signWithForeignCA(t *testing.T, flag string) (repair func()) {
	t.Helper()
	ca := pkitest.NewCA(t, "foreign-signer")
	must(t, c.StartControllerManager(t.Context(), flag,
		"--cluster-signing-cert-file="+writeFile(t, "ca.crt", string(ca.PEM())),
		"--cluster-signing-key-file="+writeFile(t, "ca.key", string(ca.KeyPEM(t)))))
	return func() { must(t, c.StartControllerManager(t.Context())) }
}
