package certverdict

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Certificates records the verdict on the certificates of s taken alone, and
// an observation of each. The bundle is one that pki.Parse accepted.
func (l *Ledger) Certificates(s Subject) {
	key := CertificateKey(s.Component, s.Source)
	policy := l.policy()
	inUse := pki.InUse(s.Certificates, policy.Now)
	l.describe(key, s.Certificates, inUse)

	var flaws []flaw
	for _, cert := range inUse {
		flaws = append(flaws, lifeFlaws(policy, s, cert, s.place())...)
	}
	if len(inUse) > 0 {
		leaf := s.leaves(policy.Now)[0]
		if err := pki.CheckUsage(leaf, s.Usage); err != nil {
			flaws = append(flaws, usageFlaw(s, leaf, err))
		}
		flaws = slices.Concat(flaws, nameFlaws(s, leaf), commonNameFlaws(s, leaf), keyFlaws(s))
	}
	flaws = append(flaws, corruptionFlaws(s)...)
	if len(flaws) > 0 {
		l.record(report.Result{Key: key}, s, flaws)
		return
	}

	first := slices.MinFunc(inUse, endsFirst)
	message := fmt.Sprintf("%s %s.", title(first), Lifetime(pki.LifeOf(first), policy.Now))
	if spare := len(s.Certificates) - len(inUse); spare > 0 {
		message += fmt.Sprintf(" Superseded or not yet in use: %d of %d.", spare, len(s.Certificates))
	}
	l.add(report.Result{Key: key, Status: report.OK, Message: message}, nil)
}

// Unjudged records an observation of each certificate of s, and why they get no verdict.
func (l *Ledger) Unjudged(s Subject, why string) {
	key := CertificateKey(s.Component, s.Source)
	l.describe(key, s.Certificates, nil)
	l.add(report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: why}, nil)
}

// Corruption records the damaged blocks of a source whose certificates get no
// verdict of their own, such as a bundle that is only trusted.
func (l *Ledger) Corruption(s Subject) {
	if flaws := corruptionFlaws(s); len(flaws) > 0 {
		l.record(report.Result{Key: CertificateKey(s.Component, s.Source)}, s, flaws)
	}
}

func corruptionFlaws(s Subject) []flaw {
	if len(s.Corrupt) == 0 {
		return nil
	}
	f := flaw{
		fault: sourceFault(s.Source), status: report.Warning, reason: report.ReasonMalformed,
		message: fmt.Sprintf("%s has a certificate block that cannot be parsed, at line %s. Good blocks: %d.",
			s.Source, pki.List(s.Corrupt, strconv.Itoa), len(s.Certificates)),
		fix: "Restore the damaged block, or remove it if nothing needs it. Some programs refuse the whole bundle over one.",
	}
	if len(s.Certificates) == 0 {
		f.status, f.fix = report.Failing, "Restore it from a backup, or issue the certificate again."
	}
	return []flaw{f}
}

// describe judges the lifetimes of inUse, which are some of certs in their order.
func (l *Ledger) describe(key report.Key, certs, inUse []*x509.Certificate) {
	if l.described[key] {
		return
	}
	l.described[key] = true
	for i, cert := range certs {
		lifetime := report.Skipped
		if len(inUse) > 0 && inUse[0] == cert {
			lifetime, _ = l.policy().Judge(pki.LifeOf(cert))
			inUse = inUse[1:]
		}
		l.findings.Certificates = append(l.findings.Certificates, report.Certificate{
			Component: key.Component, Source: key.Target, Index: i,
			SubjectCN: cert.Subject.CommonName, IssuerCN: cert.Issuer.CommonName,
			NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, Lifetime: lifetime, Authority: pki.Authority(cert),
			CertificateID: report.CertificateID{
				Serial: cert.SerialNumber.String(), KeyID: pki.KeyID(cert.SubjectKeyId), AuthorityKeyID: pki.KeyID(cert.AuthorityKeyId),
			},
		})
	}
}

func endsFirst(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
