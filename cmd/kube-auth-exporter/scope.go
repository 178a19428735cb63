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

// scope is the options of an engine, with the connection to the cluster that its checks use.
type scope struct {
	engine.Options
	// These are nil in the node scope.
	client  *kube.Client
	cluster *cluster.Cluster
}

// newScope returns the scope that the flags name. An interval of zero means that it is checked once. Its
// watches last until ctx ends.
func newScope(
	ctx context.Context, o *options, interval time.Duration,
	settings func() *discover.Settings, audit *refusal.AuditTracker,
) (*scope, error) {
	distributions, err := profile.Distributions()
	if err != nil {
		return nil, err
	}
	fs, continuous := host.New(o.hostRoot).WaitingForWrites(), interval > 0
	s := &scope{Options: engine.Options{Interval: interval, Cluster: o.clusterName, Now: time.Now, Logger: o.logger}}
	if o.scope == scopeNode {
		node := discover.NodeOptions{Name: o.nodeName, Distribution: o.distribution, Agent: discover.Agent(o.agent)}
		s.Planner = discover.NewNode(fs, distributions, node, settings)
		s.Checks = check.OfNode(fs, continuous, audit)
		s.Jitter, s.StartJitter = continuous, o.startJitter
		return s, nil
	}
	if s.client, err = o.open(); err != nil {
		return nil, err
	}
	s.Cluster = o.nameOf(s.client)
	s.cluster = startCluster(ctx, o, s.client, interval, settings())
	s.Episodes, s.Planner = s.cluster, discover.NewCluster(s.client, s.cluster, distributions, settings)
	s.Checks = check.OfCluster(fs, s.client, s.cluster, continuous, audit)
	if o.readsLifetimes {
		s.Checks = append(s.Checks, check.OfLifetimes(s.client, s.cluster)...)
	}
	if o.onlyCertificates {
		s.Checks = slices.DeleteFunc(s.Checks, func(c engine.Check) bool { return !report.ReadsCertificates(c.Name()) })
	}
	return s, nil
}

// startCluster watches the cluster until ctx ends, or reads it once if the interval is zero.
func startCluster(
	ctx context.Context, o *options, client *kube.Client, interval time.Duration, settings *discover.Settings,
) *cluster.Cluster {
	c := cluster.New(cluster.Options{
		Client: client, Interval: interval, Now: time.Now, Logger: o.logger,
		StateFile: o.stateFile, StateConfigMap: o.stateConfigMap,
	}, settings)
	go c.Run(ctx)
	return c
}

// checkedScope is a scope that has been checked once.
type checkedScope struct {
	*scope
	plan   *plan.Plan
	report *report.Report
}

// checkOnce runs every check once. If amend is not nil, it changes the plan first.
func checkOnce(ctx context.Context, o *options, amend amendment) (*checkedScope, error) {
	s, err := newScope(ctx, o, 0, o.fixedSettings, nil)
	if err != nil {
		return nil, err
	}
	if amend != nil {
		s.Planner = amendedPlanner{s.Planner, s.cluster, amend}
	}
	checks := engine.New(s.Options)
	show := showProgress
	if o.isFleet() {
		show = func(string) {} // The fleet shows its own progress, by cluster.
	}
	found := checks.Once(ctx, func(done, total int) { show(fmt.Sprintf("Checking: %d of %d done", done, total)) })
	show("")
	if ctx.Err() != nil {
		return nil, errInterrupted
	}
	logPanics(o, found)
	return &checkedScope{scope: s, plan: checks.Plan(), report: found}, nil
}

// amendment returns a changed plan. The View is nil in the node scope.
type amendment func(*plan.Plan, *cluster.View) *plan.Plan

type amendedPlanner struct {
	planner engine.Planner
	cluster *cluster.Cluster
	amend   amendment
}

func (a amendedPlanner) Plan(ctx context.Context) (*plan.Plan, report.Findings) {
	p, findings := a.planner.Plan(ctx)
	if a.cluster == nil {
		return a.amend(p, nil), findings
	}
	return a.amend(p, a.cluster.View(ctx)), findings
}

// logPanics logs the stack of each internal error in r, because the printed report leaves stacks out.
func logPanics(o *options, r *report.Report) {
	for _, result := range r.Results {
		if panicked, ok := report.FaultOf[report.Panicked](result); ok {
			o.logger.Error("Internal error", "check", result.Check, "detail", result.Message, "stack", panicked.Stack)
		}
	}
}
