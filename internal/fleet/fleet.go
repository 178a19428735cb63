// Package fleet logs in to several clusters and checks them concurrently, so that one that hangs delays no other.
// It is in the command layer, and may import any package but those of the output layer.
package fleet

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxActive is how many clusters are read at once. It bounds the use of memory.
	maxActive = 4
	// A cluster that has not answered for stallAfter stops counting as active. maxStarted bounds the stalled
	// and the active clusters together.
	stallAfter = 2 * time.Second
	maxStarted = 32
	// maxContexts is how many contexts may be logging in, waiting or being checked at once.
	maxContexts = 256
	// These bound a login plugin, with and without a person who can answer its prompts.
	interactivePluginTimeout, pluginTimeout = 2 * time.Minute, 15 * time.Second
	// Plugins run one at a time. With no person to answer, they all start once one has run for maxSerialWait.
	maxSerialWait = 4 * time.Second
)

// Fleet says how to check each context.
type Fleet struct {
	Contexts []string
	Open     func(name string) (*kube.Client, error)
	// Check makes the report on a cluster that answers. ctx is cancelled when it returns.
	Check func(ctx context.Context, name string, client *kube.Client) (*report.Report, error)
	// Failed makes the report on a cluster that could not be checked. client is nil if Open failed.
	Failed func(client *kube.Client, why report.Result) *report.Report
	// IsInteractive is set if a person can answer a login plugin.
	IsInteractive bool
	// Progress rewrites a line of the terminal.
	Progress func(text string)
}

// run is one pass over a fleet.
type run struct {
	Fleet
	// terminal is a lock, held while a plugin may prompt and while progress is shown.
	terminal chan struct{}
	// serial ends when plugins no longer have to wait for the terminal.
	serial          context.Context
	endSerial       context.CancelFunc
	active, started chan struct{}
	done            atomic.Int64
}

// Report checks every context.
func (f Fleet) Report(ctx context.Context) *report.Report {
	r := &run{Fleet: f, active: make(chan struct{}, maxActive), started: make(chan struct{}, maxStarted)}
	r.terminal = make(chan struct{}, 1)
	r.serial, r.endSerial = context.WithCancel(ctx)
	defer r.endSerial()
	members := make([]report.Member, len(f.Contexts))
	r.showProgress()
	parallel.For(maxContexts, len(members), func(i int) {
		members[i] = report.Member{Context: f.Contexts[i], Report: r.check(ctx, f.Contexts[i])}
		r.done.Add(1)
		r.showProgress()
	})
	f.Progress("")
	return report.OfFleet(members, time.Now())
}

func (r *run) showProgress() {
	select {
	case r.terminal <- struct{}{}:
		r.Progress(fmt.Sprintf("Checking: %d of %s done", r.done.Load(), report.Count(len(r.Contexts), "context")))
		<-r.terminal
	default:
	}
}

func (r *run) check(ctx context.Context, name string) *report.Report {
	client, err := r.Open(name)
	if err != nil {
		return r.Failed(nil, report.Result{
			Key: report.ExporterKey(), Status: report.Unknown, Reason: report.ReasonNotVisible, Message: err.Error(),
			Fix: report.Advise("Correct the context in the kubeconfig. To list the contexts, run kubectl config get-contexts."),
		})
	}
	defer client.CloseIdle()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var found *report.Report
	if err = r.logIn(ctx, client); err == nil {
		r.whileActive(client, func() { found, err = r.Check(ctx, name, client) })
	}
	if err != nil {
		return r.Failed(client, kube.RequestFailed(report.ExporterKey(), err))
	}
	return found
}

// logIn returns an error only if running the checks could find nothing more than that error.
func (r *run) logIn(ctx context.Context, client *kube.Client) error {
	authorization, err := r.runPlugin(ctx, client)
	if err != nil {
		return err
	}
	if err = client.Ping(ctx, authorization); err == nil {
		return nil
	}
	// After each 401, client-go would run the plugin again, without holding the terminal.
	reason := kube.ReasonFor(err)
	if reason == report.ReasonTimeout || reason == report.ReasonUnreachable ||
		(reason == report.ReasonUnauthenticated && client.HasPlugin()) {
		return err
	}
	return nil
}

func (r *run) runPlugin(ctx context.Context, client *kube.Client) (authorization string, err error) {
	timeout := pluginTimeout
	if r.IsInteractive {
		timeout = interactivePluginTimeout
	}
	if client.MayPrompt() {
		select {
		case r.terminal <- struct{}{}:
			defer func() { <-r.terminal }()
			r.Progress("")
			if !r.IsInteractive {
				defer time.AfterFunc(maxSerialWait, r.endSerial).Stop()
			}
		case <-r.serial.Done():
		}
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return client.RunPlugin(ctx)
}

// whileActive waits for a free slot and calls work. It gives up the active slot early if the server stops
// answering.
func (r *run) whileActive(client *kube.Client, work func()) {
	r.started <- struct{}{}
	defer func() { <-r.started }()
	r.active <- struct{}{}
	finished := make(chan struct{})
	defer close(finished)
	go func() {
		defer func() { <-r.active }()
		for before := int64(-1); before != client.ResponseCount(); {
			before = client.ResponseCount()
			select {
			case <-finished:
				return
			case <-time.After(stallAfter):
			}
		}
	}()
	work()
}
