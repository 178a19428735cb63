// Package rbacwatch keeps a current copy of the cluster's roles and bindings,
// and says when it changes.
package rbacwatch

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// Watcher is safe for concurrent use. Call either Run or Load.
type Watcher struct {
	logger   *slog.Logger
	stores   []*store
	notifier *notifier
	// attempted is closed once every kind is listed, or one has failed.
	attempted     chan struct{}
	markAttempted func()

	// mu guards the fields below, and the contents of the stores.
	mu sync.Mutex
	// policy is nil when it must be built again.
	policy  *rbac.Policy
	failing bool
	// departed holds deleted roles for as long as a binding names them.
	departed map[rbac.Ref]*rbac.Role
}

// New returns a watcher that has read nothing yet.
func New(client *kube.Client, logger *slog.Logger) *Watcher {
	w := &Watcher{logger: logger, notifier: newNotifier(), attempted: make(chan struct{}), departed: map[rbac.Ref]*rbac.Role{}}
	w.markAttempted = sync.OnceFunc(func() { close(w.attempted) })
	for _, kind := range kinds() {
		w.stores = append(w.stores, &store{kind: kind, client: client, watcher: w})
	}
	return w
}

// Run follows the cluster until ctx ends. It gets over a fault within about an interval.
func (w *Watcher) Run(ctx context.Context, interval time.Duration) {
	var group sync.WaitGroup
	for _, s := range w.stores {
		group.Go(func() { s.follow(ctx, interval) })
	}
	w.notifier.run(ctx)
	group.Wait()
}

// Load reads the policy once. Policy returns its error too.
func (w *Watcher) Load(ctx context.Context) error {
	for _, s := range w.stores {
		if err := s.load(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Policy returns the current policy, or the *kube.RequestError that keeps it
// from being known. It waits a while for the first attempt to read it.
func (w *Watcher) Policy(ctx context.Context) (*rbac.Policy, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	select {
	case <-w.attempted:
	case <-ctx.Done():
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.failure(); err != nil {
		return nil, err
	}
	if s := w.unlisted(); s != nil {
		return nil, &kube.RequestError{Need: s.need("list"), Err: context.DeadlineExceeded}
	}
	if w.policy == nil {
		w.policy = w.build()
	}
	return w.policy, nil
}

// Subscribe returns a new channel that receives when the policy has changed,
// been lost or been regained. The last change is followed by one more signal,
// because the API server's authorizer may learn of it later than we do.
func (w *Watcher) Subscribe() chan struct{} {
	return w.notifier.subscribe()
}

// Settling reports whether subscribers are still due a signal for a change that
// Policy already shows.
func (w *Watcher) Settling() bool {
	return w.notifier.isDue()
}

// update runs change, which reports whether it altered any object, on the stores.
func (w *Watcher) update(change func() bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed := change()
	if changed {
		w.policy = nil
	}
	err := w.failure()
	if err != nil || w.unlisted() == nil {
		w.markAttempted()
	}
	switch {
	case err != nil && !w.failing:
		w.logger.Warn("Cannot read RBAC objects", "err", err)
		w.notifier.touch()
	case err == nil && w.failing:
		w.logger.Info("Reading RBAC objects again")
		w.notifier.touch()
	case err == nil && changed:
		w.notifier.touch()
	}
	w.failing = err != nil
}

func (w *Watcher) failure() error {
	for _, s := range w.stores {
		if s.listErr != nil {
			return s.listErr
		}
		if s.watchErr != nil {
			return s.watchErr
		}
	}
	return nil
}

func (w *Watcher) unlisted() *store {
	for _, s := range w.stores {
		if s.entries == nil {
			return s
		}
	}
	return nil
}

func (w *Watcher) build() *rbac.Policy {
	var roles []*rbac.Role
	var bindings []*rbac.Binding
	for _, s := range w.stores {
		for _, e := range s.entries {
			if e.role != nil {
				roles = append(roles, e.role)
			} else {
				bindings = append(bindings, e.binding)
			}
		}
	}
	policy := rbac.NewPolicy(roles, bindings, slices.Collect(maps.Values(w.departed))...)
	maps.DeleteFunc(w.departed, func(ref rbac.Ref, _ *rbac.Role) bool { return policy.Departed(ref) == nil })
	return policy
}
