package certificate

import (
	"hash/maphash"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// memo is one run's findings, indexed by the file that each came from, so that
// the next run need not parse a file that has not changed. It keeps findings
// and not certificates, which take ten times the memory.
type memo struct {
	plan     *plan.Plan
	findings report.Findings
	files    map[certsource.Digest]span
}

// span is where a file's findings are, and the terms on which they were found.
type span struct {
	from, to position
	terms    uint64
}

type position struct{ results, certificates, chains int32 }

// next returns the empty memo of the following run, with room for as much.
func (m *memo) next(p *plan.Plan) *memo {
	return &memo{
		plan: p, files: make(map[certsource.Digest]span, len(m.files)),
		findings: report.Findings{
			Results:      make([]report.Result, 0, len(m.findings.Results)),
			Certificates: make([]*report.Certificate, 0, len(m.findings.Certificates)),
		},
	}
}

func (m *memo) end() position {
	return position{int32(len(m.findings.Results)), int32(len(m.findings.Certificates)), int32(len(m.findings.Chains))} //nolint:gosec // Globs are bounded.
}

// add records what was found in a file on the given terms.
func (m *memo) add(file certsource.Digest, terms uint64, found report.Findings) {
	from := m.end()
	m.findings.Add(found)
	m.files[file] = span{from, m.end(), terms}
}

// recall returns what was found in a file under the same plan.
func (m *memo) recall(p *plan.Plan, file certsource.Digest) (found report.Findings, terms uint64, ok bool) {
	s, ok := m.files[file]
	return report.Findings{
		Results:      m.findings.Results[s.from.results:s.to.results],
		Certificates: m.findings.Certificates[s.from.certificates:s.to.certificates],
		Chains:       m.findings.Chains[s.from.chains:s.to.chains],
	}, s.terms, ok && m.plan == p
}

// terms sums up all that decides a file's findings besides its bytes and the
// plan: the CAs that verify it, and how each certificate stands at the moment.
type terms struct {
	policies []pki.Policy
	// trusted holds what is the same for each file of a glob.
	trusted maphash.Hash
}

// termsOf returns nil if the findings of group depend on more: on a private
// key, or on CAs that cannot all be read.
func termsOf(seed maphash.Seed, p *plan.Plan, group []*entry, now time.Time) *terms {
	t := &terms{}
	t.trusted.SetSeed(seed)
	for _, e := range group {
		if e.Key != "" || e.trust != nil && (len(e.trust.damaged) > 0 || len(e.trust.certificates) == 0) {
			return nil
		}
		policy := p.For(e.component, now)
		t.policies = append(t.policies, policy)
		if e.trust == nil {
			continue
		}
		for _, ca := range e.trust.certificates {
			maphash.WriteComparable(&t.trusted, pki.Fingerprint(ca))
			maphash.WriteComparable(&t.trusted, policy.ExpiryStateOf(pki.LifeOf(ca)))
		}
	}
	return t
}

func (t *terms) sum(own []*report.Certificate) uint64 {
	hash := t.trusted
	for _, policy := range t.policies {
		for _, cert := range own {
			life := pki.Life{Validity: report.Validity{NotBefore: cert.NotBefore, NotAfter: cert.NotAfter}, CA: cert.Authority != ""}
			maphash.WriteComparable(&hash, policy.ExpiryStateOf(life))
		}
	}
	return hash.Sum64()
}
