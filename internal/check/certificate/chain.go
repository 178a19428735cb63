package certificate

import (
	"context"
	"crypto/x509"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certverdict"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// trust is a source of CAs, shared by the entries that name it.
type trust struct {
	label string
	// pool is nil when there is nothing to verify against.
	pool *pki.Pool
	// damaged are the parts that could not be read, or not in full.
	damaged []certsource.Content
}

func loadTrusts(ctx context.Context, reader *certsource.Reader, entries []*entry) {
	trusts := map[sourceID]*trust{}
	for _, e := range entries {
		if e.TrustedBy == nil {
			continue
		}
		id := idOf(*e.TrustedBy, "")
		if trusts[id] == nil {
			trusts[id] = newTrust(reader.ReadTrust(ctx, *e.TrustedBy))
		}
		e.trust = trusts[id]
	}
}

func newTrust(label string, parts []certsource.Content) *trust {
	t := &trust{label: label}
	var certs []*x509.Certificate
	for _, part := range parts {
		if part.SystemRoots {
			return &trust{label: label, pool: pki.SystemPool()}
		}
		if part.Failure != nil || len(part.Corrupt) > 0 {
			t.damaged = append(t.damaged, part)
		}
		certs = append(certs, part.Certificates...)
	}
	if len(certs) > 0 {
		t.pool = pki.NewPool(certs)
	}
	return t
}

func (e *entry) judgeChain(ledger *certverdict.Ledger, content certsource.Content) {
	if len(content.Certificates) == 0 {
		ledger.Add(e.unverified(content.Label, content), "")
		return
	}
	if e.anchors == nil {
		e.anchors = e.recordTrust(ledger)
	}
	if e.trust.pool == nil {
		ledger.Add(e.unverified(content.Label, e.trust.damaged[0]), "")
		return
	}
	subject := e.subject(content)
	if e.TrustedBy.Connection != config.ConnectionCA {
		subject.Explains = nil // Our own client does not verify this chain.
	}
	ledger.Chain(subject, *e.anchors)
}

// recordTrust gives each damaged part of the entry's trust a result of its
// own, whether or not it is also listed as a certificate.
func (e *entry) recordTrust(ledger *certverdict.Ledger) *certverdict.Trust {
	anchors := &certverdict.Trust{Source: e.trust.label, Pool: e.trust.pool}
	for _, part := range e.trust.damaged {
		if part.Failure == nil {
			ledger.Corruption(certverdict.Subject{Component: e.component, Source: part.Label, Bundle: part.Bundle, Impact: e.Impact})
		} else {
			e.recordFailure(ledger, part)
			anchors.Unseen = anchors.Unseen || part.Failure.Status == report.Unknown
		}
		anchors.Gaps = append(anchors.Gaps, certverdict.CertificateKey(e.component, part.Label))
	}
	return anchors
}

// unverified is the result about the chain of source when one of its two sides,
// lacking, has no certificate.
func (e *entry) unverified(source string, lacking certsource.Content) report.Result {
	cause := report.Result{Reason: report.ReasonMalformed, Status: report.Failing, Message: lacking.Label + " has no certificate that can be parsed."}
	if lacking.Failure != nil {
		cause = e.failure(lacking)
	}
	result := report.Result{
		Key: certverdict.ChainKey(e.component, source, e.trust.label), Status: report.Skipped,
		Reason: cause.Reason, Message: "The chain was not verified. " + cause.Message,
	}
	if cause.Status.IsProblem() {
		result.Status, result.Impact, result.Fix = report.Unknown, e.Impact, "Put "+lacking.Label+" right first."
		result.Suspects = []report.Key{certverdict.CertificateKey(e.component, lacking.Label)}
	}
	return result
}
