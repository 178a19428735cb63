package certificate

import (
	"cmp"
	"context"
	"crypto/x509"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// trust is a source of CAs, shared by the entries that name it.
type trust struct {
	label string
	// pool is nil when there is nothing to verify against.
	pool *pki.Pool
	// certificates are those of pool, unless it is the system's.
	certificates []*x509.Certificate
	// damaged are the parts that could not be read, or not in full.
	damaged []certsource.Content
}

func loadTrusts(ctx context.Context, reader *certsource.Reader, entries []*entry) {
	type reading struct {
		sourceID
		byGo bool
	}
	trusts := map[reading]*trust{}
	for _, e := range entries {
		if e.TrustedBy == nil {
			continue
		}
		id := reading{idOf(*e.TrustedBy, ""), e.loadedByGo()}
		if trusts[id] == nil {
			label, parts := reader.ReadTrust(ctx, *e.TrustedBy)
			trusts[id] = newTrust(label, parts, id.byGo)
		}
		e.trust = trusts[id]
	}
}

func newTrust(label string, parts []certsource.Content, byGo bool) *trust {
	t := &trust{label: label}
	for _, part := range parts {
		if part.SystemRoots {
			return &trust{label: label, pool: pki.SystemPool()}
		}
		usable := part.Certificates
		if byGo {
			usable = part.Loadable()
		}
		if part.Failure != nil || len(part.Corrupt) > 0 || len(usable) < len(part.Certificates) {
			t.damaged = append(t.damaged, part)
		}
		t.certificates = append(t.certificates, usable...)
	}
	if len(t.certificates) > 0 {
		t.pool = pki.NewPool(t.certificates)
	}
	return t
}

func (e *entry) judgeChain(policy pki.Policy, content certsource.Content) report.Findings {
	var findings report.Findings
	subject := e.subject(content)
	key := subject.ChainKey(e.trust.label)
	if len(content.Certificates) == 0 {
		return report.Findings{Results: []report.Result{e.unverified(key, content)}}
	}
	if e.anchors == nil {
		e.anchors, findings.Results = e.judgeTrust()
	}
	if e.trust.pool == nil {
		findings.Results = append(findings.Results, e.unverified(key, e.trust.damaged[0]))
	} else {
		findings.Add(policy.Chain(key, subject, *e.anchors))
	}
	return findings
}

// judgeTrust gives each damaged part of the entry's trust a result of its
// own, whether or not it is also listed as a certificate.
func (e *entry) judgeTrust() (*pki.Trust, []report.Result) {
	anchors := &pki.Trust{Source: e.trust.label, Pool: e.trust.pool}
	var results []report.Result
	for _, part := range e.trust.damaged {
		part.TrustOnly = true
		if subject := e.subject(part); part.Failure == nil {
			results = append(results, pki.JudgeBlocks(subject.Key(), subject))
		} else {
			results = append(results, e.failure(part))
			anchors.Unreadable = anchors.Unreadable || part.Failure.Status == report.Unknown
		}
		anchors.Damaged = cmp.Or(anchors.Damaged, part.Label)
	}
	return anchors, results
}

// unverified returns the result for a chain that cannot be verified because lacking,
// which is either the source or its trust, has no certificate.
func (e *entry) unverified(key report.Key, lacking certsource.Content) report.Result {
	cause := report.Result{
		Status: report.Failing, Reason: report.ReasonMalformed,
		Message: lacking.Label + " has no certificate that can be parsed.",
	}
	if lacking.Failure != nil {
		cause = e.failure(lacking)
	}
	result := report.Result{
		Key: key, Status: report.Skipped,
		Reason: cause.Reason, Message: "The chain was not verified. " + cause.Message,
	}
	if cause.Status.IsProblem() {
		result.Status, result.Impact = report.Unknown, e.Impact
		result.Fix = report.Advise("Fix " + lacking.Label + " first.")
		result.Faults = report.Faults(report.Unchecked{Source: e.subject(lacking).Source})
	}
	return result
}
