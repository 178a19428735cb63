package certificate

import (
	"context"
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Served compares files with what this host's servers present. It is an
// engine.Check of its own, so that a server that hangs delays no file's result.
type Served struct {
	fs  *host.FS
	now func() time.Time
}

// NewServed returns the check.
func NewServed(fs *host.FS, now func() time.Time) *Served {
	return &Served{fs: fs, now: now}
}

// Name implements engine.Check.
func (*Served) Name() string { return report.CheckServed }

// Run implements engine.Check.
func (s *Served) Run(ctx context.Context, p *plan.Plan) report.Findings {
	entries := slices.DeleteFunc(entriesOf(p), func(e *entry) bool { return e.ServedAt == "" || e.File == "" })
	answers := make([]answer, len(entries))
	parallel.For(len(entries), len(entries), func(i int) { answers[i] = handshake(ctx, entries[i]) })

	// Files are read last, so that none is older than what was served.
	reader := certsource.NewReader(s.fs, nil)
	loadTrusts(ctx, reader, slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool {
		return e.TrustedBy != nil && e.TrustedBy.Endpoint != ""
	}))
	var findings report.Findings
	for i, e := range entries {
		for content := range reader.Read(ctx, e.Source, "") {
			findings.Add(s.compare(ctx, p, e, content, answers[i]))
		}
	}
	return findings
}

// answer is a server's chain, or else why there is none.
type answer struct {
	chain   []*x509.Certificate
	reason  report.Reason
	message string
}

func handshake(ctx context.Context, e *entry) answer {
	address, isLocal := kube.LocalAddress(e.ServedAt)
	if !isLocal {
		return answer{reason: report.ReasonNotVisible, message: e.ServedAt + " is not an address of this host."}
	}
	served, err := kube.Handshake(ctx, kube.Target{Address: address})
	if err != nil {
		// A server that is down shows in the results of its clients.
		return answer{reason: report.ReasonUnreachable, message: "There is nothing to compare: " + err.Error() + "."}
	}
	return answer{chain: served.Chain}
}

func (s *Served) compare(
	ctx context.Context, p *plan.Plan, e *entry, file certsource.Content, got answer,
) report.Findings {
	key := report.Key{Check: report.CheckServed, Component: e.component, Target: file.Label + " served at " + e.ServedAt}
	switch {
	case got.chain == nil:
		return skipped(key, got.reason, got.message)
	case len(file.Certificates) == 0:
		return skipped(key, report.ReasonNotVisible, file.Label+" gave no certificate to compare.")
	case e.ignores(file):
		return skipped(key, report.ReasonNotVisible, file.Label+selfSigned)
	}
	subject := e.subject(file)
	subject.Bundle, subject.ServedBy = pki.Bundle{Certificates: got.chain}, e.ServedAt
	refused := false
	for _, c := range s.clientsOf(p, e) {
		if !refuses(ctx, c, got.chain[0], s.now()) {
			continue
		}
		refused = true
		if !slices.Contains(subject.Names, c.ServerName) {
			subject.Names = append(slices.Clip(subject.Names), c.ServerName)
		}
	}
	return p.At(s.now()).Served(key, subject, file.Certificates[0], refused)
}

// clientsOf returns the address and server name of each kubeconfig that connects to the entry's port on this host.
func (s *Served) clientsOf(p *plan.Plan, e *entry) []kube.Target {
	_, port, _ := net.SplitHostPort(e.ServedAt)
	var clients []kube.Target
	for _, component := range p.Components {
		if component.Identity == nil || component.Identity.Kubeconfig == "" {
			continue
		}
		kubeconfig, err := credential.ReadKubeconfig(s.fs, component.Identity.Kubeconfig)
		if err != nil {
			continue
		}
		target, err := kubeconfig.Endpoint().Target()
		if err != nil || !strings.HasSuffix(target.Address, ":"+port) {
			continue
		}
		if address, isLocal := kube.LocalAddress(target.Address); isLocal {
			clients = append(clients, kube.Target{Address: address, ServerName: target.ServerName})
		}
	}
	return clients
}

// refuses reports whether a client that connects to c is served leaf, and rejects its dates or names.
func refuses(ctx context.Context, c kube.Target, leaf *x509.Certificate, now time.Time) bool {
	if pki.LifeOf(leaf).Covers(now) && leaf.VerifyHostname(c.ServerName) == nil {
		return false
	}
	// The server may have another certificate for this name.
	served, err := kube.Handshake(ctx, c)
	return err == nil && served.Chain[0].Equal(leaf)
}
