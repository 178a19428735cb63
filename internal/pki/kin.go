package pki

import (
	"bytes"
	"crypto/x509"
	"slices"
)

// IsSelfContained reports whether the first of certs is signed by its own key,
// or by a root among the others.
func IsSelfContained(certs []*x509.Certificate) bool {
	signer := NewPool(certs).signerOf(certs[0])
	return signer != nil && isSelfIssued(signer)
}

// Names returns the DNS names and the addresses that cert is valid for.
func Names(cert *x509.Certificate) []string {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return names
}

// Replaces reports whether current may have been issued in place of old. The
// API servers of a cluster share a subject and an issuer, but each has names
// that the others lack, while a renewal keeps its names or gains some.
func Replaces(current, old *x509.Certificate) bool {
	if bytes.Equal(current.RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo) {
		return true
	}
	kept := Names(current)
	lostName := slices.ContainsFunc(Names(old), func(name string) bool { return !slices.Contains(kept, name) })
	return Name(current.Subject) == Name(old.Subject) && !lostName && !current.NotBefore.Before(old.NotBefore)
}
