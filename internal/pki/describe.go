package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Name returns the common name, or the whole name if there is none.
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

// DescribeIssuer names the CA that issued cert.
func DescribeIssuer(cert *x509.Certificate) string {
	return withKeyID(cert.Issuer, "authority key ID", cert.AuthorityKeyId)
}

// KeyID writes an ID as OpenSSL prints it, so that it can be searched for.
func KeyID(id []byte) string {
	return strings.ReplaceAll(fmt.Sprintf("% .32X", id), " ", ":")
}

// Authority returns an ID that is equal for CAs that verify the same certificates,
// such as a CA and its renewal. It is empty for a leaf.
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

// Lifetime describes life as of now, such as
// "expires in 12 days, at 2030-01-02 15:04 UTC".
func Lifetime(life Life, now time.Time) string {
	switch {
	case now.After(life.NotAfter):
		return fmt.Sprintf("expired %s ago, at %s", Span(life.NotAfter, now), report.Minute(life.NotAfter))
	case now.Before(life.NotBefore):
		wait := Span(now, life.NotBefore)
		return fmt.Sprintf("is not valid for another %s, until %s", wait, report.Minute(life.NotBefore))
	default:
		return fmt.Sprintf("expires in %s, at %s", Span(now, life.NotAfter), report.Minute(life.NotAfter))
	}
}

// Span describes the time between from and to, such as "12 days".
// It counts in seconds, since a Duration cannot reach the year 9999.
func Span(from, to time.Time) string {
	const minute, hour, day = 60, 60 * 60, 24 * 60 * 60
	switch seconds := to.Unix() - from.Unix(); {
	case seconds >= 2*day:
		return fmt.Sprintf("%d days", seconds/day)
	case seconds >= 2*hour:
		return fmt.Sprintf("%d hours", seconds/hour)
	case seconds >= 2*minute:
		return fmt.Sprintf("%d minutes", seconds/minute)
	default:
		return fmt.Sprintf("%ds", seconds)
	}
}

func title(cert *x509.Certificate) string {
	if IsCA(cert) {
		return fmt.Sprintf("CA %.200q", Name(cert.Subject))
	}
	return fmt.Sprintf("Certificate %.200q", Name(cert.Subject))
}
