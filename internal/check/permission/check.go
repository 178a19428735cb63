// Package permission asks the API server, with the exporter's own credential,
// whether each component may do what it must, and nothing that it must not.
// It may import the layers from facts down, and no other check.
package permission

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Check is an engine.Reactive and an engine.PolicyReader.
type Check struct {
	fs         *host.FS
	client     *kube.Client
	views      cluster.Source
	continuous bool
	changed    chan struct{}

	policy     *rbac.Policy
	jobs       map[string]*job
	queue      queue
	authorizer report.Result
	// added holds the keys of the last results that came from the View and not from the plan.
	added []report.Key
}

// New returns the check. Identities that are client certificates are read from fs.
func New(fs *host.FS, client *kube.Client, views cluster.Source, continuous bool) *Check {
	return &Check{fs: fs, client: client, views: views, continuous: continuous, changed: views.Subscribe()}
}

// Name returns report.CheckPermission.
func (c *Check) Name() string { return report.CheckPermission }

// Changed receives when roles or bindings have changed, or questions are waiting.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Policy returns the RBAC objects that the last findings go with, or nil.
func (c *Check) Policy() *rbac.Policy { return c.policy }

// Run reviews every component that has no credential of its own to ask with.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	c.jobs = nil
	c.queue.markAllDue()
	return c.Refresh(ctx, p)
}

// Refresh reviews what a change of grants may have affected. It also retries
// what we could not review, since the change may be to our own grants.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	findings := c.review(ctx, p)
	// If RBAC changed during the reviews, a denial would be attributed to another authorizer.
	if c.hasChanged() && slices.ContainsFunc(findings.Results, c.contradictsPolicy) {
		return c.review(ctx, p)
	}
	return findings
}

func (c *Check) contradictsPolicy(r report.Result) bool {
	denied, ok := report.FaultOf[report.Denied](r)
	return ok && c.policy != nil && c.policy.Allowing(rbac.Subject(denied.Who), denied.Request) != nil
}

func (c *Check) review(ctx context.Context, p *plan.Plan) report.Findings {
	components, findings := access.Subjects(c.fs, p)
	// The View is read before the reviews, so that the next Refresh
	// sees a change that happens during them.
	v := c.views.View(ctx)
	policy := v.Policy
	// A restart of the API server interrupts the watch, and may change its authorizers.
	judgesAuthorizer := c.jobs == nil || (policy == nil) != (c.policy == nil) || c.authorizer.IsRequestFailure()
	needed := needs.Of(v, p, components)
	findings.Add(needed.Findings)
	findings.Results = slices.Concat(findings.Results, v.Results, c.carryOver(v, components, needed))
	components, c.policy = needed.Components, needed.Policy
	if len(components) == 0 {
		return findings
	}

	pass := access.NewPass(c.client)
	jobs := c.assign(ctx, pass, components, p.Nodes)
	c.queue.update(jobs, policy, v.Settling)
	more := c.queue.ask(ctx, pass, c.budget(), c.hasChanged)
	// A user whom we may impersonate may still lack the permission to review
	// itself, as anonymous users do.
	if refused := c.queue.refusedImpersonations(jobs); len(refused) > 0 {
		for _, j := range refused {
			j.Method = report.MethodSubject
		}
		c.queue.setJobs(jobs, policy)
		more = c.queue.ask(ctx, pass, c.budget(), c.hasChanged)
	}
	if more {
		parallel.Signal(c.changed)
	}
	if judgesAuthorizer {
		c.authorizer = judgeAuthorizer(ctx, pass)
	}

	if refusal := c.queue.refusedReview(); refusal != nil && policy != nil && !c.continuous {
		findings.Add(c.unconfirmed(jobs, policy, refusal))
		return findings
	}
	for _, j := range jobs {
		findings.Add(c.judge(j))
	}
	findings.Results = append(findings.Results, c.authorizer)
	return findings
}

// carryOver reports the results that came from the last View as unknown, while the View is incomplete.
// The engine does that too, but only until the plan changes.
func (c *Check) carryOver(v *cluster.View, planned []plan.Component, needed needs.Needs) []report.Result {
	if err := cmp.Or(v.PolicyErr, v.InventoryErr); err != nil {
		results := []report.Result{kube.RequestFailed(report.ExporterKey(), err)}
		for _, key := range c.added {
			results = append(results, kube.RequestFailed(key, err))
		}
		return results
	}
	c.added = nil
	for _, result := range needed.Results {
		if result.Status.IsFault() {
			c.added = append(c.added, result.Key)
		}
	}
	declared := map[string]int{}
	for _, component := range planned {
		declared[component.Name] = len(component.Permissions)
	}
	for _, component := range needed.Components {
		for _, p := range component.Permissions[declared[component.Name]:] {
			if p.Evidence != report.Shipped && !p.Forbidden {
				c.added = append(c.added, component.Key(p.Request))
			}
		}
	}
	return nil
}

// budget is how many questions one call may ask, or 0 for all. That is about a second's
// worth, so that a change never waits behind a long list of routine questions.
func (c *Check) budget() int {
	if !c.continuous {
		return 0
	}
	return c.client.QPS()
}

// hasChanged reports whether Refresh is about to be called.
func (c *Check) hasChanged() bool { return c.continuous && len(c.changed) > 0 }

// assign returns a job for each component. A component keeps the method that it has had since the last Run.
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

// judge returns the findings of one job.
func (c *Check) judge(j *job) report.Findings {
	findings := j.Judge(func(q access.Question) access.Answer { return c.queue.answer(j, q) })
	if len(findings.Permissions) > 0 {
		findings.Identities = []report.Identity{{Component: j.Component.Name, User: j.Who.User, Method: j.Method}}
	}
	hasFailed := func(r report.Result) bool { return r.IsRequestFailure() && r.Reason != report.ReasonThrottled }
	if slices.ContainsFunc(findings.Results, hasFailed) {
		delete(c.jobs, j.Component.Name) // Its method may have been chosen while requests were failing.
	}
	return findings
}
