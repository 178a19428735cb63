// Package certificate checks the certificates that a plan names: their
// lifetimes, chains and keys, and that their servers have loaded them.
// It may import the layers from facts down, and no other check.
package certificate

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Check is an engine.Check.
type Check struct {
	fs     *host.FS
	client *kube.Client
	now    func() time.Time
	seed   maphash.Seed
	last   *cache
}

// New returns the check. With a nil client, API sources are skipped.
func New(fs *host.FS, client *kube.Client, now func() time.Time) *Check {
	return &Check{fs: fs, client: client, now: now, seed: maphash.MakeSeed(), last: &cache{}}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckCertificate }

// entry is one item of a component's certificates.
type entry struct {
	config.Certificate
	component string
	// fixes may be inherited from the component. Those renew no CA.
	fixes report.CredentialFixes
	trust *trust // Nil without TrustedBy.
	// anchors is set from trust when a certificate first needs it, so that an absent
	// optional source causes no results about its CAs.
	anchors *pki.Trust
}

func entriesOf(p *plan.Plan) []*entry {
	var entries []*entry
	for _, component := range p.Components {
		for _, certificate := range component.Certificates {
			certificate.Impact = cmp.Or(certificate.Impact, component.Impact)
			switch certificate.Connection {
			case config.ConnectionServer, config.ConnectionService:
				certificate.RenewedBy = cmp.Or(certificate.RenewedBy, p.Provider)
			}
			fixes := certificate.Fixes(component.Renewal)
			entries = append(entries, &entry{Certificate: certificate, component: component.Name, fixes: fixes})
		}
	}
	return entries
}

// loadedByGo is true for kubeconfigs, and for the files of Kubernetes' own programs
// and etcd. Any other component may accept DER or OpenSSL's formats.
func (e *entry) loadedByGo() bool {
	return e.Kubeconfig != "" || slices.Contains([]string{
		"kubelet", "kube-proxy", "kube-apiserver", "kube-apiserver-kubelet-client",
		"kube-controller-manager", "kube-scheduler", "etcd",
	}, e.component)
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

	var overlap pki.Overlap
	current := c.last.next(p)
	for _, group := range groupBySource(entries) {
		c.judgeSource(ctx, reader, group, current, &overlap)
	}
	current.findings.Authorities = dependents(ctx, reader, p, entries, &overlap, c.now())
	c.last = current
	return current.findings
}

// judgeSource adds to current the findings on the source that all entries of group name.
func (c *Check) judgeSource(
	ctx context.Context, reader *certsource.Reader, group []*entry, current *cache, overlap *pki.Overlap,
) {
	p := current.plan
	inputs := inputsOf(c.seed, p, group, c.now())
	// reuse copies a file's findings from the last run, and reports whether they were still valid.
	reuse := func(file certsource.Digest) bool {
		found, sum, ok := c.last.get(p, file)
		if ok = ok && inputs != nil && sum == inputs.sum(found.Certificates); ok {
			current.add(file, sum, found)
		}
		return ok
	}
	for content := range reader.ReadUnless(ctx, group[0].Source, group[0].ServerName, reuse) {
		overlap.AddBundle(placeOf(group[0], content), content.Certificates)
		var found report.Findings
		for _, e := range group {
			own := content
			if e.Key != "" && e.File != "" && !e.ignores(content) {
				own = reader.WithKey(ctx, content, e.Key)
			}
			// The clock is read anew, or a certificate issued during the run would start in the future.
			found.Add(e.judge(p.For(e.component, c.now()), own))
		}
		// A CA bundle is not cached, since overlap needs its certificates in every run.
		isBundle := len(content.Certificates) > 1 && pki.IsCA(content.Certificates[0])
		if inputs == nil || isBundle || content.Digest == (certsource.Digest{}) {
			current.findings.Add(found)
		} else {
			current.add(content.Digest, inputs.sum(found.Certificates), found)
		}
	}
}

// sourceID is a comparable form of config.Source, which has pointers.
type sourceID struct {
	label, serverName string
	isKubeconfig      bool
}

func idOf(source config.Source, serverName string) sourceID {
	return sourceID{label: certsource.Label(source), serverName: serverName, isKubeconfig: source.Kubeconfig != ""}
}

// groupBySource lets each source be read once and then dropped, however many components name it.
// Kubeconfigs go last, so that a fault is reported for a CA's own file, and not for a copy of it.
func groupBySource(entries []*entry) [][]*entry {
	ordered := report.Prefer(entries, func(e *entry) bool { return e.Kubeconfig == "" })
	return report.GroupBy(ordered, (*entry).sourceID)
}

func (e *entry) sourceID() sourceID { return idOf(e.Source, e.ServerName) }

func skipped(key report.Key, reason report.Reason, message string) report.Findings {
	result := report.Result{Key: key, Status: report.Skipped, Reason: reason, Message: message}
	return report.Findings{Results: []report.Result{result}}
}

const selfSigned = " is self-signed, so nothing can be verifying it."

// ignores reports whether content gets no verdict because it is self-signed. A leaf followed by
// its real CA looks the same, so content is not ignored if a trusted CA signed it.
func (e *entry) ignores(content certsource.Content) bool {
	certs := content.Certificates
	if !e.IgnoreSelfSigned || content.TrustOnly || len(certs) == 0 || !pki.IsSelfContained(certs) {
		return false
	}
	return e.trust == nil || e.trust.pool == nil || !e.trust.pool.Signed(certs[0])
}

func (e *entry) judge(policy pki.Policy, content certsource.Content) report.Findings {
	var findings report.Findings
	subject, hasChain := e.subject(content), e.trust != nil && !content.TrustOnly
	if e.ignores(content) {
		findings = skipped(subject.Key(), report.ReasonNotVisible, content.Label+selfSigned)
		findings.Certificates = pki.Observe(subject)
		return findings
	}
	if hasChain {
		// Usage and names are then part of verification, as they are for a peer.
		subject.Usage, subject.Names = "", nil
	}
	if content.Failure != nil {
		findings.Results = []report.Result{e.failure(content)}
	} else {
		findings = policy.Certificates(subject.Key(), subject)
	}
	if hasChain {
		findings.Add(e.judgeChain(policy, content))
	}
	return findings
}

func (e *entry) subject(content certsource.Content) pki.Subject {
	subject := pki.Subject{
		Component: e.component, Source: content.Label, Bundle: content.Bundle, ServedBy: content.ServedBy,
		Impact: e.Impact, LoadedByGo: e.loadedByGo(),
	}
	if e.Label != "" && content.Label == e.File {
		subject.Source, subject.Path = e.Label, e.File
	}
	if !content.TrustOnly {
		subject.Usage, subject.Names, subject.CommonNames = e.Usage, e.Names, e.CommonNames
		subject.KeyFile, subject.KeyErr = e.Key, content.KeyErr
		subject.Fixes, subject.Renewer = e.fixes, e.Renewer()
		if len(content.Certificates) > 0 && pki.IsCA(content.Certificates[0]) {
			subject.Fixes = e.Fixes(report.Fix{})
		}
	}
	if content.ServedBy != "" {
		subject.Usage = cmp.Or(subject.Usage, config.UsageServer)
	}
	if content.Name != "" && !slices.Contains(subject.Names, content.Name) {
		subject.Names = append(slices.Clip(subject.Names), content.Name)
	}
	return subject
}

// failure returns the result about a source that gave no certificates.
func (e *entry) failure(content certsource.Content) report.Result {
	result, subject := content.Failure.Result, e.subject(content)
	result.Key, result.Source = subject.Key(), subject.Source
	if e.Optional && content.Failure.Absent {
		result.Status, result.Fix = report.Skipped, report.Fix{}
	}
	if result.Status.IsProblem() {
		result.Impact = e.Impact
	}
	// Reissuing rewrites a whole kubeconfig, with its embedded CA, but never a CA's own file.
	fix := e.fixes.Reissue
	if content.TrustOnly && (e.Kubeconfig == "" || !strings.HasPrefix(content.Label, e.Kubeconfig+"#")) {
		fix = report.Fix{}
	}
	isGone := result.Reason == report.ReasonMissing || result.Reason == report.ReasonEmpty
	if result.Status.IsFault() && (isGone || len(fix.Commands) > 0) {
		result = result.Renewable(fix)
	}
	return result
}
