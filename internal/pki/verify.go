package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

// Pool is a set of certificates to build chains from.
//
// crypto/x509 verifies as Kubernetes does, but drops a chain that is out of
// date without saying which it was. So it is given copies that never end, and
// time is judged afterwards, on the originals.
type Pool struct {
	certs     []*x509.Certificate
	timeless  *x509.CertPool // Nil stands for the system's roots.
	originals map[*x509.Certificate]*x509.Certificate
	bySubject map[string][]*x509.Certificate
}

// NewPool returns a pool of certs.
func NewPool(certs []*x509.Certificate) *Pool {
	pool := &Pool{
		certs:     certs,
		timeless:  x509.NewCertPool(),
		originals: map[*x509.Certificate]*x509.Certificate{},
		bySubject: map[string][]*x509.Certificate{},
	}
	for _, cert := range certs {
		twin := timeless(cert)
		pool.timeless.AddCert(twin)
		pool.originals[twin] = cert
		pool.bySubject[string(cert.RawSubject)] = append(pool.bySubject[string(cert.RawSubject)], cert)
	}
	return pool
}

// SystemPool returns the pool of the system's roots, which cannot be listed.
func SystemPool() *Pool { return &Pool{} }

func timeless(cert *x509.Certificate) *x509.Certificate {
	twin := *cert
	twin.NotBefore, twin.NotAfter = time.Time{}, time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)
	return &twin
}

// Chain runs from a leaf to a trusted certificate.
type Chain []*x509.Certificate

// Life is when every certificate of c is valid.
func (c Chain) Life() Life {
	life := LifeOf(c[0])
	for _, cert := range c[1:] {
		if cert.NotBefore.After(life.NotBefore) {
			life.NotBefore = cert.NotBefore
		}
		if cert.NotAfter.Before(life.NotAfter) {
			life.NotAfter = cert.NotAfter
		}
	}
	return life
}

// UnknownAuthorityError says that no trusted CA signed a chain.
type UnknownAuthorityError struct {
	// Unverified is the highest certificate of the chain: its issuer is missing.
	Unverified *x509.Certificate
	// Found are the trusted CAs, and Namesakes those of them that have the
	// issuer's name and another key.
	Found, SameName []*x509.Certificate
}

func (e *UnknownAuthorityError) Error() string {
	return "no trusted CA is " + DescribeIssuer(e.Unverified)
}

// Verify returns the best chain of signatures from leaf to a certificate of p:
// one that is valid now if there is any, and of those the last to end. A chain
// that is out of date is no error, so the caller must look at its Life.
//
// An error is an *UnknownAuthorityError, or else says which usage or
// constraint forbids the chain.
func (p *Pool) Verify(leaf *x509.Certificate, intermediates *Pool, usage config.Usage, now time.Time) (Chain, error) {
	var worst Chain
	// crypto/x509 is content with any one of several usages, and we need each.
	for _, keyUsage := range keyUsages(usage) {
		chains, err := timeless(leaf).Verify(x509.VerifyOptions{
			Roots:         p.timeless,
			Intermediates: intermediates.timeless,
			KeyUsages:     []x509.ExtKeyUsage{keyUsage},
			CurrentTime:   now,
		})
		if err != nil {
			return nil, p.explain(err, leaf, intermediates, usage)
		}
		var best Chain
		for _, twins := range chains {
			chain := Chain{leaf}
			for _, twin := range twins[1:] {
				chain = append(chain, p.original(intermediates.original(twin)))
			}
			if best == nil || outlasts(chain.Life(), best.Life(), now) {
				best = chain
			}
		}
		if worst == nil || outlasts(worst.Life(), best.Life(), now) {
			worst = best
		}
	}
	return worst, nil
}

func (p *Pool) original(twin *x509.Certificate) *x509.Certificate {
	if cert, ok := p.originals[twin]; ok {
		return cert
	}
	return twin
}

// The search for a broken link is bounded, since each step costs a signature.
const (
	maxChainLength = 8
	maxNamesakes   = 16
)

func (p *Pool) explain(err error, leaf *x509.Certificate, intermediates *Pool, usage config.Usage) error {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok {
		if invalid.Reason != x509.IncompatibleUsage {
			return err
		}
		if err := CheckUsage(leaf, usage); err != nil {
			return err
		}
		return fmt.Errorf("a CA of its chain does not allow %s usage", usage)
	}
	if _, ok := errors.AsType[x509.UnhandledCriticalExtension](err); ok {
		return err
	}
	orphan := leaf
	for range maxChainLength {
		if p.signerOf(orphan) != nil {
			// The signatures are there, so a signer may not sign, or not with that algorithm.
			return err
		}
		next := intermediates.signerOf(orphan)
		if next == nil || isSelfIssued(next) {
			break
		}
		orphan = next
	}
	return &UnknownAuthorityError{Unverified: orphan, Found: p.certs, SameName: p.bySubject[string(orphan.RawIssuer)]}
}

// Signed reports whether a certificate of p has itself signed cert.
func (p *Pool) Signed(cert *x509.Certificate) bool { return p.signerOf(cert) != nil }

func (p *Pool) signerOf(cert *x509.Certificate) *x509.Certificate {
	namesakes := p.bySubject[string(cert.RawIssuer)]
	for _, ca := range namesakes[:min(len(namesakes), maxNamesakes)] {
		if ca.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil {
			return ca
		}
	}
	return nil
}

// CheckUsage returns an error if leaf's own extended key usage rules out usage.
func CheckUsage(leaf *x509.Certificate, usage config.Usage) error {
	if len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) == 0 || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny) {
		return nil
	}
	for _, needed := range keyUsages(usage) {
		if needed != x509.ExtKeyUsageAny && !slices.Contains(leaf.ExtKeyUsage, needed) {
			return fmt.Errorf("its extended key usage lacks %s", needed)
		}
	}
	return nil
}

func keyUsages(usage config.Usage) []x509.ExtKeyUsage {
	switch usage {
	case config.UsageServer:
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	case config.UsageClient:
		return []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	case config.UsagePeer:
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	default:
		return []x509.ExtKeyUsage{x509.ExtKeyUsageAny}
	}
}
