// Package permission asks the API server, with the exporter's own credential,
// whether each component may do what it must, and nothing that it must not.
package permission

import (
	"context"
	"reflect"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Check is an engine.Reactive and an engine.PolicyReader.
type Check struct {
	fs      *host.FS
	client  *kube.Client
	watcher *watch.Watcher
	tracker *needs.Tracker
	changed chan struct{}

	policy     *rbac.Policy
	jobs       map[string]*job
	queue      queue
	authorizer report.Result
}

// New returns the check. The caller runs or loads the watcher. Identities
// that are client certificates are read from fs.
func New(fs *host.FS, tracker *needs.Tracker) *Check {
	return &Check{fs: fs, client: tracker.Client, watcher: tracker.Watcher, tracker: tracker, changed: tracker.Watcher.Subscribe()}
}

// Name returns report.CheckPermission.
func (c *Check) Name() string { return report.CheckPermission }

// Changed receives when roles or bindings have changed, or questions are waiting.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Policy returns what the last findings were read against, or nil.
func (c *Check) Policy() *rbac.Policy { return c.policy }

// Run reviews every component that has no credential of its own to ask with.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	c.jobs = nil
	c.tracker.Forget()
	c.queue.askAgain()
	return c.Refresh(ctx, p)
}

// Refresh reviews what a change of grants may have affected. It also retries
// what we could not review, since the change may be to our own grants.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	components, findings := access.Subjects(c.fs, p)
	// The policy is read before the reviews, so that a change that lands among
	// them is a difference at the next Refresh.
	policy, policyErr := c.watcher.Policy(ctx)
	settling := c.watcher.Settling()
	// A restart, which may bring other authorizers, interrupts the watch.
	judgesAuthorizer := c.jobs == nil || (policy == nil) != (c.policy == nil) || c.authorizer.IsRequestFailure()
	needed := c.tracker.Extend(ctx, p, components, policy)
	components, c.policy = needed.Components, needed.Policy
	findings.Add(needed.Findings)
	if len(components) == 0 {
		return findings
	}

	pass := access.NewPass(c.client)
	jobs := c.assign(ctx, pass, components, p.Nodes)
	c.queue.adopt(jobs, policy, settling)
	more := c.queue.ask(ctx, pass, c.budget(), c.hasChanged)
	// Whom we may impersonate may still lack the right to review itself, as
	// anonymous users do.
	if refused := c.queue.refusedImpersonations(jobs); len(refused) > 0 {
		for _, j := range refused {
			j.Method = report.MethodSubject
		}
		c.queue.adoptMethods(jobs, policy)
		more = c.queue.ask(ctx, pass, c.budget(), c.hasChanged)
	}
	if more {
		select {
		case c.changed <- struct{}{}:
		default:
		}
	}
	if judgesAuthorizer {
		c.authorizer = judgeAuthorizer(ctx, pass)
	}

	if refusal := c.queue.refusedReview(); refusal != nil && policy != nil && !c.tracker.Continuous {
		findings.Add(c.unconfirmed(jobs, policy, refusal))
		return findings
	}
	for _, j := range jobs {
		findings.Add(c.conclude(j))
	}
	findings.Results = append(findings.Results, c.authorizer)
	if policyErr != nil {
		findings.Results = append(findings.Results, kube.RequestFailed(report.ExporterKey(), policyErr))
	}
	return findings
}

// budget is how many questions one call may ask, or 0 for all. It takes about a
// second, so that a change never waits behind a long list of routine questions.
func (c *Check) budget() int {
	if !c.tracker.Continuous {
		return 0
	}
	return c.client.Budget()
}

// hasChanged reports whether Refresh is about to be called.
func (c *Check) hasChanged() bool { return c.tracker.Continuous && len(c.changed) > 0 }

// assign keeps the method that a component has had since the last Run.
func (c *Check) assign(ctx context.Context, pass *access.Pass, components []plan.Component, nodes []string) []*job {
	var jobs, undecided []*job
	assigned := make(map[string]*job, len(components))
	for _, component := range components {
		j := &job{Review: access.NewReview(component, nodes)}
		if last := c.jobs[component.Name]; last != nil && reflect.DeepEqual(last.Who, j.Who) {
			j.Method = last.Method
		} else {
			undecided = append(undecided, j)
		}
		jobs, assigned[component.Name] = append(jobs, j), j
	}
	chooseMethods(ctx, pass, undecided)
	c.jobs = assigned
	return jobs
}

func (c *Check) conclude(j *job) report.Findings {
	findings := j.Judge(func(q access.Question) access.Answer {
		if j.obstacle != nil {
			return access.Answer{Err: j.obstacle}
		}
		return c.queue.answer(q)
	})
	if len(findings.Permissions) > 0 {
		findings.Identities = []report.Identity{{Component: j.Component.Name, User: j.Who.User, Method: j.Method}}
	}
	if slices.ContainsFunc(findings.Results, func(r report.Result) bool { return r.IsRequestFailure() && r.Reason != report.ReasonThrottled }) {
		delete(c.jobs, j.Component.Name) // Its method may have been chosen in the dark.
	}
	return findings
}
