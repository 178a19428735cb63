package watch

import (
	"context"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// group is a set of kinds that are read together, and that fail together.
type group struct {
	// what names the objects in the log.
	what    string
	watcher *Watcher
	stores  []*store
	// attempted is closed once every kind is listed, or one has failed.
	attempted     chan struct{}
	markAttempted func()

	// mu guards the fields below, and the contents of the stores.
	mu sync.Mutex
	// changed is set if the stores have changed since the last read.
	changed bool
	// failing is why the objects cannot be read, or empty.
	failing report.Reason
}

func (w *Watcher) newGroup(what string, kinds []kind) *group {
	g := &group{what: what, watcher: w, attempted: make(chan struct{})}
	g.markAttempted = sync.OnceFunc(func() { close(g.attempted) })
	for _, kind := range kinds {
		g.stores = append(g.stores, &store{kind: kind, group: g})
	}
	return g
}

// load lists every kind once. It stops at the first failure, since the rest would fail too.
func (g *group) load(ctx context.Context) error {
	for _, s := range g.stores {
		if err := s.load(ctx); err != nil && !s.isUnserved(err) {
			return err
		}
	}
	return nil
}

// read waits at most timeout for the first attempt. It then calls use with the stores locked, or returns the
// *kube.RequestError that keeps them from being read.
func (g *group) read(ctx context.Context, timeout time.Duration, use func(changed bool)) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case <-g.attempted:
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.failure(); err != nil {
		return err
	}
	if s := g.unlisted(); s != nil {
		return &kube.RequestError{Need: s.need("list"), Err: context.DeadlineExceeded}
	}
	use(g.changed)
	g.changed = false
	return nil
}

// update runs change with the stores locked. change reports whether it altered any object.
func (g *group) update(change func() bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	changed := change()
	g.changed = g.changed || changed
	err := g.failure()
	if err != nil || g.unlisted() == nil {
		g.markAttempted()
	}
	var failing report.Reason
	if err != nil {
		failing = kube.ReasonFor(err)
	}
	switch logger := g.watcher.logger; {
	case err != nil && g.failing == "":
		logger.Warn("Cannot read objects", "objects", g.what, "err", err)
	case err == nil && g.failing != "":
		logger.Info("Reading objects again", "objects", g.what)
	}
	if failing != g.failing || (err == nil && changed) {
		g.watcher.notifier.touch()
	}
	g.failing = failing
}

func (g *group) failure() error {
	for _, s := range g.stores {
		if s.listErr != nil && !s.isUnserved(s.listErr) {
			return s.listErr
		}
		if s.watchErr != nil {
			return s.watchErr
		}
	}
	return nil
}

func (g *group) unlisted() *store {
	for _, s := range g.stores {
		if s.entries == nil && s.listErr == nil {
			return s
		}
	}
	return nil
}
