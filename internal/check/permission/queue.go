package permission

import (
	"cmp"
	"context"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// minBudget is how many questions a call may always ask.
	minBudget = 500
	// batchSize is the most routine questions that a change waits for. Where
	// bindings are many, each takes the API server milliseconds.
	batchSize = 64
)

// queue holds the last answer to each question, and decides what is asked next.
// Under a rate limit, what has changed and what is critical go first.
type queue struct {
	entries map[access.ID]*entry
	// order lists the entries in the plan's order.
	order []*entry
	// round counts the calls of ask.
	round int
}

// prediction is the answer that the RBAC objects give to a question. It decides only when to ask.
type prediction int

const (
	unpredicted prediction = iota
	granted
	notGranted
)

// urgency orders the questions that are due.
type urgency int

const (
	answered urgency = iota
	routine
	routineCritical
	// An unanswered question has no metric yet. The answer to a suspect question is likely to be wrong.
	unanswered
	unansweredCritical
	suspect
)

type entry struct {
	question   access.Question
	critical   bool
	prediction prediction
	due        urgency

	answer access.Answer
	// round is when it was last asked, or 0.
	round int
	// provisional is set when the grants had only just changed, so that the API
	// server may have answered from the old grants.
	provisional bool
}

// raise makes e due, and sooner if it is critical.
func (e *entry) raise(due urgency) {
	if e.critical && due != suspect {
		due++
	}
	e.due = max(e.due, due)
}

// markAllDue makes every question due.
func (q *queue) markAllDue() {
	for _, e := range q.order {
		e.raise(routine)
	}
}

// update sets the questions to those of jobs, and makes due those that may now get another answer.
func (q *queue) update(jobs []*job, policy *rbac.Policy, settling bool) {
	for _, e := range q.order {
		if e.provisional {
			e.raise(suspect)
		} else if e.answer.Err != nil {
			e.raise(unanswered)
		}
		e.provisional = false
	}
	q.setJobs(jobs, policy)
	for _, e := range q.order {
		e.provisional = e.provisional && settling
	}
}

// setJobs is update without the retries, for use when methods change within one pass.
func (q *queue) setJobs(jobs []*job, policy *rbac.Policy) {
	known := q.entries
	q.entries, q.order = make(map[access.ID]*entry, len(known)), nil
	for _, j := range jobs {
		for _, permission := range j.Component.Permissions {
			for _, question := range j.Questions(permission) {
				id := question.ID()
				if j.methodErr != nil || q.entries[id] != nil {
					continue
				}
				e := known[id]
				if e == nil {
					e = &entry{question: question, answer: access.Answer{Err: kube.ErrBackingOff}}
				}
				e.critical = access.Severity(permission) == report.Failing
				e.predict(policy, permission.Forbidden)
				q.entries[id], q.order = e, append(q.order, e)
			}
		}
	}
}

// predict makes e due if it is new, or if policy now gives another answer.
func (e *entry) predict(policy *rbac.Policy, forbidden bool) {
	now := unpredicted
	if policy != nil {
		now = notGranted
		if policy.Allows(e.question.As, e.question.Request) {
			now = granted
		}
	}
	switch flipped := now != e.prediction && now != unpredicted && e.prediction != unpredicted; {
	case flipped:
		e.raise(suspect)
		e.provisional = true
	case e.round == 0 && (now == granted) == forbidden:
		e.raise(suspect)
	case e.round == 0, now != e.prediction:
		e.raise(unanswered)
	}
	e.prediction = now
}

// ask sends at most budget of the questions that are due, or all if that is 0.
// It stops sending routine questions once hasChanged is true, and reports whether any are left.
func (q *queue) ask(ctx context.Context, pass *access.Pass, budget int, hasChanged func() bool) (more bool) {
	due := slices.DeleteFunc(slices.Clone(q.order), func(e *entry) bool { return e.due == answered })
	// Of routine questions the oldest go first, so that none waits for ever.
	slices.SortStableFunc(due, func(a, b *entry) int {
		byUrgency := cmp.Compare(max(b.due, routineCritical), max(a.due, routineCritical))
		return cmp.Or(byUrgency, cmp.Compare(a.round, b.round), cmp.Compare(b.due, a.due))
	})
	// A default plan fits in one call, so that the first report is complete.
	if budget == 0 || len(due) <= max(minBudget, budget) {
		budget = len(due)
	}
	q.round++
	asked, progress := 0, false
	for asked < budget && (!progress || !hasChanged()) {
		end := min(asked+batchSize, budget)
		for end < budget && due[end].due > routineCritical {
			end++
		}
		progress = q.send(ctx, pass, due[asked:end]) || progress
		asked = end
	}
	if progress {
		return asked < len(due)
	}
	// The remaining questions would fail too, and their old answers must not outlive an outage.
	for _, e := range due[asked:] {
		e.answer = due[0].answer
	}
	return false
}

// send reports whether any question of batch was answered.
func (q *queue) send(ctx context.Context, pass *access.Pass, batch []*entry) (progress bool) {
	questions := make([]access.Question, len(batch))
	for i, e := range batch {
		questions[i] = e.question
	}
	for i, answer := range pass.Ask(ctx, questions) {
		e := batch[i]
		// A new component's grants may be just as new, so an unexpected first denial is asked again.
		e.provisional = e.provisional || (e.round == 0 && e.prediction == granted && answer == access.Answer{})
		e.answer, e.round, e.due = answer, q.round, answered
		progress = progress || answer.Err == nil
	}
	return progress
}

// answer returns the last answer to one of j's questions.
func (q *queue) answer(j *job, question access.Question) access.Answer {
	if j.methodErr != nil {
		return access.Answer{Err: j.methodErr}
	}
	return q.entries[question.ID()].answer
}

// refusedImpersonations returns the jobs whose subjects may not review themselves.
func (q *queue) refusedImpersonations(jobs []*job) []*job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool {
		isRefused := func(question access.Question) bool { return isRefusedReview(q.answer(j, question)) }
		hasRefused := func(p plan.Permission) bool { return slices.ContainsFunc(j.Questions(p), isRefused) }
		return j.Method != report.MethodImpersonate || j.methodErr != nil ||
			!slices.ContainsFunc(j.Component.Permissions, hasRefused)
	})
}
