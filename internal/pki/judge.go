package pki

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"
	"time"
	"unique"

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
	// The leaf must allow Usage, be valid for all of Names, and have one of CommonNames.
	Usage       config.Usage
	Names       []string
	CommonNames []string
	// KeyFile holds the leaf's private key, and KeyErr says why that key cannot be used.
	KeyFile string
	KeyErr  error
	// LoadedByGo is set if a Go program loads the source. Go's loader is stricter than Parse.
	LoadedByGo bool

	Impact string
	// Fixes repair the leaf.
	Fixes report.CredentialFixes
	// Renewer renews the leaf and, with RenewsAll, the CAs above it too.
	Renewer   report.Renewer
	RenewsAll bool
	// IsCopy is set for a kubeconfig that was copied to a user, which its issuer does not renew.
	IsCopy bool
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

// Certificates judges the certificates of s without verifying their chain, and returns one result
// under key and an observation of each. The bundle must be one that Parse accepted.
func (p Policy) Certificates(key report.Key, s Subject) report.Findings {
	inUse := InUse(s.Certificates, p.Now)
	var flaws []flaw
	for _, cert := range inUse {
		flaws = append(flaws, p.lifeFlaws(s, cert, cert, s.place())...)
	}
	if len(inUse) > 0 {
		leaf := s.leaves(p.Now)[0]
		if err := CheckUsage(leaf, s.Usage); err != nil {
			flaws = append(flaws, usageFlaw(s, leaf, err))
		}
		flaws = slices.Concat(flaws, nameFlaws(s, leaf), commonNameFlaws(s, leaf), keyFlaws(s))
	}
	result := verdict(key, s, slices.Concat(flaws, corruptionFlaws(s), loaderFlaws(s)))
	if result.Status == report.OK {
		first := slices.MinFunc(inUse, CompareNotAfter)
		result.Message = fmt.Sprintf("%s %s.", title(first), Lifetime(LifeOf(first), p.Now))
		if unused := len(s.Certificates) - len(inUse); unused > 0 {
			result.Message += fmt.Sprintf(" Superseded or not yet in use: %d of %d.", unused, len(s.Certificates))
		}
	}
	return report.Findings{Results: []report.Result{result}, Certificates: p.observe(s, inUse)}
}

// Observe returns an observation of each certificate of s, and judges none.
func Observe(s Subject) []*report.Certificate { return Policy{}.observe(s, nil) }

// ObserveJudged is like Observe, but also judges the dates of the certificates that are in use.
func (p Policy) ObserveJudged(s Subject, isInUse func(*x509.Certificate) bool) []*report.Certificate {
	return p.observe(s, report.Filter(s.Certificates, isInUse))
}

// observe returns an observation of each certificate of s, and judges the dates of inUse,
// which must be a subsequence of them.
func (p Policy) observe(s Subject, inUse []*x509.Certificate) []*report.Certificate {
	var observed []*report.Certificate
	for i, cert := range s.Certificates {
		lifetime := report.Skipped
		if len(inUse) > 0 && inUse[0] == cert {
			lifetime, _ = p.judgeCertificate(s, cert)
			inUse = inUse[1:]
		}
		// Thousands of certificates may have one issuer, so its strings are interned.
		observed = append(observed, &report.Certificate{
			Component: s.Component, Source: s.Source, Index: i,
			SubjectCN: cert.Subject.CommonName, IssuerCN: unique.Make(cert.Issuer.CommonName).Value(),
			NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, Lifetime: lifetime,
			Renewer: s.renewerOf(cert), Authority: Authority(cert),
			CertificateID: report.CertificateID{
				Serial:         cert.SerialNumber.String(),
				KeyID:          KeyID(cert.SubjectKeyId),
				AuthorityKeyID: unique.Make(KeyID(cert.AuthorityKeyId)).Value(),
			},
		})
	}
	return observed
}

// JudgeBlocks judges only whether the PEM blocks of s can be loaded. It is for a CA bundle.
func JudgeBlocks(key report.Key, s Subject) report.Result {
	return verdict(key, s, slices.Concat(corruptionFlaws(s), loaderFlaws(s)))
}

// Served compares the certificates of s, which a server presents, with stored, the leaf in the server's file.
// refused says that a client rejects the served certificate, which is then a fault even if it equals stored.
func (p Policy) Served(key report.Key, s Subject, stored *x509.Certificate, refused bool) report.Findings {
	leaf := s.Certificates[0]
	if !Replaces(stored, leaf) {
		return report.Findings{Results: []report.Result{{
			Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible,
			Message: fmt.Sprintf("%s %s is not an earlier version of the certificate in %s, "+
				"so another server answers there.", title(leaf), s.place(), s.path()),
		}}}
	}
	flaws := slices.Concat(p.lifeFlaws(s, leaf, leaf, s.place()), nameFlaws(s, leaf))
	if !leaf.Equal(stored) {
		flaws = []flaw{p.staleFlaw(s, stored, flaws)}
	} else if !refused {
		flaws = nil // The result about the file reports them.
	}
	result := verdict(key, s, flaws)
	if result.Status == report.OK {
		result.Message = fmt.Sprintf("%s serves the certificate in %s.", s.ServedBy, s.path())
	}
	s.Source = key.Target
	return report.Findings{Results: []report.Result{result}, Certificates: Observe(s)}
}

// CompareNotAfter compares certificates by their expiry.
func CompareNotAfter(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
