// Package diagnose turns the facts of separate checks into one account of what
// is wrong: each cause is one root problem with one fix, and the rest point to
// it. It is pure.
package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Case is all that a diagnosis goes by.
type Case struct {
	report.Findings
	// Policy is what the reviews were read against, or nil if that is not known.
	Policy *rbac.Policy
	// Earlier are the results of the last diagnosis, whose keys are kept.
	Earlier []report.Result
	Accept  []config.Acceptance
	Now     time.Time
}

// Report returns the final verdicts, with unique keys, worst first. It takes
// over the lists of c's findings, which may be long, and changes them.
func (c Case) Report() *report.Report {
	r := &report.Report{Time: c.Now, Findings: c.Findings}
	r.Certificates = distinct(c.Certificates, func(c *report.Certificate) certificateID { return certificateID{c.Component, c.Source, c.Index} }, nil)
	r.Chains = distinct(c.Chains, func(c report.Chain) [3]string { return [3]string{c.Component, c.Source, c.Trust} },
		func(a, b report.Chain) bool { return !a.Valid && b.Valid })
	// Two checks may reach one target, and the bad news must survive.
	r.Results = distinct(foldSilence(foldOwnFailures(c.Results)), func(r report.Result) report.Key { return r.Key },
		func(a, b report.Result) bool { return a.Status.WorseThan(b.Status) })

	d := &diagnosis{Case: c, causes: forest{}}
	for i := range r.Results {
		result := &r.Results[i]
		if denied, ok := report.FaultOf[report.Denied](*result); ok {
			r.Grants = append(r.Grants, rbac.GrantsFor(result.Key, denied)...)
		}
		// A broken binding's key is not settled yet.
		if _, isBinding := report.FaultOf[report.BrokenBinding](*result); !isBinding {
			d.accept(result)
		}
		d.results = append(d.results, result)
	}
	d.join()
	d.joinBatches()
	d.explainDenials()
	d.conclude()
	for _, added := range d.results[len(r.Results):] {
		r.Results = append(r.Results, *added)
	}
	slices.SortFunc(r.Results, WorstFirst)
	return r
}

// diagnosis is the work on one case.
type diagnosis struct {
	Case
	results []*report.Result
	causes  forest
}

// forest maps a result to its direct cause. It has no cycles.
type forest map[*report.Result]*report.Result

func (f forest) rootOf(result *report.Result) *report.Result {
	for f[result] != nil {
		result = f[result]
	}
	return result
}

func (d *diagnosis) accept(result *report.Result) {
	if !result.Status.IsProblem() {
		return
	}
	if i := slices.IndexFunc(d.Accept, func(a config.Acceptance) bool { return a.Matches(*result, d.Now) }); i >= 0 {
		result.Status = report.Accepted
		if why := d.Accept[i].Why; why != "" {
			result.Message += " Accepted: " + why
		}
	}
}

// maxImpacts bounds the impacts that a cause takes over from its consequences.
const maxImpacts = 2

// conclude points each consequence at its root.
func (d *diagnosis) conclude() {
	impacts := map[*report.Result][]string{}
	// The worst go first, so that their impacts do.
	for _, result := range slices.SortedStableFunc(slices.Values(d.results), func(a, b *report.Result) int { return byStatus(*a, *b) }) {
		root := d.causes.rootOf(result)
		switch {
		case root == result:
			continue
		case root.Status == report.Accepted:
			result.Status = report.Accepted
			continue
		case result.Status == report.Failing:
			root.Status = report.Failing // Only the root pages, so it must be as loud as what it breaks.
		}
		result.CausedBy = new(root.Key)
		if result.Status.IsFault() && result.Impact != "" && root.Impact == "" && !slices.Contains(impacts[root], result.Impact) {
			impacts[root] = append(impacts[root], result.Impact)
		}
	}
	for root, all := range impacts {
		root.Impact = strings.Join(all[:min(len(all), maxImpacts)], "\n")
		if len(all) > maxImpacts {
			root.Impact += fmt.Sprintf(" (The consequences have %d more.)", len(all)-maxImpacts)
		}
	}
}

// WorstFirst orders results by status, with causes before consequences, and
// gains that let their holder escalate before others.
func WorstFirst(a, b report.Result) int {
	_, aEscalates := report.FaultOf[report.Escalates](a)
	_, bEscalates := report.FaultOf[report.Escalates](b)
	return cmp.Or(byStatus(a, b), trueFirst(a.CausedBy == nil, b.CausedBy == nil), trueFirst(aEscalates, bEscalates), a.Compare(b.Key))
}

type certificateID struct {
	component, source string
	index             int
}

// distinct keeps, in place, one item for each key: the first, unless a later one outranks it.
func distinct[T any, K comparable](items []T, key func(T) K, outranks func(a, b T) bool) []T {
	kept, at := items[:0], make(map[K]int, len(items))
	for _, item := range items {
		if i, seen := at[key(item)]; !seen {
			at[key(item)], kept = len(kept), append(kept, item)
		} else if outranks != nil && outranks(item, kept[i]) {
			kept[i] = item
		}
	}
	return kept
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
