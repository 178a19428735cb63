// Package needs adds to what profiles say a component needs: whatever it lacks
// of the grants that it had, that Kubernetes ships for it, or that were plainly
// meant for it. It compares objects, so a healthy cluster costs no review.
package needs

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Options are what a Tracker works with.
type Options struct {
	Client  *kube.Client
	Watcher *watch.Watcher
	Roster  *discover.Roster
	// StateFile keeps the history across restarts, and may be empty. Only a
	// Continuous tracker writes it.
	StateFile  string
	Continuous bool
	Now        func() time.Time
	Logger     *slog.Logger
}

// Tracker belongs to one goroutine.
type Tracker struct {
	Options
	history history
	state   stateFile
	lookups *lookups
	// lastProblems are the keys under which workloads were last seen to lack something.
	lastProblems []report.Key
}

// NewTracker returns one that remembers nothing yet.
func NewTracker(o Options) *Tracker {
	return &Tracker{Options: o, history: history{}, lookups: newLookups(o.Client, nil), state: stateFile{path: o.StateFile, writable: o.Continuous, logger: o.Logger}}
}

// Needs is what is to be reviewed.
type Needs struct {
	Components []plan.Component
	// Policy knows what it should be.
	Policy *rbac.Policy
	// Findings are what takes no review.
	report.Findings
}

// Forget makes the next call of Extend look up pods and accounts again.
func (t *Tracker) Forget() { t.lookups = newLookups(t.Client, t.lookups.crashing) }

// Extend adds to components. policy is nil when it is not known.
func (t *Tracker) Extend(ctx context.Context, p *plan.Plan, components []plan.Component, policy *rbac.Policy) Needs {
	if policy == nil {
		needs := Needs{Components: components}
		if len(t.lastProblems) > 0 {
			if _, err := t.Watcher.Policy(ctx); err != nil {
				needs.Results = t.outOfSight(err)
			}
		}
		return needs
	}
	e := &extension{
		Needs: Needs{Components: slices.Clone(components), Policy: policy}, at: map[string]int{}, claimed: map[claim]bool{},
		expectations: rbac.Expectations{Own: map[string][]*rbac.Expected{}},
	}
	for i, component := range components {
		e.at[component.Name] = i
	}
	if p.Stock != nil {
		e.expectations.Shipped = policy.Shipped(p.Stock)
		for _, component := range components {
			if component.Stock {
				e.addStock(component)
			}
		}
	}
	e.addExposure(p)
	if inventory, err := t.Watcher.Inventory(ctx); err != nil {
		e.Results = append(t.outOfSight(err), kube.RequestFailed(report.ExporterKey(), err))
	} else {
		t.addWorkloads(ctx, e, p, inventory)
	}
	e.Components = slices.DeleteFunc(e.Components, func(c plan.Component) bool { return len(c.Permissions) == 0 })
	e.Policy = policy.Expecting(e.expectations)
	return e.Needs
}

// outOfSight makes the workloads' last problems unknown. The engine would do so
// too, but only until the plan changes.
func (t *Tracker) outOfSight(err error) []report.Result {
	var results []report.Result
	for _, key := range t.lastProblems {
		results = append(results, kube.RequestFailed(key, err))
	}
	return results
}

// extension is one call of Extend.
type extension struct {
	Needs
	expectations rbac.Expectations
	// at is the index in Components of each component, by name.
	at map[string]int
	// claimed are the requests that a whole group has lost, which are reviewed for its first member.
	claimed map[claim]bool
}

type claim struct {
	binding rbac.Ref
	request report.Request
}

func (e *extension) addStock(component plan.Component) {
	who := rbac.Subject{User: component.Identity.User, Groups: component.Identity.Groups}
	e.expectations.Own[who.User] = e.Policy.Rebound(who, e.expectations.Shipped)
	for _, expected := range e.expectations.Of(who) {
		if !expected.Optional {
			e.add(component, expected, e.Policy.Lacking(who, expected), report.Warning, math.MaxInt)
		}
	}
}

// add has requests reviewed for component, which should have them from expected.
// Those past limit are only counted. Its profile may override severity.
func (e *extension) add(component plan.Component, expected *rbac.Expected, requests []report.Request, severity report.Status, limit int) {
	if _, known := e.at[component.Name]; !known {
		e.at[component.Name], e.Components = len(e.Components), append(e.Components, component)
	}
	own := &e.Components[e.at[component.Name]]
	own.Permissions = slices.Clone(own.Permissions)
	isShared, added := !slices.Contains(expected.Binding.Users, component.Identity.User), 0
	// A component's own impact is that of the requests which its profile names.
	impact := component.Name + " cannot do the part of its work that takes these requests."
	if isShared {
		impact = "None of the binding's subjects can make these requests."
	}
	for _, request := range requests {
		c := claim{expected.Binding.Ref, request}
		if (isShared && e.claimed[c]) || slices.ContainsFunc(own.Permissions, func(p plan.Permission) bool { return p.Request == request }) {
			continue
		}
		e.claimed[c] = isShared
		if added == limit {
			own.Permissions[len(own.Permissions)-1].Untried++
			continue
		}
		need := plan.Permission{Request: request, Severity: severity, Impact: impact}
		if i := slices.IndexFunc(own.IfLost, func(p plan.Permission) bool { return rbac.Covers(p.Request, request) }); i >= 0 {
			need.Severity, need.Impact = own.IfLost[i].Severity, own.IfLost[i].Impact
		}
		own.Permissions, added = append(own.Permissions, need), added+1
	}
}
