package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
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
	watcher *watch.Watcher
	roster  *discover.Roster
}

// newScope returns the scope that the flags name. With no interval it is checked
// once. Its watches last until ctx ends.
func newScope(ctx context.Context, o *options, interval time.Duration, settings func() *discover.Settings, ledger *refusal.Ledger) (*scope, error) {
	distributions, err := profile.Distributions()
	if err != nil {
		return nil, err
	}
	fs, continuous := host.New(o.hostRoot).Patient(), interval > 0
	s := &scope{Options: engine.Options{Interval: interval, Cluster: o.clusterName, Now: time.Now, Logger: o.logger}}
	if o.scope == scopeNode {
		s.Planner = discover.NewNode(fs, distributions, discover.NodeOptions{Name: o.nodeName, Distribution: o.distribution}, settings)
		s.Checks, s.Jitter, s.StartJitter = check.OfNode(fs, continuous, ledger), continuous, o.startJitter
		return s, nil
	}
	if s.client, err = kube.Open(o.kubeconfig, o.context, o.qps); err != nil {
		return nil, err
	}
	s.Cluster = o.nameOf(s.client)
	s.watcher, s.roster = watch.New(s.client, func(image string) bool { return settings().Describes(image) }, o.logger), &discover.Roster{}
	if continuous {
		go s.watcher.Run(ctx, interval)
	} else {
		go s.watcher.Load(ctx) //nolint:errcheck // Whoever asks for the policy gets the error.
	}
	s.Planner = discover.NewCluster(s.client, s.watcher, s.roster, distributions, settings, o.logger)
	s.Checks = check.OfCluster(fs, needs.NewTracker(needs.Options{
		Client: s.client, Watcher: s.watcher, Roster: s.roster, StateFile: o.stateFile, Continuous: continuous, Now: time.Now, Logger: o.logger,
	}), ledger)
	return s, nil
}

// round is a scope that has been checked once.
type round struct {
	*scope
	plan   *plan.Plan
	report *report.Report
}

// checkOnce checks what amend, which may be nil, makes of the plan.
func checkOnce(ctx context.Context, o *options, settings *discover.Settings, amend func(*plan.Plan) *plan.Plan) (*round, error) {
	s, err := newScope(ctx, o, 0, func() *discover.Settings { return settings }, nil)
	if err != nil {
		return nil, err
	}
	if amend != nil {
		s.Planner = amended{s.Planner, amend}
	}
	checks := engine.New(s.Options)
	found := checks.Once(ctx, func(done, total int) { showProgress(fmt.Sprintf("Checking: %d of %d done", done, total)) })
	showProgress("")
	if ctx.Err() != nil {
		return nil, errInterrupted
	}
	return &round{scope: s, plan: checks.Plan(), report: found}, nil
}

type amended struct {
	planner engine.Planner
	amend   func(*plan.Plan) *plan.Plan
}

func (a amended) Plan(ctx context.Context) (*plan.Plan, report.Findings) {
	p, findings := a.planner.Plan(ctx)
	return a.amend(p), findings
}
