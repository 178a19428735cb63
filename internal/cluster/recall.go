package cluster

import (
	"context"
	"reflect"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// open reads the history, once it is known which cluster this is, and starts to keep it.
func (c *Cluster) open(ctx context.Context, o Objects) []report.Result {
	name, isGiven := c.StateConfigMap, c.StateFile != "" || c.StateConfigMap != ""
	// Only an administrator can annotate a ClusterRole. A process that writes must be told where.
	if !isGiven && c.Interval == 0 && o.Policy != nil {
		name = o.Policy.HistoryName()
	}
	switch {
	case c.hasOpened || (name == "" && !isGiven):
		return nil
	case o.NamespacesErr != nil && !isGiven:
		return []report.Result{kube.SkipIfForbidden(exporterKey("history"), o.NamespacesErr)}
	case o.NamespacesErr != nil:
		return []report.Result{kube.RequestFailed(report.ExporterKey(), o.NamespacesErr)}
	}
	var stores []store
	if c.hasOpened = true; c.StateFile != "" {
		stores = append(stores, stateFile(c.StateFile))
	}
	if namespace, name, found := strings.Cut(name, "/"); found {
		stores = append(stores, &configMap{Ref: kube.Ref{Kind: kube.ConfigMap, Namespace: namespace, Name: name}, client: c.Client})
	}
	for _, s := range stores {
		k := &keeper{
			store: s, memory: &c.memory, logger: c.Logger, cluster: o.Namespaces["kube-system"].UID,
			writable: c.Interval > 0, isOptional: !isGiven, changed: make(chan struct{}, 1),
		}
		if _, _, err := k.sync(ctx); err != nil {
			parallel.Signal(k.changed)
		}
		c.mu.Lock()
		c.keepers = append(c.keepers, k)
		c.mu.Unlock()
		if k.writable {
			c.keeping.Go(func() { k.run(ctx, c.Interval, func() { parallel.Signal(c.recalled) }) })
		}
	}
	return nil
}

// describeHistory tells v which history it has, and what keeps the stores from being used.
func (c *Cluster) describeHistory(v *View) {
	var used []string
	for _, k := range c.keepers {
		if v.Results = append(v.Results, k.results...); k.holds || (k.writable && k.results == nil) {
			used = append(used, k.String())
		}
	}
	v.HasHistory, v.HistorySource = c.Interval > 0 || used != nil, strings.Join(used, " and ")
	switch {
	case used != nil:
	case c.Interval > 0:
		v.HistorySource = "only what this process has seen"
	default:
		v.HistorySource = "none, so a permission that a workload lost before this run may go unnoticed"
	}
}

func (c *Cluster) wakeKeepers() {
	for _, k := range c.keepers {
		parallel.Signal(k.changed)
	}
}

// StoredEpisodes returns the stored episodes, or nil before they have been read. The pointer changes when they do.
func (c *Cluster) StoredEpisodes() *[]lifecycle.Episode { return c.memory.recalled.Load() }

// StoreEpisodes has episodes stored. It never waits for the API server.
func (c *Cluster) StoreEpisodes(episodes []lifecycle.Episode) {
	if old := c.memory.episodes.Load(); (old == nil && len(episodes) > 0) || (old != nil && !reflect.DeepEqual(*old, episodes)) {
		c.memory.episodes.Store(&episodes)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.wakeKeepers()
	}
}
