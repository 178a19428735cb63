package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"strings"
)

// maxListed keeps a message about a whole trust store readable.
const maxListed = 5

// Name is the common name, or the whole name when there is none.
func Name(name pkix.Name) string {
	if name.CommonName != "" {
		return name.CommonName
	}
	return name.String()
}

// Describe names cert by its subject and, where it has one, its key ID.
func Describe(cert *x509.Certificate) string {
	return withKeyID(cert.Subject, "key ID", cert.SubjectKeyId)
}

// DescribeIssuer names the CA that cert needs.
func DescribeIssuer(cert *x509.Certificate) string {
	return withKeyID(cert.Issuer, "authority key ID", cert.AuthorityKeyId)
}

// KeyID writes an ID as OpenSSL prints it, so that it can be searched for.
func KeyID(id []byte) string {
	return strings.ReplaceAll(fmt.Sprintf("% .32X", id), " ", ":")
}

// Authority is equal for CAs that verify the same certificates, as a renewed
// one does. It is empty for a leaf.
func Authority(cert *x509.Certificate) string {
	if !IsCA(cert) {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(slices.Concat(cert.RawSubject, cert.RawSubjectPublicKeyInfo)))
}

func withKeyID(name pkix.Name, kind string, id []byte) string {
	if len(id) == 0 {
		return fmt.Sprintf("%.200q", Name(name))
	}
	return fmt.Sprintf("%.200q (%s %s)", Name(name), kind, KeyID(id))
}

// List describes the first few of items, and counts the rest.
func List[T any](items []T, describe func(T) string) string {
	var parts []string
	for _, item := range items[:min(len(items), maxListed)] {
		parts = append(parts, describe(item))
	}
	if rest := len(items) - len(parts); rest > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", rest))
	}
	return strings.Join(parts, ", ")
}
