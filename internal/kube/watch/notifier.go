package watch

import (
	"context"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
)

const (
	// settleTime is how long changes must pause before a signal, so that a role that is deleted and recreated in
	// one go is never seen missing.
	settleTime = 250 * time.Millisecond
	// maxDelay limits the wait for that pause.
	maxDelay = time.Second
	// followUp is the time between the signal for the last change and one more signal.
	followUp = time.Second
)

// notifier turns bursts of changes into few signals. It never waits for their reader.
type notifier struct {
	touched, settled chan struct{}

	mu sync.Mutex
	// due is set from a change until its follow-up is sent.
	due bool
}

func newNotifier() *notifier {
	return &notifier{touched: make(chan struct{}, 1), settled: make(chan struct{}, 1)}
}

func (n *notifier) touch() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.due = true
	parallel.Signal(n.touched)
}

func (n *notifier) isDue() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.due
}

func (n *notifier) run(ctx context.Context) {
	var settled, overdue, again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.touched:
			settled, again = time.After(settleTime), nil
			if overdue == nil {
				overdue = time.After(maxDelay)
			}
			continue
		case <-again:
			n.broadcast(true)
			continue
		case <-settled:
		case <-overdue:
		}
		settled, overdue, again = nil, nil, time.After(followUp)
		n.broadcast(false)
	}
}

func (n *notifier) broadcast(last bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.due = !last || len(n.touched) > 0
	parallel.Signal(n.settled)
}
