// Package pkitest makes certificates for tests.
package pkitest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"
)

// Day and Year are for writing lifetimes.
const (
	Day  = 24 * time.Hour
	Year = 365 * Day
)

// Cert is a certificate with its private key.
type Cert struct {
	*x509.Certificate
	Key *ecdsa.PrivateKey
}

// Option changes a certificate before it is signed. Without any, it began an
// hour ago, lasts a year (ten for a CA), and is good for every usage.
type Option func(*x509.Certificate)

// Valid sets when a certificate starts and ends.
func Valid(notBefore, notAfter time.Time) Option {
	return func(c *x509.Certificate) { c.NotBefore, c.NotAfter = notBefore, notAfter }
}

// Life is Valid in offsets from the present: Life(-Year, -Day) ended yesterday.
func Life(start, end time.Duration) Option {
	now := time.Now()
	return Valid(now.Add(start), now.Add(end))
}

// Usage restricts a certificate to the given extended key usages.
func Usage(usages ...x509.ExtKeyUsage) Option {
	return func(c *x509.Certificate) { c.ExtKeyUsage = usages }
}

// Names adds DNS names and addresses.
func Names(names ...string) Option {
	return func(c *x509.Certificate) {
		for _, name := range names {
			if ip := net.ParseIP(name); ip != nil {
				c.IPAddresses = append(c.IPAddresses, ip)
			} else {
				c.DNSNames = append(c.DNSNames, name)
			}
		}
	}
}

// Groups sets the organizations, which Kubernetes reads as groups.
func Groups(groups ...string) Option {
	return func(c *x509.Certificate) { c.Subject.Organization = groups }
}

// NewCA returns a root with a new key.
func NewCA(t testing.TB, name string, options ...Option) *Cert {
	t.Helper()
	return sign(t, caTemplate(name), newKey(t), nil, options)
}

// SelfSigned returns a leaf that is its own issuer.
func SelfSigned(t testing.TB, name string, options ...Option) *Cert {
	t.Helper()
	return sign(t, leafTemplate(name), newKey(t), nil, options)
}

// Issue returns a leaf signed by c.
func (c *Cert) Issue(t testing.TB, name string, options ...Option) *Cert {
	t.Helper()
	return sign(t, leafTemplate(name), newKey(t), c, options)
}

// Intermediate returns a CA signed by c.
func (c *Cert) Intermediate(t testing.TB, name string, options ...Option) *Cert {
	t.Helper()
	return sign(t, caTemplate(name), newKey(t), c, options)
}

// Renew returns a root with the common name and the key of c.
func (c *Cert) Renew(t testing.TB, options ...Option) *Cert {
	t.Helper()
	return sign(t, caTemplate(c.Subject.CommonName), c.Key, nil, options)
}

// PEM returns the certificate, followed by more.
func (c *Cert) PEM(more ...*Cert) []byte {
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})
	for _, next := range more {
		text = append(text, next.PEM()...)
	}
	return text
}

// KeyPEM returns the private key.
func (c *Cert) KeyPEM(t testing.TB) []byte {
	t.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(c.Key)
	if err != nil {
		t.Fatal(err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

// TLS returns c as a server or client presents it, followed by intermediates.
func (c *Cert) TLS(intermediates ...*Cert) tls.Certificate {
	chain := [][]byte{c.Raw}
	for _, next := range intermediates {
		chain = append(chain, next.Raw)
	}
	return tls.Certificate{Certificate: chain, PrivateKey: c.Key}
}

func leafTemplate(name string) *x509.Certificate {
	start := time.Now().Add(-time.Hour)
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             start,
		NotAfter:              start.Add(Year),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
}

func caTemplate(name string) *x509.Certificate {
	template := leafTemplate(name)
	template.NotAfter = template.NotBefore.Add(10 * Year)
	template.KeyUsage |= x509.KeyUsageCertSign
	template.IsCA = true
	return template
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func sign(t testing.TB, template *x509.Certificate, key *ecdsa.PrivateKey, issuer *Cert, options []Option) *Cert {
	t.Helper()
	for _, option := range options {
		option(template)
	}
	if issuer == nil {
		issuer = &Cert{Certificate: template, Key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.Key)
	if err != nil {
		t.Fatal(err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return &Cert{Certificate: cert, Key: key}
}
