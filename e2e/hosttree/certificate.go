//go:build e2e

package hosttree

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

const (
	day  = pkitest.Day
	year = pkitest.Year

	node    = lab.NodeName
	masters = "system:masters"
)

// keyPair is a certificate with its key. Unlike a pkitest.Cert, it can hold
// the lab's CA, whose key is RSA.
type keyPair struct {
	cert *x509.Certificate
	key  crypto.PrivateKey
}

// subject is whom a leaf is for.
type subject struct {
	name    string
	options []pkitest.Option
}

func client(name string, groups ...string) subject {
	return subject{name, []pkitest.Option{pkitest.Groups(groups...), pkitest.Usage(x509.ExtKeyUsageClientAuth)}}
}

func server(name string, names ...string) subject {
	return subject{name, []pkitest.Option{pkitest.Names(append(names, node, "localhost", "127.0.0.1")...), pkitest.Usage(x509.ExtKeyUsageServerAuth)}}
}

func peer(name string, names ...string) subject {
	return subject{name, append(server(name, names...).options, pkitest.Usage(x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth))}
}

func kubelet() subject { return client("system:node:"+node, "system:nodes") }

// aged puts a certificate a third of the way through its life.
func aged(life time.Duration) pkitest.Option { return pkitest.Life(-life/3, life-life/3) }

func ended() pkitest.Option { return pkitest.Life(-31*day, -day) }

func newCA(t testing.TB, name string, life time.Duration) *keyPair {
	t.Helper()
	ca := pkitest.NewCA(t, name, aged(life))
	return &keyPair{cert: ca.Certificate, key: ca.Key}
}

func (p *keyPair) issue(t testing.TB, s subject, life pkitest.Option) *keyPair {
	t.Helper()
	return p.sign(t, pkitest.SelfSigned(t, s.name, append([]pkitest.Option{life}, s.options...)...))
}

// sign returns a self-signed certificate with p as its issuer.
func (p *keyPair) sign(t testing.TB, draft *pkitest.Cert) *keyPair {
	t.Helper()
	template := *draft.Certificate
	template.SignatureAlgorithm = x509.UnknownSignatureAlgorithm
	der, err := x509.CreateCertificate(rand.Reader, &template, p.cert, draft.Key.Public(), p.key)
	must(t, err)
	cert, err := x509.ParseCertificate(der)
	must(t, err)
	return &keyPair{cert: cert, key: draft.Key}
}

func (p *keyPair) keyPEM(t testing.TB) []byte {
	t.Helper()
	text, err := keyutil.MarshalPrivateKeyToPEM(p.key)
	must(t, err)
	return text
}

// bundle returns the certificates as PEM.
func bundle(pairs ...*keyPair) []byte {
	var text []byte
	for _, p := range pairs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.cert.Raw})...)
	}
	return text
}
