package certificate

import (
	"hash/maphash"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// cache is one run's findings, indexed by the file that each came from, so that
// the next run need not parse a file that has not changed. It keeps findings
// and not certificates, which take ten times the memory.
type cache struct {
	plan     *plan.Plan
	findings report.Findings
	files    map[certsource.Digest]span
}

// span says where a file's findings are, and has the hash of the inputs that they were made from.
type span struct {
	from, to position
	inputs   uint64
}

type position struct{ results, certificates, chains int32 }

// next returns an empty cache for the following run, with room for as many findings.
func (m *cache) next(p *plan.Plan) *cache {
	return &cache{
		plan: p, files: make(map[certsource.Digest]span, len(m.files)),
		findings: report.Findings{
			Results:      make([]report.Result, 0, len(m.findings.Results)),
			Certificates: make([]*report.Certificate, 0, len(m.findings.Certificates)),
		},
	}
}

func (m *cache) end() position {
	f := &m.findings
	//nolint:gosec // Globs are bounded.
	return position{int32(len(f.Results)), int32(len(f.Certificates)), int32(len(f.Chains))}
}

// add records the findings of a file, and the hash of their inputs.
func (m *cache) add(file certsource.Digest, inputs uint64, found report.Findings) {
	from := m.end()
	m.findings.Add(found)
	m.files[file] = span{from, m.end(), inputs}
}

// get returns the findings of a file, if they were made under the same plan.
func (m *cache) get(p *plan.Plan, file certsource.Digest) (found report.Findings, inputs uint64, ok bool) {
	s, ok := m.files[file]
	return report.Findings{
		Results:      m.findings.Results[s.from.results:s.to.results],
		Certificates: m.findings.Certificates[s.from.certificates:s.to.certificates],
		Chains:       m.findings.Chains[s.from.chains:s.to.chains],
	}, s.inputs, ok && m.plan == p
}

// inputs hashes all that decides a file's findings besides its bytes and the
// plan: the CAs that verify it, and the expiry state of each certificate.
type inputs struct {
	policies []pki.Policy
	// trusted holds what is the same for each file of a glob.
	trusted maphash.Hash
}

// inputsOf returns nil if the findings of group cannot be cached, since they depend on a private
// key, or on CAs that cannot all be read.
func inputsOf(seed maphash.Seed, p *plan.Plan, group []*entry, now time.Time) *inputs {
	t := &inputs{}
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

func (t *inputs) sum(own []*report.Certificate) uint64 {
	hash := t.trusted
	for _, policy := range t.policies {
		for _, cert := range own {
			validity := report.Validity{NotBefore: cert.NotBefore, NotAfter: cert.NotAfter}
			maphash.WriteComparable(&hash, policy.ExpiryStateOf(pki.Life{Validity: validity, CA: cert.Authority != ""}))
		}
	}
	return hash.Sum64()
}
