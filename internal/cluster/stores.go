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

// openStores reads the stored history once the cluster's UID is known, and starts the syncers.
func (c *Cluster) openStores(ctx context.Context, o Objects) []report.Result {
	name, isGiven := c.StateConfigMap, c.StateFile != "" || c.StateConfigMap != ""
	// A single run may take the name from a ClusterRole's annotation, which only an administrator can set. A
	// process that writes the history needs a flag.
	if !isGiven && c.Interval == 0 && o.Policy != nil {
		name = o.Policy.HistoryName()
	}
	switch {
	case c.storesOpened || (name == "" && !isGiven):
		return nil
	case o.NamespacesErr != nil && !isGiven:
		return []report.Result{kube.SkipIfForbidden(exporterKey("history"), o.NamespacesErr)}
	case o.NamespacesErr != nil:
		return []report.Result{kube.RequestFailed(report.ExporterKey(), o.NamespacesErr)}
	}
	var stores []store
	c.storesOpened = true
	if c.StateFile != "" {
		stores = append(stores, stateFile(c.StateFile))
	}
	if namespace, name, found := strings.Cut(name, "/"); found {
		ref := kube.Ref{Kind: kube.ConfigMap, Namespace: namespace, Name: name}
		stores = append(stores, &configMap{Ref: ref, client: c.Client})
	}
	for _, store := range stores {
		s := &syncer{
			store: store, shared: &c.shared, logger: c.Logger, cluster: o.Namespaces["kube-system"].UID,
			writable: c.Interval > 0, isOptional: !isGiven, changed: make(chan struct{}, 1),
		}
		if _, _, err := s.sync(ctx); err != nil {
			parallel.Signal(s.changed)
		}
		c.mu.Lock()
		c.syncers = append(c.syncers, s)
		c.mu.Unlock()
		if s.writable {
			c.syncing.Go(func() { s.run(ctx, c.Interval, func() { parallel.Signal(c.storeChanged) }) })
		}
	}
	return nil
}

// describeHistory records in v where its history comes from, and any problems with the stores.
func (c *Cluster) describeHistory(v *View) {
	var used []string
	for _, s := range c.syncers {
		v.Results = append(v.Results, s.results...)
		if s.hadHistory || (s.writable && s.results == nil) {
			used = append(used, s.String())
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

func (c *Cluster) wakeSyncers() {
	for _, s := range c.syncers {
		parallel.Signal(s.changed)
	}
}

// StoredEpisodes returns the stored episodes, or nil before they have been read. The pointer changes when they do.
func (c *Cluster) StoredEpisodes() *[]lifecycle.Episode { return c.shared.loadedEpisodes.Load() }

// StoreEpisodes schedules episodes to be stored. It never waits for the API server.
func (c *Cluster) StoreEpisodes(episodes []lifecycle.Episode) {
	old := c.shared.episodes.Load()
	if (old == nil && len(episodes) > 0) || (old != nil && !reflect.DeepEqual(*old, episodes)) {
		c.shared.episodes.Store(&episodes)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.wakeSyncers()
	}
}
