package pki

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Pool is a set of certificates to build chains from.
//
// crypto/x509 verifies as Kubernetes does, but rejects an expired chain without returning it.
// So it is given copies that never expire, and the dates of the originals are judged afterwards.
type Pool struct {
	certs         []*x509.Certificate
	neverExpiring *x509.CertPool // Nil stands for the system's roots.
	originals     map[*x509.Certificate]*x509.Certificate
	bySubject     map[string][]*x509.Certificate
}

// NewPool returns a pool of certs.
func NewPool(certs []*x509.Certificate) *Pool {
	pool := &Pool{
		certs:         certs,
		neverExpiring: x509.NewCertPool(),
		originals:     map[*x509.Certificate]*x509.Certificate{},
		bySubject:     map[string][]*x509.Certificate{},
	}
	for _, cert := range certs {
		clone := neverExpiring(cert)
		pool.neverExpiring.AddCert(clone)
		pool.originals[clone] = cert
		pool.bySubject[string(cert.RawSubject)] = append(pool.bySubject[string(cert.RawSubject)], cert)
	}
	return pool
}

// SystemPool returns the pool of the system's roots, which cannot be listed.
func SystemPool() *Pool { return &Pool{} }

func neverExpiring(cert *x509.Certificate) *x509.Certificate {
	clone := *cert
	clone.NotBefore, clone.NotAfter = time.Time{}, time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)
	return &clone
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
	// Found are the trusted CAs, and SameName those of them that have the issuer's name and another key.
	Found, SameName []*x509.Certificate
}

func (e *UnknownAuthorityError) Error() string {
	return "no trusted CA is " + DescribeIssuer(e.Unverified)
}

// Verify returns the best chain of signatures from leaf to a certificate of p:
// one that is valid now if there is any, and of those the last to expire. A chain
// that is out of date is not an error, so the caller must look at its Life.
//
// An error is an *UnknownAuthorityError, or else says which usage or
// constraint forbids the chain.
func (p *Pool) Verify(leaf *x509.Certificate, intermediates *Pool, usage config.Usage, now time.Time) (Chain, error) {
	var worst Chain
	// crypto/x509 accepts a chain that allows any one of several usages, and we need all of them.
	for _, keyUsage := range keyUsages(usage) {
		chains, err := neverExpiring(leaf).Verify(x509.VerifyOptions{
			Roots:         p.neverExpiring,
			Intermediates: intermediates.neverExpiring,
			KeyUsages:     []x509.ExtKeyUsage{keyUsage},
			CurrentTime:   now,
		})
		if err != nil {
			return nil, p.explain(err, leaf, intermediates, usage)
		}
		var best Chain
		for _, clones := range chains {
			chain := Chain{leaf}
			for _, clone := range clones[1:] {
				chain = append(chain, p.original(intermediates.original(clone)))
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

func (p *Pool) original(clone *x509.Certificate) *x509.Certificate {
	if cert, ok := p.originals[clone]; ok {
		return cert
	}
	return clone
}

// The search for a missing issuer is bounded, since each step verifies a signature.
const (
	maxChainLength = 8
	maxSameName    = 16
)

// explain turns an error of crypto/x509 into one of those that Verify returns.
func (p *Pool) explain(err error, leaf *x509.Certificate, intermediates *Pool, usage config.Usage) error {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok {
		if invalid.Reason != x509.IncompatibleUsage {
			return err
		}
		return cmp.Or(CheckUsage(leaf, usage), fmt.Errorf("a CA of its chain does not allow %s usage", usage))
	}
	if _, ok := errors.AsType[x509.UnhandledCriticalExtension](err); ok {
		return err
	}
	unverified := leaf
	for range maxChainLength {
		if p.signerOf(unverified) != nil {
			// Every signature verifies, so the fault is a signer's constraints or algorithm.
			return err
		}
		next := intermediates.signerOf(unverified)
		if next == nil || isSelfIssued(next) {
			break
		}
		unverified = next
	}
	sameName := p.bySubject[string(unverified.RawIssuer)]
	return &UnknownAuthorityError{Unverified: unverified, Found: p.certs, SameName: sameName}
}

// Signed reports whether a certificate of p has directly signed cert.
func (p *Pool) Signed(cert *x509.Certificate) bool { return p.signerOf(cert) != nil }

func (p *Pool) signerOf(cert *x509.Certificate) *x509.Certificate {
	candidates := p.bySubject[string(cert.RawIssuer)]
	for _, ca := range candidates[:min(len(candidates), maxSameName)] {
		if ca.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil {
			return ca
		}
	}
	return nil
}

// CheckUsage returns an error if leaf's own extended key usage rules out usage.
func CheckUsage(leaf *x509.Certificate, usage config.Usage) error {
	isUnrestricted := len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) == 0
	if isUnrestricted || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny) {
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

// ReasonIn returns the reason for the crypto/x509 error in text, or "" if it is not a known one.
// It takes text because most such errors come from a log or from another server.
func ReasonIn(text string) report.Reason {
	// Only the start of the error is matched, since the rest may quote a certificate's names.
	_, text, _ = strings.Cut(text, "x509: ")
	starts := func(prefix string) bool { return strings.HasPrefix(text, prefix) }
	switch {
	case starts("certificate signed by unknown authority"):
		return report.ReasonUnknownAuthority
	case starts("certificate specifies an incompatible key usage"):
		return report.ReasonWrongUsage
	case starts("certificate is valid for"), starts("certificate is not valid for any names"),
		starts("certificate relies on legacy Common Name"), starts("cannot validate certificate for"):
		return report.ReasonNameMismatch
	case !starts("certificate has expired or is not yet valid"):
		return ""
	case strings.Contains(text, " is before "):
		return report.ReasonNotYetValid
	default:
		return report.ReasonExpired
	}
}
