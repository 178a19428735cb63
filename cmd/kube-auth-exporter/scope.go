package main

import (
	"context"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/apiserver"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/apiservice"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/binding"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/certificate"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/csr"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/event"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/openshift"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/permission"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/required"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/webhook"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbacwatch"
)

// lifetime says whether an engine is run once, or kept running.
type lifetime int

const (
	once lifetime = iota
	continuous
)

// newEngine wires a scope's planner and checks. Its watches last until ctx ends.
func newEngine(ctx context.Context, o *options, life lifetime, settings func() *discover.Settings) (*engine.Engine, error) {
	if o.scope == scopeNode {
		return newNodeEngine(o, life, settings)
	}
	restConfig, err := kube.LoadConfig(o.kubeconfig, o.context)
	if err != nil {
		return nil, err
	}
	client, err := kube.New(restConfig, o.qps)
	if err != nil {
		return nil, err
	}
	rbac := rbacwatch.New(client, o.logger)
	if life == continuous {
		go rbac.Run(ctx)
	} else {
		go rbac.Load(ctx) //nolint:errcheck // Whoever asks for the policy gets the error.
	}

	fs := hostfs.New(o.hostRoot)
	return engine.New(engine.Options{
		Planner: discover.NewCluster(client, rbac, settings, o.logger),
		Checks: []engine.Check{
			// First, so that its fuller account of a binding wins over that of permission.
			binding.New(fs, client, rbac),
			permission.New(fs, client, rbac),
			credential.NewInCluster(fs, time.Now),
			certificate.New(fs, client, time.Now),
			certificate.NewServed(fs, time.Now),
			required.New(fs, client),
			openshift.New(client, time.Now),
			event.New(client, time.Now),
			apiserver.New(client, time.Now),
			csr.New(client, time.Now),
			webhook.New(client, time.Now),
			apiservice.New(client, time.Now),
		},
		Interval: o.interval,
		Now:      time.Now,
		Logger:   o.logger,
	}), nil
}

// newNodeEngine has no client of its own: it reaches the API server only with
// the credentials that it finds.
func newNodeEngine(o *options, life lifetime, settings func() *discover.Settings) (*engine.Engine, error) {
	distributions, err := profile.Distributions()
	if err != nil {
		return nil, err
	}
	fs := hostfs.New(o.hostRoot)
	credentials := credential.New(fs, time.Now)
	if life == continuous {
		credentials = credential.NewPaced(fs, time.Now)
	}
	return engine.New(engine.Options{
		Planner: discover.NewNode(fs, distributions, discover.NodeOptions{Name: o.nodeName, Distribution: o.distribution}, settings),
		Checks: []engine.Check{
			credentials,
			discover.WithoutRevisions(certificate.New(fs, nil, time.Now)),
			certificate.NewServed(fs, time.Now),
			required.New(fs, nil),
		},
		Interval: o.interval,
		Jitter:   life == continuous,
		Now:      time.Now,
		Logger:   o.logger,
	}), nil
}
