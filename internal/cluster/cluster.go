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

// Source is all that readers get of a Cluster.
type Source interface {
	// View returns the latest one. It waits for the first under the current settings.
	View(ctx context.Context) *View
	// Subscribe returns a new channel that receives when there is a new View.
	Subscribe() chan struct{}
}

// Settings say which workloads matter. A reload replaces them whole.
type Settings interface {
	Watch() plan.Watch
	// Describes reports whether a profile knows an image, so that its pod template must be kept.
	Describes(image string) bool
}

// Options are what a Cluster works with.
type Options struct {
	Client *kube.Client
	// Interval is zero for a single look, which only reads the history.
	Interval time.Duration
	// StateFile and StateConfigMap, as namespace/name, keep the history across restarts. Either may be empty.
	StateFile, StateConfigMap string
	Now                       func() time.Time
	Logger                    *slog.Logger
}

// Cluster is a Source that follows an API server.
type Cluster struct {
	Options
	watcher    *watch.Watcher
	settings   atomic.Pointer[Settings]
	configured chan struct{}

	// These belong to Run. loaded are the settings under which the workloads were listed.
	lookups *lookups
	loaded  *Settings
	// hasOpened is set once it is known which cluster this is, and so its history has been looked for.
	hasOpened bool
	keeping   sync.WaitGroup

	memory memory
	// keepers are changed only by Run, under mu.
	keepers []*keeper
	// recalled receives when a keeper has news.
	recalled chan struct{}
	// stopped is closed when Run has returned.
	stopped chan struct{}

	mu   sync.Mutex
	view *View
	// ready is closed once view is under the current settings.
	ready       chan struct{}
	isReady     bool
	subscribers []chan struct{}
}

// New returns a cluster that has read nothing yet.
func New(o Options, settings Settings) *Cluster {
	c := &Cluster{
		Options: o, configured: make(chan struct{}, 1), ready: make(chan struct{}), loaded: &settings,
		recalled: make(chan struct{}, 1), stopped: make(chan struct{}),
		lookups: newLookups(o.Client, nil),
	}
	c.settings.Store(c.loaded)
	c.watcher = watch.New(o.Client, func(image string) bool { return (*c.settings.Load()).Describes(image) }, o.Logger)
	return c
}

// Configure takes up new settings.
func (c *Cluster) Configure(settings Settings) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.settings.Store(&settings); c.isReady {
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
		return unknown(ctx.Err())
	}
	return c.view
}

func unknown(err error) *View {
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
	defer c.keeping.Wait()
	for ticks := time.Tick(c.Interval); ctx.Err() == nil; {
		due := ticks
		if !c.publish(ctx) {
			due = nil
		}
		select {
		case <-ctx.Done():
		case <-c.watcher.Changed():
		case <-c.configured:
		case <-c.recalled:
		case <-due:
			c.lookups = newLookups(c.Client, c.lookups)
		}
	}
}

// Wait returns once Run has, and so has written the history for the last time.
func (c *Cluster) Wait() { <-c.stopped }

var errPanicked = errors.New("a bug in the exporter keeps it from following the cluster")

// publish reports whether the view can change while no object does.
func (c *Cluster) publish(ctx context.Context) (isDue bool) {
	settings := c.settings.Load()
	v := unknown(errPanicked)
	if caught := parallel.Catch(func() { v = c.look(ctx, settings) }); caught != nil {
		v.Results = []report.Result{report.InternalError(report.CheckDiscovery, caught.Message, caught.Stack)}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.view = v; !c.isReady && settings == c.settings.Load() {
		c.isReady = true
		close(c.ready)
	}
	for _, subscriber := range c.subscribers {
		parallel.Signal(subscriber)
	}
	return v.isDue || slices.ContainsFunc(v.Watched, func(a Account) bool { return a.Missing }) || len(v.Results) > 0 || c.loaded != settings
}

func (c *Cluster) look(ctx context.Context, settings *Settings) *View {
	if c.loaded != settings && c.watcher.ReloadWorkloads(ctx) == nil {
		c.loaded = settings
	}
	var o Objects
	o.Policy, o.PolicyErr = c.watcher.Policy(ctx)
	settling := c.watcher.Settling()
	o.Inventory, o.InventoryErr = c.watcher.Inventory(ctx)
	o.Namespaces, o.NamespacesErr = c.watcher.Namespaces(ctx)
	results := c.open(ctx, o)

	c.memory.Lock()
	defer c.memory.Unlock()
	before := c.memory.changes
	v := c.memory.Observe((*settings).Watch(), o, c.Now())
	c.lookups.refine(ctx, v, (*settings).Watch(), c.Interval > 0)
	c.memory.Judge(v)
	if c.memory.changes != before {
		c.wakeKeepers()
	}
	v.Settling, v.isDue, v.Results = settling, v.isDue || c.memory.isDue(), slices.Concat(results, v.Results, c.lookups.results())
	c.describeHistory(v)
	return v
}
