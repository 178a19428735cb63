// Package fleet checks several clusters side by side, so that one that hangs delays no other.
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
	// maxActive is how many clusters are read at once, which is what takes memory.
	maxActive = 4
	// A cluster that has answered nothing for stallAfter gives its turn to the next.
	// maxStarted bounds those and the active ones together.
	stallAfter = 2 * time.Second
	maxStarted = 32
	// maxContexts is how many are logged in to, or wait for their turn, at once.
	maxContexts = 256
	// How long a login plugin may take, with and without a person who can answer it.
	pluginTimeoutAttended, pluginTimeoutAlone = 2 * time.Minute, 15 * time.Second
	// Without one, plugins stop taking turns once a turn has lasted pluginTurn.
	pluginTurn = 4 * time.Second
)

// Fleet says how to check each context.
type Fleet struct {
	Contexts []string
	Open     func(name string) (*kube.Client, error)
	// Check is for a cluster that answers. Its context ends when it returns.
	Check func(ctx context.Context, name string, client *kube.Client) (*report.Report, error)
	// Unreached is for any other. client is nil if there is none.
	Unreached func(client *kube.Client, why report.Result) *report.Report
	// IsInteractive is set if a person can answer a login plugin.
	IsInteractive bool
	// Progress rewrites a line of the terminal.
	Progress func(text string)
}

// run is one pass over a fleet.
type run struct {
	Fleet
	// terminal is held by a plugin that may prompt, and to show progress.
	terminal chan struct{}
	// turns lasts for as long as plugins wait for the terminal.
	turns           context.Context
	endTurns        context.CancelFunc
	active, started chan struct{}
	done            atomic.Int64
}

// Report checks every context.
func (f Fleet) Report(ctx context.Context) *report.Report {
	r := &run{Fleet: f, active: make(chan struct{}, maxActive), started: make(chan struct{}, maxStarted)}
	r.terminal = make(chan struct{}, 1)
	r.turns, r.endTurns = context.WithCancel(ctx)
	defer r.endTurns()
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
		return r.Unreached(nil, report.Result{
			Key: report.ExporterKey(), Status: report.Unknown, Reason: report.ReasonNotVisible, Message: err.Error(),
			Fix: report.Advise("Put the context right in the kubeconfig. kubectl config get-contexts lists the names."),
		})
	}
	defer client.CloseIdle()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var found *report.Report
	if err = r.reach(ctx, client); err == nil {
		r.inTurn(client, func() { found, err = r.Check(ctx, name, client) })
	}
	if err != nil {
		return r.Unreached(client, kube.RequestFailed(report.ExporterKey(), err))
	}
	return found
}

// reach logs in, and returns an error if a check could find out no more than that error.
func (r *run) reach(ctx context.Context, client *kube.Client) error {
	authorization, err := r.runPlugin(ctx, client)
	if err != nil {
		return err
	}
	if err = client.Ping(ctx, authorization); err == nil {
		return nil
	}
	// After each 401, client-go would run the plugin again, outside its turn at the terminal.
	reason := kube.ReasonFor(err)
	if reason == report.ReasonTimeout || reason == report.ReasonUnreachable || (reason == report.ReasonUnauthenticated && client.HasPlugin()) {
		return err
	}
	return nil
}

func (r *run) runPlugin(ctx context.Context, client *kube.Client) (authorization string, err error) {
	timeout := pluginTimeoutAlone
	if r.IsInteractive {
		timeout = pluginTimeoutAttended
	}
	if client.MayPrompt() {
		select {
		case r.terminal <- struct{}{}:
			defer func() { <-r.terminal }()
			if r.Progress(""); !r.IsInteractive {
				defer time.AfterFunc(pluginTurn, r.endTurns).Stop()
			}
		case <-r.turns.Done():
		}
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return client.RunPlugin(ctx)
}

// inTurn does work as one of the active clusters, for as long as its server answers.
func (r *run) inTurn(client *kube.Client, work func()) {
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
