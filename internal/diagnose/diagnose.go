// Package diagnose joins the faults that separate checks report, so that each cause is one root problem
// with one fix. It builds every RBAC fix, passes it through the gate, and applies the accept list. It does
// no I/O.
// It may import the layers from the clients down, and no check.
package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Case is the input of a diagnosis.
type Case struct {
	report.Findings
	// Policy is what the reviews were read against, or nil if that is not known.
	Policy *rbac.Policy
	// Components list the forbidden requests, which no fix may allow.
	Components []plan.Component
	// Manifests is set for a change that has yet to be applied.
	Manifests Manifests
	// Earlier are the keys of the problems that are already open. Those problems keep their keys.
	Earlier []report.Key
	Accept  []config.Acceptance
	// ListsGrants asks for Report.Grants.
	ListsGrants bool
	Now         time.Time
}

// Report returns the final results, with unique keys, worst first. It changes the slices in c.Findings in
// place, since they may be long.
func (c Case) Report() *report.Report {
	r := &report.Report{Time: c.Now, Findings: c.Findings}
	r.Authorities = withDependents(c.Findings)
	r.Certificates = report.Distinct(c.Certificates, func(c *report.Certificate) certificateID {
		return certificateID{c.Component, c.Source, c.Index}
	}, nil)
	r.Chains = report.Distinct(c.Chains,
		func(c report.Chain) [3]string { return [3]string{c.Component, c.Source, c.Trust} },
		func(a, b report.Chain) bool { return !a.Valid && b.Valid })
	// Two checks may report the same key, and the worse result wins.
	r.Results = report.Distinct(addNoResponse(foldOwnFailures(c.Results)),
		func(r report.Result) report.Key { return r.Key },
		func(a, b report.Result) bool { return a.Status.WorseThan(b.Status) })

	d := &diagnosis{
		Case: c, causes: forest{}, isShared: map[*report.Result]bool{},
		byKey: map[report.Key]*report.Result{}, broken: map[string]*report.Result{},
		acceptedAlone: map[*report.Result]report.Result{},
		denials:       map[*report.Result]*Denial{}, lostRoles: map[rbac.Ref][]*rbac.Expected{},
	}
	for i := range r.Results {
		d.results = append(d.results, &r.Results[i])
	}
	if caught := parallel.Catch(d.run); caught != nil {
		// After a panic, report each result on its own.
		d.results, d.causes, d.grants = d.results[:len(r.Results)], forest{}, nil
		d.add(report.InternalError(report.CheckDiagnosis, caught.Message, caught.Stack))
	}
	r.Grants, r.Problems = d.grants, d.conclude()
	for _, added := range d.results[len(r.Results):] {
		r.Results = append(r.Results, *added)
	}
	slices.SortFunc(r.Results, WorstFirst)
	return r
}

// diagnosis holds the state of one call of Case.Report.
type diagnosis struct {
	Case
	results []*report.Result
	causes  forest
	// isShared is true of the results about a role or binding that denials follow from.
	isShared map[*report.Result]bool
	// byKey has the results that are not OK. broken has the results about broken bindings, by target.
	byKey  map[report.Key]*report.Result
	broken map[string]*report.Result
	// accepted are the denials that no command may end.
	accepted []*Denial
	// acceptedAlone has the original form of each result whose acceptance does not cover its consequences.
	acceptedAlone map[*report.Result]report.Result
	// denials are those whose cause was looked up in the policy.
	denials map[*report.Result]*Denial
	// lostRoles has each form in which a fix may restore a role.
	lostRoles map[rbac.Ref][]*rbac.Expected
	grants    []report.Grant
}

func (d *diagnosis) run() {
	for _, result := range d.results {
		// A broken binding is matched against the accept list later, once its key is final.
		if _, isBinding := report.FaultOf[report.BrokenBinding](*result); !isBinding {
			d.accept(result)
		}
	}
	d.join()
	d.joinBatches()
	d.explainDenials()
	d.grantToCaller()
	if d.ListsGrants {
		d.listGrants()
	}
}

func (d *diagnosis) add(result report.Result) *report.Result {
	d.accept(&result)
	d.results = append(d.results, &result)
	return &result
}

// forest maps a result to its direct cause. It has no cycles.
type forest map[*report.Result]*report.Result

func (f forest) rootOf(result *report.Result) *report.Result {
	for f[result] != nil {
		result = f[result]
	}
	return result
}

// WorstFirst orders results by status, with causes before consequences, and
// gains that let their holder escalate before others.
func WorstFirst(a, b report.Result) int {
	escalates := func(r report.Result) bool { return faultOf[report.Gained](r).Escalation != "" }
	return cmp.Or(
		byStatus(a, b),
		trueFirst(a.CausedBy == nil, b.CausedBy == nil),
		trueFirst(escalates(a), escalates(b)),
		a.Compare(b.Key),
	)
}

type certificateID struct {
	component, source string
	index             int
}

func byStatus(a, b report.Result) int {
	return trueFirst(a.Status.WorseThan(b.Status), b.Status.WorseThan(a.Status))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// withDependents returns the CAs of f, each with the credentials and clients that other checks found to
// depend on it.
func withDependents(f report.Findings) []report.Authority {
	// merge copies, since the lists belong to a check. It never returns nil, which would be null in JSON.
	merge := func(a, b []string) []string {
		return append([]string{}, slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))...)
	}
	all := slices.Clone(f.Authorities)
	for i := range all {
		ca := &all[i]
		ca.NotCounted = f.NotCounted
		for _, found := range f.Dependents {
			if found.KeyID == ca.KeyID && found.Subject == ca.Subject {
				ca.Credentials = merge(ca.Credentials, found.Credentials)
				ca.TrustedAloneBy = merge(ca.TrustedAloneBy, found.TrustedAloneBy)
			}
		}
	}
	return all
}

// faultOf returns r's fault of type F, or the zero F if it has none.
func faultOf[F report.Fault](r report.Result) F {
	fault, _ := report.FaultOf[F](r)
	return fault
}
