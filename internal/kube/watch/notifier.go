package watch

import (
	"context"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
)

const (
	// quiet is how long changes must pause, so that a role that is deleted and
	// created again in one go is not seen half-way.
	quiet = 250 * time.Millisecond
	// patience bounds the wait for that pause.
	patience = time.Second
	// followUp is the time from the signal for the last change to one more.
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
			settled, again = time.After(quiet), nil
			if overdue == nil {
				overdue = time.After(patience)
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
