package access

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// workers is how many reviews are in flight at most.
	workers = 16
	// maxFailures is how many failed requests end a pass once the server has answered.
	maxFailures = 3
	// unreadyPause is the wait before a refusal is confirmed, where /readyz may not be read.
	unreadyPause = 500 * time.Millisecond
)

// Pass is one round of reviews with one client. Once the API server proves
// unreachable, hanging or overloaded, the pass sends nothing more and gives that
// error as every answer. Its methods must not be called concurrently.
type Pass struct {
	client *kube.Client

	mu       sync.Mutex
	answered bool
	failures int
	outage   error
}

// NewPass starts a round of reviews.
func NewPass(client *kube.Client) *Pass {
	return &Pass{client: client}
}

// Ask answers the questions, in their order. A server that is starting refuses
// what it will soon allow, so a refusal, of the request or of the review itself,
// stands only if the server is then ready and refuses again.
func (p *Pass) Ask(ctx context.Context, questions []Question) []Answer {
	answers := p.AskOnce(ctx, questions)
	var refused []int
	var again []Question
	for i, answer := range answers {
		if (!answer.Allowed && answer.Err == nil) || apierrors.IsForbidden(answer.Err) {
			refused, again = append(refused, i), append(again, questions[i])
		}
	}
	if len(refused) == 0 {
		return answers
	}
	if err := p.ready(ctx); err != nil {
		for _, i := range refused {
			answers[i] = Answer{Err: err}
		}
		return answers
	}
	for i, answer := range p.AskOnce(ctx, again) {
		answers[refused[i]] = answer
	}
	return answers
}

// AskOnce is Ask without the confirmation, for refusals that raise no alarm.
func (p *Pass) AskOnce(ctx context.Context, questions []Question) []Answer {
	// Send the first review alone, and then the first of each sender, so that an outage or a missing
	// permission to review costs only one request.
	firstOf := map[string]int{}
	var firsts, rest []int
	for i, question := range questions {
		if _, seen := firstOf[question.sender()]; !seen {
			firstOf[question.sender()] = i
			firsts = append(firsts, i)
		}
	}
	answers := make([]Answer, len(questions))
	alone := min(1, len(firsts))
	p.sendAll(ctx, questions, answers, firsts[:alone])
	p.sendAll(ctx, questions, answers, firsts[alone:])
	for i, question := range questions {
		if first := firstOf[question.sender()]; apierrors.IsForbidden(answers[first].Err) {
			answers[i] = answers[first]
		} else if i != first {
			rest = append(rest, i)
		}
	}
	p.sendAll(ctx, questions, answers, rest)
	return answers
}

// sendAll fills in the answers at the given indexes.
func (p *Pass) sendAll(ctx context.Context, questions []Question, answers []Answer, indexes []int) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	parallel.For(workers, len(indexes), func(n int) {
		i := indexes[n]
		if answers[i].Err = p.ended(); answers[i].Err != nil {
			return
		}
		answers[i] = questions[i].send(ctx, p.client)
		if outage := p.record(answers[i].Err); outage != nil {
			answers[i].Err = outage
			abandon()
		}
	})
}

// ended returns the error that ended the pass, or nil.
func (p *Pass) ended() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.outage
}

// record counts how a request went. If it failed and the pass has ended, it
// returns the error that ended the pass.
func (p *Pass) record(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil || ConcernsOneQuestion(err) {
		p.answered = true
		return nil
	}
	p.failures++
	if p.outage == nil && (!p.answered || p.failures >= maxFailures) {
		p.outage = err
	}
	return p.outage
}

// ConcernsOneQuestion reports whether the error of an Answer is about that
// question alone, and is no sign of an outage.
func ConcernsOneQuestion(err error) bool {
	return errors.Is(err, ErrEvaluation) || errors.Is(err, kube.ErrBackingOff) ||
		apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// ready returns an error unless the API server is ready, or /readyz may not be read.
func (p *Pass) ready(ctx context.Context) error {
	if err := p.ended(); err != nil {
		return err
	}
	switch err := readiness(ctx, p.client); {
	case err == nil, errors.Is(err, ErrNotReady):
		return err
	case errors.Is(err, errReadinessUnknown):
		// The lost grant under review may also be why /readyz is refused, so the
		// pass goes on. The pause gives a server that is starting time to finish.
		select {
		case <-time.After(unreadyPause):
		case <-ctx.Done():
		}
		return nil
	default:
		_ = p.record(err) // The caller needs err whether or not it ends the pass.
		return err
	}
}

// May asks whether the client's own credential allows request. A refusal is not confirmed.
func (p *Pass) May(ctx context.Context, request report.Request) Answer {
	return p.AskOnce(ctx, []Question{{Method: report.MethodCredential, Request: request}})[0]
}
