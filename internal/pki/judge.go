package pki

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Certificates returns the verdict on the certificates of s taken alone, under
// key, and an observation of each. The bundle is one that Parse accepted.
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
	result := verdict(key, s, append(flaws, corruptionFlaws(s)...))
	if result.Status == report.OK {
		first := slices.MinFunc(inUse, EndsFirst)
		result.Message = fmt.Sprintf("%s %s.", title(first), Lifetime(LifeOf(first), p.Now))
		if spare := len(s.Certificates) - len(inUse); spare > 0 {
			result.Message += fmt.Sprintf(" Superseded or not yet in use: %d of %d.", spare, len(s.Certificates))
		}
	}
	return report.Findings{Results: []report.Result{result}, Certificates: p.observe(s, inUse)}
}

// Observe returns an observation of each certificate of s, and judges none.
func Observe(s Subject) []report.Certificate { return Policy{}.observe(s, nil) }

// observe judges the lifetimes of inUse, which are some of the certificates of s in their order.
func (p Policy) observe(s Subject, inUse []*x509.Certificate) []report.Certificate {
	var observed []report.Certificate
	for i, cert := range s.Certificates {
		lifetime := report.Skipped
		if len(inUse) > 0 && inUse[0] == cert {
			lifetime, _ = p.Judge(LifeOf(cert))
			inUse = inUse[1:]
		}
		observed = append(observed, report.Certificate{
			Component: s.Component, Source: s.Source, Index: i,
			SubjectCN: cert.Subject.CommonName, IssuerCN: cert.Issuer.CommonName,
			NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, Lifetime: lifetime, Authority: Authority(cert),
			CertificateID: report.CertificateID{
				Serial: cert.SerialNumber.String(), KeyID: KeyID(cert.SubjectKeyId), AuthorityKeyID: KeyID(cert.AuthorityKeyId),
			},
		})
	}
	return observed
}

// Damage returns the verdict on the blocks of s alone, for a bundle that is only trusted.
func Damage(key report.Key, s Subject) report.Result { return verdict(key, s, corruptionFlaws(s)) }

// Served returns the verdict on the certificates of s, which a server presents,
// against stored, the leaf that its file holds. With refused set, a client
// hangs up over what is served, so the server is not called healthy.
func (p Policy) Served(key report.Key, s Subject, stored *x509.Certificate, refused bool) report.Findings {
	leaf := s.Certificates[0]
	if !Replaces(stored, leaf) {
		return report.Findings{Results: []report.Result{{
			Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible,
			Message: fmt.Sprintf("%s %s is no earlier version of the one in %s, so another server answers there.", title(leaf), s.place(), s.path()),
		}}}
	}
	flaws := slices.Concat(p.lifeFlaws(s, leaf, leaf, s.place()), nameFlaws(s, leaf))
	if !leaf.Equal(stored) {
		flaws = []flaw{p.staleFlaw(s, stored, flaws)}
	} else if !refused {
		flaws = nil // The file's own result has them.
	}
	result := verdict(key, s, flaws)
	if result.Status == report.OK {
		result.Message = fmt.Sprintf("%s serves the certificate in %s.", s.ServedBy, s.path())
	}
	s.Source = key.Target
	return report.Findings{Results: []report.Result{result}, Certificates: Observe(s)}
}

// EndsFirst orders certificates by their ends.
func EndsFirst(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
