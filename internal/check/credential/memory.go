package credential

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// memory is what a paced check keeps of one kubeconfig between runs. It holds
// no secret. The zero memory makes a run ask everything.
type memory struct {
	backoff backoff

	// identity is whom the rest is about, and at which server.
	identity    string
	own, others rotation
	// nodeSeen is when the kubelet's Node was last not found to be missing.
	nodeSeen time.Time

	// bearer is what the server said of the token with this hash.
	bearer struct {
		hash  [sha256.Size]byte
		who   rbac.Subject
		asked time.Time
	}
}

// forget drops every answer, so that none outlives a failed login.
func (m *memory) forget() { *m = memory{backoff: m.backoff} }

// loggedInAs drops the answers about anyone else. A renewed credential keeps them.
func (m *memory) loggedInAs(server string, who rbac.Subject) {
	identity := fmt.Sprintf("%q %q %q", server, who.User, who.Groups)
	if who.User == "" {
		identity += fmt.Sprintf(" %x", m.bearer.hash)
	}
	if identity != m.identity {
		*m = memory{backoff: m.backoff, bearer: m.bearer, identity: identity}
	}
}

// whoIs returns whom the server takes the token of c for.
func (m *memory) whoIs(ctx context.Context, conn *kube.Visit, c credential, now time.Time) rbac.Subject {
	if hash := sha256.Sum256([]byte(c.token)); hash != m.bearer.hash || now.Sub(m.bearer.asked) >= maxAge {
		m.bearer.hash, m.bearer.who, m.bearer.asked = hash, whoAmI(ctx, conn), now
	}
	return m.bearer.who
}

// backoff spares a server in trouble. Unless the server asks for longer, it
// never sits out two runs in a row, so a recovery shows within two intervals.
type backoff struct {
	server string
	// result stands for the runs that send nothing.
	result   report.Result
	failures int
	until    time.Time
	resting  bool
}

// beginRun decides whether this run sends nothing. The longer the outage, the
// likelier that is; luck, from 0 to 1, keeps nodes from deciding alike.
func (b *backoff) beginRun(now time.Time, luck float64) {
	b.resting = now.Before(b.until) || (!b.resting && luck > 1/float64(b.failures+1))
}

func (b *backoff) holds(server string) bool { return b.resting && server == b.server }

// fail records the outage that l met on conn.
func (b *backoff) fail(l *login, conn *kube.Visit, now time.Time) {
	// A server cannot make us blind for longer than an answer lasts.
	pause := min(conn.RetryAfter(), maxAge)
	pause += time.Duration(rand.Float64() * float64(pause) / 4) //nolint:gosec // Spreads load; no secret.

	*b = backoff{server: l.server, result: l.result, failures: b.failures + 1, until: now.Add(pause)}
}
