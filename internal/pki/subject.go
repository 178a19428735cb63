package pki

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Subject is the content of one source, and what must be true of it.
type Subject struct {
	Component string
	// Source is the label that results and metrics carry.
	Source string
	// Path replaces Source in messages, where the label leaves out a revision.
	Path string
	Bundle
	// ServedBy is the address of the server that presented the certificates,
	// and is empty for stored ones.
	ServedBy string
	// Usage, all of Names and one of CommonNames are demanded of the leaf.
	Usage       config.Usage
	Names       []string
	CommonNames []string
	// KeyFile holds the leaf's private key, and KeyErr says why it cannot serve.
	KeyFile string
	KeyErr  error

	Impact string
	// Cures mend the leaf.
	Cures report.Cures
}

// Key is the key of the result about the certificates of s.
func (s Subject) Key() report.Key {
	return report.Key{Check: report.CheckCertificate, Component: s.Component, Target: s.Source}
}

// ChainKey is the key of the result about verifying s against trust.
func (s Subject) ChainKey(trust string) report.Key {
	return report.Key{Check: report.CheckChain, Component: s.Component, Target: s.Source + " trusted by " + trust}
}

// leaves are the certificates that a peer would verify.
func (s Subject) leaves(now time.Time) []*x509.Certificate {
	if s.ServedBy != "" {
		return s.Certificates[:1]
	}
	return Leaves(s.Certificates, now)
}

func (s Subject) path() string { return cmp.Or(s.Path, s.Source) }

func (s Subject) place() string {
	if s.ServedBy != "" {
		return "served by " + s.ServedBy
	}
	return "in " + s.path()
}

// Fingerprint identifies cert wherever it is kept or served.
func Fingerprint(cert *x509.Certificate) report.Fingerprint { return sha256.Sum256(cert.Raw) }
