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

// state is what an agent keeps about one kubeconfig between runs. It holds no secret.
// With the zero state, a run sends every review.
type state struct {
	backoff backoff
	reload  reloadTracker

	// identity names the user and the server that the queues and nodeSeen are about.
	identity string
	// own has the credential's own rules, and others those of the identities that are reviewed through it.
	own, others reviewQueue
	// nodeSeen is when the kubelet's Node was last asked for without a 404.
	nodeSeen time.Time

	// bearer caches the user of the token with this hash.
	bearer struct {
		hash  report.Fingerprint
		who   rbac.Subject
		asked time.Time
	}
}

// dropAnswers drops every cached answer, so that none outlives a failed login.
func (m *state) dropAnswers() { *m = state{backoff: m.backoff, reload: m.reload} }

// loggedInAs drops the cached answers if the server or the user has changed. A renewed credential keeps them.
func (m *state) loggedInAs(server string, who rbac.Subject) {
	identity := fmt.Sprintf("%q %q %q", server, who.User, who.Groups)
	if who.User == "" {
		identity += fmt.Sprintf(" %x", m.bearer.hash)
	}
	if identity != m.identity {
		*m = state{backoff: m.backoff, reload: m.reload, bearer: m.bearer, identity: identity}
	}
}

// whoIs returns the user that the server authenticates the token of c as.
func (m *state) whoIs(
	ctx context.Context, conn *kube.IsolatedClient, c credential.Credential, now time.Time,
) rbac.Subject {
	if hash := c.ID(); hash != m.bearer.hash || now.Sub(m.bearer.asked) >= maxAge {
		m.bearer.hash, m.bearer.who, m.bearer.asked = hash, whoAmI(ctx, conn), now
	}
	return m.bearer.who
}

// backoff reduces the requests to a server that fails. Unless the server asks for longer,
// it never skips two runs in a row, so a recovery shows within two intervals.
type backoff struct {
	server string
	// result is repeated by the runs that send nothing.
	result   report.Result
	failures int
	until    time.Time
	paused   bool
}

// beginRun decides whether this run is skipped. The longer the outage, the likelier that is.
// random, from 0 to 1, keeps the nodes from all deciding alike.
func (b *backoff) beginRun(now time.Time, random float64) {
	b.paused = now.Before(b.until) || (!b.paused && random > 1/float64(b.failures+1))
}

func (b *backoff) isPaused(server string) bool { return b.paused && server == b.server }

// fail records the outage that l met on conn.
func (b *backoff) fail(l *login, conn *kube.IsolatedClient, now time.Time) {
	// Retry-After is capped, so that the server is tried again about when its cached answers expire.
	pause := min(conn.RetryAfter(), maxAge)
	pause += time.Duration(rand.Float64() * float64(pause) / 4) //nolint:gosec // Spreads load; no secret.

	*b = backoff{server: l.server, result: l.result, failures: b.failures + 1, until: now.Add(pause)}
}

const (
	// maxAge is how long anything that the API server said is relied on.
	maxAge = 15 * time.Minute
	// cycle is the longest time in which a queue reviews all of its rules. The margin keeps
	// the answers from expiring when a run is a little late.
	cycle = maxAge - 30*time.Second
)

// rule is a question with its healthy answer.
type rule struct {
	access.Question
	forbidden bool
}

// reviewQueue spreads the reviews of a set of rules over runs. The zero value has no answers, and so asks everything.
type reviewQueue struct {
	// entries has the rule that was asked longest ago first.
	entries []*entry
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

// next returns the question to log in with: the rule that was asked longest ago,
// or else whether the credential may create reviews at all.
func (r *reviewQueue) next() access.Question {
	if i := slices.IndexFunc(r.entries, (*entry).isKnown); i >= 0 {
		return r.entries[i].Question
	}
	return access.Question{Method: report.MethodCredential, Request: createSelfReview()}
}

// createSelfReview is the request that reviews the sender's own permissions.
func createSelfReview() report.Request {
	return report.Request{Verb: "create", APIGroup: "authorization.k8s.io", Resource: "selfsubjectaccessreviews"}
}

// advance asks what is due, and returns the answer to every rule by ID. probed
// isPaused what this run has asked already.
func (r *reviewQueue) advance(
	ctx context.Context, pass *access.Pass, rules []rule, probed map[access.ID]access.Answer, now time.Time,
) map[access.ID]access.Answer {
	r.setRules(rules)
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
		flipped := answer.Err == nil && answer.Allowed != e.answer.Allowed
		changed = changed || flipped || errors.Is(answer.Err, access.ErrEvaluation)
		e.answer, e.asked = answer, now
	}
	if changed {
		// A change of roles seldom affects only one rule, so all are asked again.
		unknown = r.entries
	}
	for i, answer := range pass.Ask(ctx, questionsOf(unknown)) {
		unknown[i].answer, unknown[i].asked = answer, now
	}

	slices.SortStableFunc(r.entries, func(a, b *entry) int { return a.asked.Compare(b.asked) })
	answers := make(map[access.ID]access.Answer, len(r.entries))
	for _, e := range r.entries {
		answers[e.id] = e.answer
	}
	return answers
}

// setRules replaces the entries, and so drops their answers, unless rules are those of the last run.
func (r *reviewQueue) setRules(rules []rule) {
	var entries []*entry
	wanted := map[access.ID]bool{}
	for _, rule := range rules {
		id := rule.ID()
		if _, seen := wanted[id]; !seen {
			wanted[id] = rule.forbidden
			entries = append(entries, &entry{rule: rule, id: id})
		}
	}
	had := map[access.ID]bool{}
	for _, e := range r.entries {
		had[e.id] = e.forbidden
	}
	if !maps.Equal(had, wanted) {
		r.entries = entries
	}
}

// due returns the rules to ask again, and those that have no answer. A rule is asked
// again if its answer is unhealthy or too old, or if it is in this run's batch of the cycle.
func (r *reviewQueue) due(now time.Time) (routine, unknown []*entry) {
	runsPerCycle := max(1, int(cycle/max(now.Sub(r.lastRun), time.Second)))
	batch := (len(r.entries) + runsPerCycle - 1) / runsPerCycle
	for _, e := range r.entries {
		switch {
		case !e.isKnown():
			unknown = append(unknown, e)
		case len(routine) < batch, e.answer.Allowed == e.forbidden, now.Sub(e.asked) >= maxAge:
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
