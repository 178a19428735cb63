package cluster

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Source is the read-only side of a Cluster.
type Source interface {
	// View returns the latest view. It waits for the first view that uses the current settings.
	View(ctx context.Context) *View
	// Subscribe returns a new channel that receives when there is a new View.
	Subscribe() chan struct{}
}

// Settings say which workloads matter. A reload replaces them whole.
type Settings interface {
	Watch() plan.Watch
	// Describes reports whether a profile matches an image. Pod templates are kept only for such images.
	Describes(image string) bool
}

// Options configure a Cluster.
type Options struct {
	Client *kube.Client
	// Interval is zero to read the cluster once. The history is then read but not written.
	Interval time.Duration
	// StateFile and StateConfigMap, as namespace/name, keep the history across restarts. Either may be empty.
	StateFile, StateConfigMap string
	Now                       func() time.Time
	Logger                    *slog.Logger
}

// Cluster is a Source that watches an API server.
type Cluster struct {
	Options
	watcher    *watch.Watcher
	settings   atomic.Pointer[Settings]
	configured chan struct{}

	// Only Run uses these fields.
	lookups *lookups
	// loaded are the settings with which the workloads were last listed.
	loaded *Settings
	// storesOpened is set once the cluster's UID is known and its stored history has been looked for.
	storesOpened bool
	syncing      sync.WaitGroup

	shared sharedState
	// syncers are changed only by Run, under mu.
	syncers []*syncer
	// storeChanged receives when a syncer has merged stored state, or has different results.
	storeChanged chan struct{}
	// stopped is closed when Run has returned.
	stopped chan struct{}

	mu   sync.Mutex
	view *View
	// ready is closed once view reflects the current settings.
	ready       chan struct{}
	isReady     bool
	subscribers []chan struct{}
}

// New returns a cluster that has read nothing yet.
func New(o Options, settings Settings) *Cluster {
	c := &Cluster{
		Options: o, configured: make(chan struct{}, 1), ready: make(chan struct{}), loaded: &settings,
		storeChanged: make(chan struct{}, 1), stopped: make(chan struct{}),
		lookups: newLookups(o.Client, nil),
	}
	c.settings.Store(c.loaded)
	c.watcher = watch.New(o.Client, func(image string) bool { return (*c.settings.Load()).Describes(image) }, o.Logger)
	return c
}

// Configure replaces the settings.
func (c *Cluster) Configure(settings Settings) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settings.Store(&settings)
	if c.isReady {
		c.ready, c.isReady = make(chan struct{}), false
	}
	parallel.Signal(c.configured)
}

// View implements Source.
func (c *Cluster) View(ctx context.Context) *View {
	c.mu.Lock()
	ready := c.ready
	c.mu.Unlock()
	select {
	case <-ready:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.view == nil {
		return unknownView(ctx.Err())
	}
	return c.view
}

func unknownView(err error) *View {
	return &View{Objects: Objects{PolicyErr: err, InventoryErr: err, NamespacesErr: err}}
}

// Subscribe implements Source.
func (c *Cluster) Subscribe() chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subscribers = append(c.subscribers, make(chan struct{}, 1))
	return c.subscribers[len(c.subscribers)-1]
}

// Run publishes views until ctx ends, or just one if there is no interval.
func (c *Cluster) Run(ctx context.Context) {
	defer close(c.stopped)
	if c.Interval == 0 {
		_ = c.watcher.Load(ctx) // The view has its errors.
		c.publish(ctx)
		return
	}
	go c.watcher.Run(ctx, c.Interval)
	defer c.syncing.Wait()
	for ticks := time.Tick(c.Interval); ctx.Err() == nil; {
		due := ticks
		if !c.publish(ctx) {
			due = nil
		}
		select {
		case <-ctx.Done():
		case <-c.watcher.Changed():
		case <-c.configured:
		case <-c.storeChanged:
		case <-due:
			c.lookups = newLookups(c.Client, c.lookups)
		}
	}
}

// Wait blocks until Run has returned, and so has written the history for the last time.
func (c *Cluster) Wait() { <-c.stopped }

var errPanicked = errors.New("a bug in the exporter stops it from watching the cluster")

// publish builds and publishes a view. It reports whether the view must be rebuilt at the next interval even
// if no object changes.
func (c *Cluster) publish(ctx context.Context) (isDue bool) {
	settings := c.settings.Load()
	v := unknownView(errPanicked)
	if caught := parallel.Catch(func() { v = c.buildView(ctx, settings) }); caught != nil {
		v.Results = []report.Result{report.InternalError(report.CheckDiscovery, caught.Message, caught.Stack)}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.view = v
	if !c.isReady && settings == c.settings.Load() {
		c.isReady = true
		close(c.ready)
	}
	for _, subscriber := range c.subscribers {
		parallel.Signal(subscriber)
	}
	lacksAccount := slices.ContainsFunc(v.Watched, func(a Account) bool { return a.Missing })
	return v.isDue || lacksAccount || len(v.Results) > 0 || c.loaded != settings
}

func (c *Cluster) buildView(ctx context.Context, settings *Settings) *View {
	if c.loaded != settings && c.watcher.ReloadWorkloads(ctx) == nil {
		c.loaded = settings
	}
	var o Objects
	o.Policy, o.PolicyErr = c.watcher.Policy(ctx)
	settling := c.watcher.Settling()
	o.Inventory, o.InventoryErr = c.watcher.Inventory(ctx)
	o.Namespaces, o.NamespacesErr = c.watcher.Namespaces(ctx)
	results := c.openStores(ctx, o)

	c.shared.Lock()
	defer c.shared.Unlock()
	before := c.shared.changes
	v := c.shared.Observe((*settings).Watch(), o, c.Now())
	c.lookups.refine(ctx, v, (*settings).Watch(), c.Interval > 0)
	c.shared.Judge(v)
	if c.shared.changes != before {
		c.wakeSyncers()
	}
	v.Settling = settling
	v.isDue = v.isDue || c.shared.isDue()
	v.Results = slices.Concat(results, v.Results, c.lookups.results())
	c.describeHistory(v)
	return v
}
