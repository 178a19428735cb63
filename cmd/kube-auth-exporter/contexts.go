package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/caller"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/fleet"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// isFleet is true for --all-contexts even if there is only one context, so that the output format is predictable.
func (o *options) isFleet() bool { return o.allContexts || len(o.contexts) > 1 }

func (o *options) validateContexts(command string) error {
	o.contexts = slices.Compact(slices.Sorted(slices.Values(o.contexts)))
	if !o.isFleet() {
		o.context = cmp.Or(o.contexts...)
		return nil
	}
	info, err := os.Stat(o.kubeconfig)
	switch {
	case !slices.Contains([]string{"check", "certificates", "preflight"}, command):
		return errors.New("only check, certificates and preflight take several contexts")
	case o.allContexts && len(o.contexts) > 0:
		return errors.New("give either --context or --all-contexts")
	case slices.Contains(o.contexts, ""):
		return errors.New("a --context flag is empty")
	case o.scope == scopeNode:
		return errors.New("several contexts need --scope=cluster")
	case o.stateFile != "" || o.clusterName != "":
		return errors.New("--state.file and --cluster.name apply to one cluster; " +
			"leave out these flags and their environment variables")
	case err == nil && !info.Mode().IsRegular():
		return errors.New("--kubeconfig is read once for each context, so it must be a regular file")
	}
	return nil
}

// open returns the client for the context that is being checked.
func (o *options) open() (*kube.Client, error) {
	if o.client != nil {
		return o.client, nil
	}
	return kube.Open(o.kubeconfig, o.context, o.qps)
}

// flagsFor returns the kubectl flags that select a context. They include the kubeconfig, because the same
// context name may mean another cluster in another file.
func (o *options) flagsFor(context string) []string {
	flags := []string{"--context=" + context}
	file := cmp.Or(o.kubeconfig, os.Getenv("KUBECONFIG"))
	if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
		if path, err := filepath.Abs(file); err == nil {
			flags = append(flags, "--kubeconfig="+path)
		}
	}
	return flags
}

// job makes the report on the one cluster or node that o names.
type job func(ctx context.Context, o *options) (*report.Report, error)

// forEachContext runs a job for each context that the flags name, and joins the reports.
func forEachContext(ctx context.Context, o *options, do job) (*report.Report, error) {
	if !o.isFleet() {
		return do(ctx, o)
	}
	f := fleet.Fleet{
		Contexts:      o.contexts,
		IsInteractive: isTerminal(os.Stdin) || isTerminal(os.Stderr),
		Progress:      showProgress,
	}
	if o.allContexts {
		var err error
		if f.Contexts, err = kube.Contexts(o.kubeconfig); err != nil {
			return nil, err
		} else if len(f.Contexts) == 0 {
			return nil, errors.New("--all-contexts: the kubeconfig has no context")
		}
	}
	f.Open = func(name string) (*kube.Client, error) {
		client, err := kube.Open(o.kubeconfig, name, o.qps)
		if err != nil {
			return nil, err
		}
		return client, kube.CheckUnambiguous(o.kubeconfig, name, client.Config().Host)
	}
	f.Check = func(ctx context.Context, name string, client *kube.Client) (*report.Report, error) {
		own := *o
		own.context, own.client, own.logger = name, client, o.logger.With("context", name)
		found, err := do(ctx, &own)
		if err == nil {
			found.AddClusterFlags(o.flagsFor(name)...)
		}
		return found, err
	}
	f.Failed = func(client *kube.Client, why report.Result) *report.Report {
		facts := diagnose.Case{Findings: report.Findings{Results: []report.Result{why}}, Now: time.Now()}
		if client != nil && o.readsLifetimes {
			dates := &plan.Plan{Expiry: o.settings.Config.Expiry, ValidFor: o.settings.ValidFor}
			facts.Add(caller.New(client.Config(), time.Now).Run(ctx, dates))
		}
		found := facts.Report()
		found.Cluster = o.nameOf(client)
		return found
	}
	found := f.Report(ctx)
	if ctx.Err() != nil {
		return nil, errInterrupted
	}
	return found, nil
}
