package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxOverlap is the most root CAs in a bundle. One with more is taken for a general trust store, and ignored.
	maxOverlap = 16
	// maxAuthorities bounds the series, and the signatures to check for each leaf.
	maxAuthorities = 32
)

// Overlap works out what depends on each CA that shares a bundle with another.
// It takes every source twice: in AddBundle, and then in AddDependent. The zero
// value is ready for use.
type Overlap struct{ cas []*sharedCA }

type sharedCA struct {
	report.Authority
	id   string
	pool *Pool
}

// anchors returns the CAs of a bundle that no other CA in it has signed, counting a CA
// and its renewals once. It returns nil if certs has a leaf.
func anchors(certs []*x509.Certificate) []*x509.Certificate {
	if len(withoutCAs(certs)) > 0 {
		return nil
	}
	var found []*x509.Certificate
	pool := NewPool(certs)
	for _, versions := range report.GroupBy(certs, Authority) {
		if signer := pool.signerOf(versions[0]); signer == nil || Authority(signer) == Authority(versions[0]) {
			found = append(found, versions[0])
		}
		if len(found) > maxOverlap {
			return nil
		}
	}
	return found
}

// AddBundle notes the CAs of source, if it holds several.
func (o *Overlap) AddBundle(source string, certs []*x509.Certificate) {
	if len(certs) < 2 {
		return
	}
	if roots := anchors(certs); len(roots) > 1 {
		o.add(roots, certs, source)
	}
}

// AddCAs notes the CAs among certs, for a caller that does not know which of them share a bundle.
func (o *Overlap) AddCAs(certs []*x509.Certificate) { o.add(anchors(certs), certs) }

func (o *Overlap) add(roots, certs []*x509.Certificate, bundles ...string) {
	for _, root := range roots {
		ca := o.find(root)
		if ca == nil && len(o.cas) < maxAuthorities {
			ca = &sharedCA{
				Authority: report.Authority{Subject: Name(root.Subject), KeyID: keyIDOf(root), NotBefore: root.NotBefore},
				id:        Authority(root),
			}
			// Keep the root's intermediates too, since they may be in this bundle and not beside their leaves.
			alone, all := NewPool([]*x509.Certificate{root}), NewPool(certs)
			ca.pool = NewPool(report.Filter(certs, func(cert *x509.Certificate) bool {
				_, err := alone.Verify(cert, all, "", root.NotBefore)
				return err == nil
			}))
			o.cas = append(o.cas, ca)
		}
		if ca != nil {
			ca.Bundles = append(ca.Bundles, bundles...)
		}
	}
}

// keyIDOf returns the key ID of ca, or one derived from its public key if it has none.
func keyIDOf(ca *x509.Certificate) string {
	if len(ca.SubjectKeyId) > 0 {
		return KeyID(ca.SubjectKeyId)
	}
	sum := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
	return KeyID(sum[:20])
}

func (o *Overlap) find(cert *x509.Certificate) *sharedCA {
	id := Authority(cert)
	if i := slices.IndexFunc(o.cas, func(ca *sharedCA) bool { return ca.id == id }); i >= 0 {
		return o.cas[i]
	}
	return nil
}

// IsEmpty reports whether every bundle so far had one CA.
func (o *Overlap) IsEmpty() bool { return len(o.cas) == 0 }

// AddDependent records source as depending on a CA if it trusts only that CA, or has a leaf that only that CA verifies.
func (o *Overlap) AddDependent(source string, certs []*x509.Certificate, now time.Time) {
	if roots := anchors(certs); len(roots) == 1 {
		if ca := o.find(roots[0]); ca != nil {
			ca.TrustedAloneBy = append(ca.TrustedAloneBy, source)
		}
	}
	intermediates := NewPool(certs)
	for _, leaf := range withoutCAs(Leaves(certs, now)) {
		verifiers := slices.DeleteFunc(slices.Clone(o.cas), func(ca *sharedCA) bool {
			_, err := ca.pool.Verify(leaf, intermediates, "", now)
			return err != nil
		})
		if len(verifiers) == 1 {
			verifiers[0].Credentials = append(verifiers[0].Credentials, source)
		}
	}
}

// Authorities returns the CAs, the oldest first.
func (o *Overlap) Authorities() []report.Authority {
	set := func(sources []string) []string {
		return append([]string{}, slices.Compact(slices.Sorted(slices.Values(sources)))...) // Never null in JSON.
	}
	var all []report.Authority
	for _, ca := range o.cas {
		a := ca.Authority
		a.Bundles, a.Credentials, a.TrustedAloneBy = set(a.Bundles), set(a.Credentials), set(a.TrustedAloneBy)
		all = append(all, a)
	}
	slices.SortStableFunc(all, func(a, b report.Authority) int { return a.NotBefore.Compare(b.NotBefore) })
	return all
}
