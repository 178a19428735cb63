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
	// order is that of the plan.
	order []*entry
	// round counts the calls of ask.
	round int
}

// forecast is what the RBAC objects say to a question. It only tells when to ask.
type forecast int

const (
	unforeseen forecast = iota
	granted
	notGranted
)

// urgency orders the questions that are due.
type urgency int

const (
	answered urgency = iota
	routine
	routineCritical
	// unanswered ones have no gauge, and suspect ones are likely to be wrong.
	unanswered
	unansweredCritical
	suspect
)

type entry struct {
	question access.Question
	critical bool
	forecast forecast
	due      urgency

	answer access.Answer
	// round is when it was last asked, or 0.
	round int
	// provisional is set when the grants had only just changed, so that the API
	// server may answer from the old ones.
	provisional bool
}

// raise makes e due, and sooner if it is critical.
func (e *entry) raise(due urgency) {
	if e.critical && due != suspect {
		due++
	}
	e.due = max(e.due, due)
}

// askAgain makes every question due.
func (q *queue) askAgain() {
	for _, e := range q.order {
		e.raise(routine)
	}
}

// adopt takes the questions of jobs, and makes those due that may now get another answer.
func (q *queue) adopt(jobs []*job, policy *rbac.Policy, settling bool) {
	for _, e := range q.order {
		if e.provisional {
			e.raise(suspect)
		} else if e.answer.Err != nil {
			e.raise(unanswered)
		}
		e.provisional = false
	}
	q.adoptMethods(jobs, policy)
	for _, e := range q.order {
		e.provisional = e.provisional && settling
	}
}

// adoptMethods is adopt within one pass, where nothing needs another try.
func (q *queue) adoptMethods(jobs []*job, policy *rbac.Policy) {
	known := q.entries
	q.entries, q.order = make(map[access.ID]*entry, len(known)), nil
	for _, j := range jobs {
		for _, permission := range j.Component.Permissions {
			for _, question := range j.Questions(permission) {
				id := question.ID()
				if j.obstacle != nil || q.entries[id] != nil {
					continue
				}
				e := known[id]
				if e == nil {
					e = &entry{question: question, answer: access.Answer{Err: kube.ErrBackingOff}}
				}
				e.critical = access.Severity(permission) == report.Failing
				e.foresee(policy, permission.Forbidden)
				q.entries[id], q.order = e, append(q.order, e)
			}
		}
	}
}

func (e *entry) foresee(policy *rbac.Policy, forbidden bool) {
	now := unforeseen
	if policy != nil {
		now = notGranted
		if policy.Allows(e.question.As, e.question.Request) {
			now = granted
		}
	}
	switch turned := now != e.forecast && now != unforeseen && e.forecast != unforeseen; {
	case turned:
		e.raise(suspect)
		e.provisional = true
	case e.round == 0 && (now == granted) == forbidden:
		e.raise(suspect)
	case e.round == 0, now != e.forecast:
		e.raise(unanswered)
	}
	e.forecast = now
}

// ask sends at most budget of the questions that are due, or all if that is 0.
// It leaves the routine ones once isOvertaken, and reports whether some are left.
func (q *queue) ask(ctx context.Context, pass *access.Pass, budget int, isOvertaken func() bool) (more bool) {
	due := slices.DeleteFunc(slices.Clone(q.order), func(e *entry) bool { return e.due == answered })
	// Of routine questions the oldest go first, so that none waits for ever.
	slices.SortStableFunc(due, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(max(b.due, routineCritical), max(a.due, routineCritical)), cmp.Compare(a.round, b.round), cmp.Compare(b.due, a.due))
	})
	// A default plan is asked in one call, and so is seen whole from the first report on.
	if budget == 0 || len(due) <= max(minBudget, budget) {
		budget = len(due)
	}
	q.round++
	asked, progress := 0, false
	for asked < budget && (!progress || !isOvertaken()) {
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
	// The rest would fare no better, and their old answers must not outlive an outage.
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
		// A component may be as new as its grants.
		e.provisional = e.provisional || (e.round == 0 && e.forecast == granted && answer == access.Answer{})
		e.answer, e.round, e.due = answer, q.round, answered
		progress = progress || answer.Err == nil
	}
	return progress
}

func (q *queue) answer(question access.Question) access.Answer {
	return q.entries[question.ID()].answer
}

// refusedImpersonations returns the jobs whose subjects may not review themselves.
func (q *queue) refusedImpersonations(jobs []*job) []*job {
	return slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool {
		return j.Method != report.MethodImpersonate || j.obstacle != nil || !slices.ContainsFunc(j.Component.Permissions, func(p plan.Permission) bool {
			return slices.ContainsFunc(j.Questions(p), func(question access.Question) bool { return isRefusedReview(q.answer(question)) })
		})
	})
}
