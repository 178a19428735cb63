package credential

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// memory is what a paced check keeps of one kubeconfig between runs. It holds
// no secret. The zero memory makes a run ask everything.
type memory struct {
	backoff backoff
	history history

	// identity names the user and the server that the rotations and nodeSeen are about.
	identity    string
	own, others rotation
	// nodeSeen is when the kubelet's Node was last asked for without a 404.
	nodeSeen time.Time

	// bearer is what the server said of the token with this hash.
	bearer struct {
		hash  report.Fingerprint
		who   rbac.Subject
		asked time.Time
	}
}

// forget drops every answer, so that none outlives a failed login.
func (m *memory) forget() { *m = memory{backoff: m.backoff, history: m.history} }

// loggedInAs drops the answers about anyone else. A renewed credential keeps them.
func (m *memory) loggedInAs(server string, who rbac.Subject) {
	identity := fmt.Sprintf("%q %q %q", server, who.User, who.Groups)
	if who.User == "" {
		identity += fmt.Sprintf(" %x", m.bearer.hash)
	}
	if identity != m.identity {
		*m = memory{backoff: m.backoff, history: m.history, bearer: m.bearer, identity: identity}
	}
}

// whoIs returns whom the server takes the token of c for.
func (m *memory) whoIs(
	ctx context.Context, conn *kube.IsolatedClient, c credential.Credential, now time.Time,
) rbac.Subject {
	if hash := c.ID(); hash != m.bearer.hash || now.Sub(m.bearer.asked) >= maxAge {
		m.bearer.hash, m.bearer.who, m.bearer.asked = hash, whoAmI(ctx, conn), now
	}
	return m.bearer.who
}

// backoff spares a server in trouble. Unless the server asks for longer, it
// never sits out two runs in a row, so a recovery shows within two intervals.
type backoff struct {
	server string
	// result is repeated by the runs that send nothing.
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
func (b *backoff) fail(l *login, conn *kube.IsolatedClient, now time.Time) {
	// Whatever its Retry-After says, a server is asked again about when its answers expire.
	pause := min(conn.RetryAfter(), maxAge)
	pause += time.Duration(rand.Float64() * float64(pause) / 4) //nolint:gosec // Spreads load; no secret.

	*b = backoff{server: l.server, result: l.result, failures: b.failures + 1, until: now.Add(pause)}
}

const (
	// maxAge is how long anything that the API server said is relied on.
	maxAge = 15 * time.Minute
	// turn is how long a rotation takes at most. The margin keeps a run that is
	// a little late from finding answers expired.
	turn = maxAge - 30*time.Second
)

// rule is a question with its healthy answer.
type rule struct {
	access.Question
	forbidden bool
}

// rotation spreads the reviews of a set of rules over runs. The zero rotation
// remembers nothing, and so asks everything.
type rotation struct {
	// queue has the rule that was asked longest ago first.
	queue   []*entry
	lastRun time.Time
}

// entry is a rule with its last answer.
type entry struct {
	rule
	id     access.ID
	answer access.Answer
	// asked is zero until there is an answer.
	asked time.Time
}

func (e *entry) isKnown() bool { return !e.asked.IsZero() && e.answer.Err == nil }

// next returns the question to log in with: the rule whose turn it is, or else
// whether the credential may ask at all.
func (r *rotation) next() access.Question {
	if i := slices.IndexFunc(r.queue, (*entry).isKnown); i >= 0 {
		return r.queue[i].Question
	}
	return access.Question{Method: report.MethodCredential, Request: askAboutSelf()}
}

// askAboutSelf is the request that reviews the sender's own permissions.
func askAboutSelf() report.Request {
	return report.Request{Verb: "create", APIGroup: "authorization.k8s.io", Resource: "selfsubjectaccessreviews"}
}

// advance asks what is due, and returns the answer to every rule by ID. probed
// holds what this run has asked already.
func (r *rotation) advance(ctx context.Context, pass *access.Pass, rules []rule, probed map[access.ID]access.Answer, now time.Time) map[access.ID]access.Answer {
	r.adopt(rules)
	routine, unknown := r.due(now)
	r.lastRun = now

	// An answer that repeats a confirmed one needs no confirming.
	fresh := map[access.ID]access.Answer{}
	maps.Copy(fresh, probed)
	unsent := slices.DeleteFunc(slices.Clone(routine), func(e *entry) bool { _, sent := probed[e.id]; return sent })
	for i, answer := range pass.AskOnce(ctx, questionsOf(unsent)) {
		fresh[unsent[i].id] = answer
	}
	changed := false
	for _, e := range routine {
		answer := fresh[e.id]
		changed = changed || (answer.Err == nil && answer.Allowed != e.answer.Allowed) || errors.Is(answer.Err, access.ErrEvaluation)
		e.answer, e.asked = answer, now
	}
	if changed {
		// A change of roles seldom affects only one rule, so all are asked again.
		unknown = r.queue
	}
	for i, answer := range pass.Ask(ctx, questionsOf(unknown)) {
		unknown[i].answer, unknown[i].asked = answer, now
	}

	slices.SortStableFunc(r.queue, func(a, b *entry) int { return a.asked.Compare(b.asked) })
	answers := make(map[access.ID]access.Answer, len(r.queue))
	for _, e := range r.queue {
		answers[e.id] = e.answer
	}
	return answers
}

// adopt starts afresh unless rules are those of the last run.
func (r *rotation) adopt(rules []rule) {
	var queue []*entry
	wanted := map[access.ID]bool{}
	for _, rule := range rules {
		id := rule.ID()
		if _, seen := wanted[id]; !seen {
			wanted[id] = rule.forbidden
			queue = append(queue, &entry{rule: rule, id: id})
		}
	}
	had := map[access.ID]bool{}
	for _, e := range r.queue {
		had[e.id] = e.forbidden
	}
	if !maps.Equal(had, wanted) {
		r.queue = queue
	}
}

// due returns the rules to ask again, and those that have no answer. A rule is asked
// again if its answer is unhealthy or too old, or if it is in this run's share of a turn.
func (r *rotation) due(now time.Time) (routine, unknown []*entry) {
	runsPerTurn := max(1, int(turn/max(now.Sub(r.lastRun), time.Second)))
	share := (len(r.queue) + runsPerTurn - 1) / runsPerTurn
	for _, e := range r.queue {
		switch {
		case !e.isKnown():
			unknown = append(unknown, e)
		case len(routine) < share, e.answer.Allowed == e.forbidden, now.Sub(e.asked) >= maxAge:
			routine = append(routine, e)
		}
	}
	return routine, unknown
}

func questionsOf(entries []*entry) []access.Question {
	questions := make([]access.Question, len(entries))
	for i, e := range entries {
		questions[i] = e.Question
	}
	return questions
}
