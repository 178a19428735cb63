// Package scope wires the planner and the checks of the cluster and of a node.
package scope

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/client-go/rest"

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

// Options are what both scopes take.
type Options struct {
	HostRoot string
	Settings func() *discover.Settings
	// Interval is zero for a scope that is checked once.
	Interval time.Duration
	// StartJitter is for the node scope. See engine.Options.
	StartJitter time.Duration
	Logger      *slog.Logger
}

func (o Options) continuous() bool { return o.Interval > 0 }

// Scope is what an engine needs, and the means by which it asks.
type Scope struct {
	engine.Options
	// Client and RBAC are nil in the node scope, which reaches the API server
	// only with the credentials that it finds.
	Client *kube.Client
	RBAC   *rbacwatch.Watcher
}

// Cluster returns the cluster scope. Its watches last until ctx ends.
func Cluster(ctx context.Context, o Options, config *rest.Config, qps float32) (*Scope, error) {
	client, err := kube.New(config, qps)
	if err != nil {
		return nil, err
	}
	rbac := rbacwatch.New(client, o.Logger)
	if o.continuous() {
		go rbac.Run(ctx, o.Interval)
	} else {
		go rbac.Load(ctx) //nolint:errcheck // Whoever asks for the policy gets the error.
	}

	fs := hostfs.New(o.HostRoot).Patient()
	return &Scope{Client: client, RBAC: rbac, Options: engine.Options{
		Planner: discover.NewCluster(client, rbac, o.Settings, o.Logger),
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
		Interval: o.Interval,
		Now:      time.Now,
		Logger:   o.Logger,
	}}, nil
}

// Node returns the node scope.
func Node(o Options, node discover.NodeOptions) (*Scope, error) {
	distributions, err := profile.Distributions()
	if err != nil {
		return nil, err
	}
	fs := hostfs.New(o.HostRoot).Patient()
	credentials := credential.New(fs, time.Now)
	if o.continuous() {
		credentials = credential.NewPaced(fs, time.Now)
	}
	return &Scope{Options: engine.Options{
		Planner: discover.NewNode(fs, distributions, node, o.Settings),
		Checks: []engine.Check{
			credentials,
			discover.WithoutRevisions(certificate.New(fs, nil, time.Now)),
			certificate.NewServed(fs, time.Now),
			required.New(fs, nil),
		},
		Interval:    o.Interval,
		Jitter:      o.continuous(),
		StartJitter: o.StartJitter,
		Now:         time.Now,
		Logger:      o.Logger,
	}}, nil
}
