// Package certificate checks the certificates that a plan names: their
// lifetimes, chains and keys, and that their servers have loaded them.
package certificate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/certverdict"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Check is an engine.Check.
type Check struct {
	fs     *hostfs.FS
	client *kube.Client
	now    func() time.Time
}

// New returns the check. With a nil client, API sources are skipped.
func New(fs *hostfs.FS, client *kube.Client, now func() time.Time) *Check {
	return &Check{fs: fs, client: client, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckCertificate }

// entry is one item of a component's certificates.
type entry struct {
	config.Certificate
	component string
	// leafFix is Fix or else the component's, which renews no CA.
	leafFix string
	trust   *trust // Nil without TrustedBy.
	// anchors is trust once a certificate has needed it. An optional source
	// that is absent says nothing about what would have verified it.
	anchors *certverdict.Trust
}

func entriesOf(p *plan.Plan) []*entry {
	var entries []*entry
	for _, component := range p.Components {
		for _, certificate := range component.Certificates {
			certificate.Impact = cmp.Or(certificate.Impact, component.Impact)
			entries = append(entries, &entry{Certificate: certificate, component: component.Name, leafFix: cmp.Or(certificate.Fix, component.Fix)})
		}
	}
	return entries
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	reader := certsource.NewReader(c.fs, c.client)
	entries := entriesOf(p)
	for _, e := range entries {
		reader.Prefetch(ctx, e.Source, e.ServerName)
		if e.TrustedBy != nil {
			reader.Prefetch(ctx, *e.TrustedBy, "")
		}
	}
	loadTrusts(ctx, reader, entries)

	ledger := certverdict.NewLedger(p, c.now)
	for _, group := range groupBySource(entries) {
		for content := range reader.Read(ctx, group[0].Source, group[0].ServerName) {
			for _, e := range group {
				switch {
				case e.ignores(content):
					ledger.Unjudged(e.subject(content), content.Label+selfSigned)
				case e.Key != "" && e.File != "":
					e.judge(ledger, reader.WithKey(ctx, content, e.Key))
				default:
					e.judge(ledger, content)
				}
			}
		}
	}
	return ledger.Findings()
}

// sourceID is equal for equal sources, which config.Source with its pointers is not.
type sourceID struct {
	label, serverName string
	isKubeconfig      bool
}

func idOf(source config.Source, serverName string) sourceID {
	return sourceID{label: certsource.Label(source), serverName: serverName, isKubeconfig: source.Kubeconfig != ""}
}

// groupBySource lets a source be read once, and dropped, however many
// components name it. Kubeconfigs go last, so that a fault is laid at the door
// of a CA's own file, and not of a copy of it.
func groupBySource(entries []*entry) [][]*entry {
	isCopy := func(e *entry) bool { return e.Kubeconfig != "" }
	originals := slices.DeleteFunc(slices.Clone(entries), isCopy)
	copies := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return !isCopy(e) })

	var groups [][]*entry
	index := map[sourceID]int{}
	for _, e := range slices.Concat(originals, copies) {
		id := idOf(e.Source, e.ServerName)
		if _, seen := index[id]; !seen {
			index[id] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[id]] = append(groups[index[id]], e)
	}
	return groups
}

const selfSigned = " is self-signed, so nothing can be verifying it."

// ignores reports whether content is self-signed, and gets no verdict for that.
// A real CA may be appended to its leaf as well, and is told by being trusted.
func (e *entry) ignores(content certsource.Content) bool {
	if !e.IgnoreSelfSigned || content.TrustOnly || len(content.Certificates) == 0 || !pki.IsSelfContained(content.Certificates) {
		return false
	}
	return e.trust == nil || e.trust.pool == nil || !e.trust.pool.Signed(content.Certificates[0])
}

func (e *entry) judge(ledger *certverdict.Ledger, content certsource.Content) {
	hasChain := e.trust != nil && !content.TrustOnly
	switch {
	case content.Failure != nil:
		e.recordFailure(ledger, content)
	case hasChain:
		// Usage and names are then part of verification, as they are for a peer.
		subject := e.subject(content)
		subject.Usage, subject.Names = "", nil
		ledger.Certificates(subject)
	default:
		ledger.Certificates(e.subject(content))
	}
	if hasChain {
		e.judgeChain(ledger, content)
	}
}

func (e *entry) subject(content certsource.Content) certverdict.Subject {
	subject := certverdict.Subject{
		Component: e.component, Source: content.Label, Bundle: content.Bundle, ServedBy: content.ServedBy, Impact: e.Impact,
	}
	if !content.TrustOnly {
		subject.Usage, subject.Names, subject.CommonNames = e.Usage, e.Names, e.CommonNames
		subject.KeyFile, subject.KeyErr = e.Key, content.KeyErr
		subject.Fix = e.leafFix
		if len(content.Certificates) > 0 && pki.IsCA(content.Certificates[0]) {
			subject.Fix = e.Fix
		}
	}
	if content.ServedBy != "" {
		subject.Usage = cmp.Or(subject.Usage, config.UsageServer)
	}
	if content.Name != "" && !slices.Contains(subject.Names, content.Name) {
		subject.Names = append(slices.Clip(subject.Names), content.Name)
	}
	if e.Connection == config.ConnectionServer && content.Name != "" {
		subject.Explains = []report.Key{report.ExporterKey()}
	}
	return subject
}

// failure returns the result about a source that gave no certificates.
func (e *entry) failure(content certsource.Content) report.Result {
	result := content.Failure.Result
	result.Key = certverdict.CertificateKey(e.component, content.Label)
	if e.Optional && content.Failure.Absent {
		result.Status, result.Fix = report.Skipped, ""
	}
	if result.Status.IsProblem() {
		result.Impact = e.Impact
	}
	if result.Reason == report.ReasonMissing || result.Reason == report.ReasonEmpty {
		if result.Status.IsFault() && e.leafFix != "" {
			result.Fix += " " + e.leafFix
		}
		result.Suspects = []report.Key{{Check: report.CheckRequired, Component: e.component, Target: content.Failure.Origin}}
	}
	return result
}

func (e *entry) recordFailure(ledger *certverdict.Ledger, content certsource.Content) {
	ledger.Add(e.failure(content), content.Failure.Origin)
}
