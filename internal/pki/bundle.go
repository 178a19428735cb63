package pki

import (
	"bytes"
	"crypto/x509"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// IsCA reports whether cert is a CA. A version 1 certificate has no extensions, so it counts if it is self-issued.
func IsCA(cert *x509.Certificate) bool {
	return cert.IsCA || cert.Version < 3 && isSelfIssued(cert)
}

func isSelfIssued(cert *x509.Certificate) bool {
	return bytes.Equal(cert.RawSubject, cert.RawIssuer)
}

func withoutCAs(certs []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), IsCA)
}

// Leaves returns the certificates in use that are not CAs. If there are none, it returns
// the CAs that issued no other. The result is empty only if certs is.
func Leaves(certs []*x509.Certificate, now time.Time) []*x509.Certificate {
	inUse := InUse(certs, now)
	if leaves := withoutCAs(inUse); len(leaves) > 0 {
		return leaves
	}
	issuers := map[string]bool{}
	for _, cert := range inUse {
		if !isSelfIssued(cert) {
			issuers[string(cert.RawIssuer)] = true
		}
	}
	lowest := report.Filter(inUse, func(ca *x509.Certificate) bool { return !issuers[string(ca.RawSubject)] })
	if len(lowest) == 0 {
		return inUse // They signed each other.
	}
	return lowest
}

// InUse returns the certificates of one source that should be judged, in their order. It leaves out
// those that a rotation has superseded or staged for later, unless they issued a certificate in use.
func InUse(certs []*x509.Certificate, now time.Time) []*x509.Certificate {
	if len(certs) < 2 {
		return certs
	}
	unused := unusedCAs(certs, now)
	markRenewedLeaves(unused, certs, now)

	issuers := map[identity]*x509.Certificate{}
	for _, cert := range certs {
		name := string(cert.RawSubject)
		// The second entry is for certificates that have no authority key ID.
		for _, id := range []identity{{name, string(cert.SubjectKeyId)}, {name: name}} {
			if IsCA(cert) && (issuers[id] == nil || outlasts(LifeOf(cert), LifeOf(issuers[id]), now)) {
				issuers[id] = cert
			}
		}
	}
	// Unmark the issuers above each certificate in use.
	for _, cert := range certs {
		for !unused[cert] && !isSelfIssued(cert) {
			cert = issuers[identity{string(cert.RawIssuer), string(cert.AuthorityKeyId)}]
			if !unused[cert] {
				break
			}
			delete(unused, cert)
		}
	}
	return report.Filter(certs, func(cert *x509.Certificate) bool { return !unused[cert] })
}

// identity is how a certificate refers to its issuer.
type identity struct{ name, keyID string }

// unusedCAs marks the CAs that are staged for later or superseded. A CA is superseded by
// one that is valid, expires later, and has the same key or the same base name.
func unusedCAs(certs []*x509.Certificate, now time.Time) map[*x509.Certificate]bool {
	cas := report.Filter(certs, IsCA)
	key := func(ca *x509.Certificate) string { return string(ca.RawSubjectPublicKeyInfo) }
	nameEnds, keyEnds := latestEnds(cas, now, baseName), latestEnds(cas, now, key)
	unused := map[*x509.Certificate]bool{}
	for _, ca := range cas {
		isStaged := now.Before(ca.NotBefore) && len(nameEnds) > 0
		unused[ca] = isStaged || nameEnds[baseName(ca)].After(ca.NotAfter) || keyEnds[key(ca)].After(ca.NotAfter)
	}
	return unused
}

// baseName returns a CA's name without the parts that differ between its generations, as in
// "csr-signer@1700000000", "kubernetes-ca-new" or "Example Root CA G2".
func baseName(ca *x509.Certificate) string {
	words := strings.FieldsFunc(strings.ToLower(Name(ca.Subject)), func(r rune) bool { return !unicode.IsLetter(r) })
	return strings.Join(slices.DeleteFunc(words, func(word string) bool {
		return len(word) == 1 || slices.Contains([]string{"ca", "root", "old", "new", "previous", "current", "next"}, word)
	}), " ")
}

// markRenewedLeaves marks the leaves that are superseded by another with the same subject.
// It never marks the first leaf, since that is the one that TLS presents.
func markRenewedLeaves(unused map[*x509.Certificate]bool, certs []*x509.Certificate, now time.Time) {
	leaves := withoutCAs(certs)
	subject := func(cert *x509.Certificate) string { return string(cert.RawSubject) }
	ends := latestEnds(leaves, now, subject)
	for i, leaf := range leaves {
		unused[leaf] = i > 0 && ends[subject(leaf)].After(leaf.NotAfter)
	}
}

// latestEnds returns, for each group, the latest expiry among its valid certificates.
func latestEnds(certs []*x509.Certificate, now time.Time, group func(*x509.Certificate) string) map[string]time.Time {
	ends := map[string]time.Time{}
	for _, cert := range certs {
		if key := group(cert); LifeOf(cert).Covers(now) && cert.NotAfter.After(ends[key]) {
			ends[key] = cert.NotAfter
		}
	}
	return ends
}

// outlasts reports whether a is better than b: valid now where b is not, or else expiring later.
func outlasts(a, b Life, now time.Time) bool {
	if a.Covers(now) != b.Covers(now) {
		return a.Covers(now)
	}
	return a.NotAfter.After(b.NotAfter)
}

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

// Replaces reports whether current may have been issued in place of old. The API servers of a
// cluster share a subject and an issuer, so the SANs decide: each server has some that the
// others lack, while a renewal loses none.
func Replaces(current, old *x509.Certificate) bool {
	if bytes.Equal(current.RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo) {
		return true
	}
	kept := Names(current)
	lostName := slices.ContainsFunc(Names(old), func(name string) bool { return !slices.Contains(kept, name) })
	return Name(current.Subject) == Name(old.Subject) && !lostName && !current.NotBefore.Before(old.NotBefore)
}
