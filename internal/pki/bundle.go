package pki

import (
	"bytes"
	"crypto/x509"
	"slices"
	"strings"
	"time"
	"unicode"
)

// IsCA reports whether cert is an authority. A version 1 root has no
// extension in which to say so.
func IsCA(cert *x509.Certificate) bool {
	return cert.IsCA || cert.Version < 3 && isSelfIssued(cert)
}

func isSelfIssued(cert *x509.Certificate) bool {
	return bytes.Equal(cert.RawSubject, cert.RawIssuer)
}

// Leaves returns the certificates in use that a source exists for: those that
// are no CA, or else the CAs that issued no other. It is empty only if certs is.
func Leaves(certs []*x509.Certificate, now time.Time) []*x509.Certificate {
	inUse := InUse(certs, now)
	if leaves := slices.DeleteFunc(slices.Clone(inUse), IsCA); len(leaves) > 0 {
		return leaves
	}
	issuers := map[string]bool{}
	for _, cert := range inUse {
		if !isSelfIssued(cert) {
			issuers[string(cert.RawIssuer)] = true
		}
	}
	lowest := slices.DeleteFunc(slices.Clone(inUse), func(ca *x509.Certificate) bool { return issuers[string(ca.RawSubject)] })
	if len(lowest) == 0 {
		return inUse // They signed each other.
	}
	return lowest
}

// InUse returns the certificates of one source that deserve a verdict, in
// their order. It leaves out what a rotation left behind or put there early,
// unless a certificate in use needs it as its issuer.
func InUse(certs []*x509.Certificate, now time.Time) []*x509.Certificate {
	if len(certs) < 2 {
		return certs
	}
	spare := spareCAs(certs, now)
	markRenewedLeaves(spare, certs, now)

	issuers := map[identity]*x509.Certificate{}
	for _, cert := range certs {
		// The second entry serves certificates that have no authority key ID.
		for _, id := range []identity{{string(cert.RawSubject), string(cert.SubjectKeyId)}, {name: string(cert.RawSubject)}} {
			if IsCA(cert) && (issuers[id] == nil || outlasts(LifeOf(cert), LifeOf(issuers[id]), now)) {
				issuers[id] = cert
			}
		}
	}
	for _, cert := range certs {
		for !spare[cert] && !isSelfIssued(cert) {
			cert = issuers[identity{string(cert.RawIssuer), string(cert.AuthorityKeyId)}]
			if !spare[cert] {
				break
			}
			delete(spare, cert)
		}
	}
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool { return spare[cert] })
}

// identity is how a certificate refers to its issuer.
type identity struct{ name, keyID string }

// spareCAs finds the CAs that are staged for later, or that have a successor:
// one that is valid, ends later, and has the same key or a name of the same family.
func spareCAs(certs []*x509.Certificate, now time.Time) map[*x509.Certificate]bool {
	cas := slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool { return !IsCA(cert) })
	key := func(ca *x509.Certificate) string { return string(ca.RawSubjectPublicKeyInfo) }
	familyEnds, keyEnds := latestEnds(cas, now, family), latestEnds(cas, now, key)
	spare := map[*x509.Certificate]bool{}
	for _, ca := range cas {
		isStaged := now.Before(ca.NotBefore) && len(familyEnds) > 0
		spare[ca] = isStaged || familyEnds[family(ca)].After(ca.NotAfter) || keyEnds[key(ca)].After(ca.NotAfter)
	}
	return spare
}

// family is a CA's name without what tells generations apart, as in
// "csr-signer@1700000000", "kubernetes-ca-new" or "Example Root CA G2".
func family(ca *x509.Certificate) string {
	words := strings.FieldsFunc(strings.ToLower(Name(ca.Subject)), func(r rune) bool { return !unicode.IsLetter(r) })
	return strings.Join(slices.DeleteFunc(words, func(word string) bool {
		return len(word) == 1 || slices.Contains([]string{"ca", "root", "old", "new", "previous", "current", "next"}, word)
	}), " ")
}

// markRenewedLeaves marks old leaves below their renewal. The first leaf is
// never spare: it is the one that TLS presents.
func markRenewedLeaves(spare map[*x509.Certificate]bool, certs []*x509.Certificate, now time.Time) {
	leaves := slices.DeleteFunc(slices.Clone(certs), IsCA)
	subject := func(cert *x509.Certificate) string { return string(cert.RawSubject) }
	ends := latestEnds(leaves, now, subject)
	for i, leaf := range leaves {
		spare[leaf] = i > 0 && ends[subject(leaf)].After(leaf.NotAfter)
	}
}

// latestEnds returns when the last valid certificate of each group ends.
func latestEnds(certs []*x509.Certificate, now time.Time, group func(*x509.Certificate) string) map[string]time.Time {
	ends := map[string]time.Time{}
	for _, cert := range certs {
		if key := group(cert); LifeOf(cert).Covers(now) && cert.NotAfter.After(ends[key]) {
			ends[key] = cert.NotAfter
		}
	}
	return ends
}

// outlasts prefers what is valid now, and then what ends later.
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
