package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var errInterrupted = errors.New("interrupted")

// scope is what an engine needs, and the means by which it asks.
type scope struct {
	engine.Options
	// These are nil in the node scope.
	client  *kube.Client
	cluster *cluster.Cluster
}

// newScope returns the scope that the flags name. With no interval it is checked
// once. Its watches last until ctx ends.
func newScope(ctx context.Context, o *options, interval time.Duration, settings func() *discover.Settings, ledger *refusal.AuditTracker) (*scope, error) {
	distributions, err := profile.Distributions()
	if err != nil {
		return nil, err
	}
	fs, continuous := host.New(o.hostRoot).WaitingForWrites(), interval > 0
	s := &scope{Options: engine.Options{Interval: interval, Cluster: o.clusterName, Now: time.Now, Logger: o.logger}}
	if o.scope == scopeNode {
		node := discover.NodeOptions{Name: o.nodeName, Distribution: o.distribution, Agent: discover.Agent(o.agent)}
		s.Planner = discover.NewNode(fs, distributions, node, settings)
		s.Checks, s.Jitter, s.StartJitter = check.OfNode(fs, continuous, ledger), continuous, o.startJitter
		return s, nil
	}
	if s.client, err = o.open(); err != nil {
		return nil, err
	}
	s.Cluster = o.nameOf(s.client)
	s.cluster = follow(ctx, o, s.client, interval, settings())
	s.Episodes, s.Planner = s.cluster, discover.NewCluster(s.client, s.cluster, distributions, settings)
	s.Checks = check.OfCluster(fs, s.client, s.cluster, continuous, ledger)
	if o.readsLifetimes {
		s.Checks = append(s.Checks, check.OfLifetimes(s.client, s.cluster)...)
	}
	if o.onlyCertificates {
		s.Checks = slices.DeleteFunc(s.Checks, func(c engine.Check) bool { return !report.ReadsCertificates(c.Name()) })
	}
	return s, nil
}

// follow reads the cluster until ctx ends, or once if there is no interval.
func follow(ctx context.Context, o *options, client *kube.Client, interval time.Duration, settings *discover.Settings) *cluster.Cluster {
	c := cluster.New(cluster.Options{
		Client: client, Interval: interval, StateFile: o.stateFile, StateConfigMap: o.stateConfigMap, Now: time.Now, Logger: o.logger,
	}, settings)
	go c.Run(ctx)
	return c
}

// round is a scope that has been checked once.
type round struct {
	*scope
	plan   *plan.Plan
	report *report.Report
}

// checkOnce checks what amend, which may be nil, makes of the plan.
func checkOnce(ctx context.Context, o *options, settings *discover.Settings, amend amendment) (*round, error) {
	s, err := newScope(ctx, o, 0, func() *discover.Settings { return settings }, nil)
	if err != nil {
		return nil, err
	}
	if amend != nil {
		s.Planner = amended{s, s.Planner, amend}
	}
	checks := engine.New(s.Options)
	show := showProgress
	if o.isFleet() {
		show = func(string) {} // The fleet counts clusters instead.
	}
	found := checks.Once(ctx, func(done, total int) { show(fmt.Sprintf("Checking: %d of %d done", done, total)) })
	show("")
	if ctx.Err() != nil {
		return nil, errInterrupted
	}
	logPanics(o, found)
	return &round{scope: s, plan: checks.Plan(), report: found}, nil
}

// amendment takes nil for the view in the node scope.
type amendment func(*plan.Plan, *cluster.View) *plan.Plan

type amended struct {
	scope   *scope
	planner engine.Planner
	amend   amendment
}

func (a amended) Plan(ctx context.Context) (*plan.Plan, report.Findings) {
	p, findings := a.planner.Plan(ctx)
	if a.scope.cluster == nil {
		return a.amend(p, nil), findings
	}
	return a.amend(p, a.scope.cluster.View(ctx)), findings
}

// logPanics writes the stacks that a one-off command's report leaves out.
func logPanics(o *options, r *report.Report) {
	for _, result := range r.Results {
		if panicked, ok := report.FaultOf[report.Panicked](result); ok {
			o.logger.Error("Internal error", "check", result.Check, "detail", result.Message, "stack", panicked.Stack)
		}
	}
}
