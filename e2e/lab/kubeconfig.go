//go:build e2e

package lab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Identity is whom a kubeconfig logs in as: the holder of a Token, or a User
// with Groups, by a fresh client certificate from the cluster's CA.
type Identity struct {
	Token  string
	User   string
	Groups []string
	// Age is how much of the certificate's year has passed.
	Age time.Duration
}

// WriteKubeconfig writes a self-contained kubeconfig to a new file outside
// HostRoot, and returns its path.
func (c *Cluster) WriteKubeconfig(id Identity) (string, error) {
	if (id.Token == "") == (id.User == "") {
		return "", errors.New("an identity needs either a token or a user")
	}
	ca, err := os.ReadFile(c.HostPath(pkiDir + "/ca.crt"))
	if err != nil {
		return "", err
	}
	auth := &clientcmdapi.AuthInfo{Token: id.Token}
	if id.User != "" {
		auth.ClientCertificateData, auth.ClientKeyData, err = c.issue(pkix.Name{CommonName: id.User, Organization: id.Groups}, time.Now().Add(-id.Age))
		if err != nil {
			return "", err
		}
	}
	file, err := os.CreateTemp(c.Dir, "*.kubeconfig")
	if err != nil {
		return "", err
	}
	defer file.Close()
	return file.Name(), clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: c.API.URL, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": auth},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, file.Name())
}

// issue returns a client certificate, good for a year, and its key as PEM.
func (c *Cluster) issue(subject pkix.Name, start time.Time) (certPEM, keyPEM []byte, err error) {
	ca, err := tls.LoadX509KeyPair(c.HostPath(pkiDir+"/ca.crt"), c.HostPath(pkiDir+"/ca.key"))
	if err != nil {
		return nil, nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     subject,
		NotBefore:   start.Add(-5 * time.Minute),
		NotAfter:    start.Add(365 * 24 * time.Hour),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return nil, nil, err
	}
	if certPEM, err = certutil.EncodeCertificates(&x509.Certificate{Raw: der}); err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return certPEM, keyPEM, err
}

// createAdmin uses system:masters, which no damage to RBAC can lock out.
func (c *Cluster) createAdmin() (err error) {
	if c.Kubeconfig, err = c.WriteKubeconfig(Identity{User: "lab-admin", Groups: []string{"system:masters"}}); err != nil {
		return err
	}
	if c.admin, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return err
	}
	c.admin.QPS = -1
	return nil
}
