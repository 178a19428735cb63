package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/scope"
)

var errInterrupted = errors.New("interrupted")

// newScope returns the scope that the flags name. With no interval it is checked once.
func newScope(ctx context.Context, o *options, interval time.Duration, settings func() *discover.Settings) (*scope.Scope, error) {
	shared := scope.Options{HostRoot: o.hostRoot, Settings: settings, Interval: interval, StartJitter: o.startJitter, Logger: o.logger}
	if o.scope == scopeNode {
		return scope.Node(shared, discover.NodeOptions{Name: o.nodeName, Distribution: o.distribution})
	}
	config, err := kube.LoadConfig(o.kubeconfig, o.context)
	if err != nil {
		return nil, err
	}
	return scope.Cluster(ctx, shared, config, o.qps)
}

// round is a scope that has been checked once.
type round struct {
	*scope.Scope
	plan   *plan.Plan
	report *report.Report
}

// checkOnce checks what amend, which may be nil, makes of the plan.
func checkOnce(ctx context.Context, o *options, settings *discover.Settings, amend func(*plan.Plan) *plan.Plan) (*round, error) {
	s, err := newScope(ctx, o, 0, func() *discover.Settings { return settings })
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
	return &round{Scope: s, plan: checks.Plan(), report: found}, nil
}

type amended struct {
	planner engine.Planner
	amend   func(*plan.Plan) *plan.Plan
}

func (a amended) Plan(ctx context.Context) (*plan.Plan, report.Findings) {
	p, findings := a.planner.Plan(ctx)
	return a.amend(p), findings
}
