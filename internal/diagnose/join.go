package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// join finds each problem's cause. A result is a consequence only if each of its
// faults is fixed along with another result, in one of two ways:
//
//   - It follows from another fault, as a 401 does from an expired certificate.
//   - It is the same fault in another place, as with two certificates from one
//     dropped CA. The first result then names both, and takes over both renewals.
func (d *diagnosis) join() {
	problems := report.Filter(d.results, func(r *report.Result) bool {
		return r.Status.IsProblem() || r.Status == report.Accepted
	})
	slices.SortStableFunc(problems, bestCauseFirst)
	x := newIndex(problems, d.Now)
	duplicates := map[*report.Result][]*report.Result{}
	for _, result := range problems {
		if !result.Status.IsProblem() {
			continue
		}
		// Results from a snapshot or from an overdue check name their cause already.
		if result.CausedBy != nil {
			d.causes[result] = d.firstCause(result, x.byKey[*result.CausedBy])
			result.CausedBy = nil
			continue
		}
		var cause, original *report.Result
		for i, fault := range result.Faults {
			found := d.firstCause(result, x.origins(fault)...)
			if found == nil {
				found = d.firstCause(result, x.duplicates(fault)...)
				original = cmp.Or(original, found)
			}
			if i == 0 || found == nil {
				cause = found
			}
			if found == nil {
				break
			}
		}
		if d.causes[result] = cause; cause != nil && original != nil {
			duplicates[original] = append(duplicates[original], result)
		}
	}
	for _, first := range slices.Backward(problems) {
		mergeDuplicates(first, duplicates[first])
	}
}

// firstCause returns the first candidate that can cause effect without making a cycle. Candidates may be nil.
func (d *diagnosis) firstCause(effect *report.Result, candidates ...*report.Result) *report.Result {
	for _, cause := range candidates {
		if cause != nil && canCause(*cause, *effect) && d.causes.rootOf(cause) != effect {
			return cause
		}
	}
	return nil
}

func canCause(cause, effect report.Result) bool {
	switch {
	case cause.Reason == report.ReasonExpiring && effect.Reason != report.ReasonExpiring:
		// What has not expired yet has broken nothing.
		return false
	case effect.Status == report.Unknown:
		return true
	default:
		// A known fault is never the consequence of an unknown result, or of one that was accepted while it was harmless.
		return cause.Status.IsFault()
	}
}

// mergeDuplicates makes first name the other places that have its fault, and adds their renewals to its fix.
func mergeDuplicates(first *report.Result, others []*report.Result) {
	var places []string
	seen := map[string]bool{first.Source: true, "": true}
	for _, other := range others {
		if other.Status.IsFault() && !seen[other.Source] {
			seen[other.Source] = true
			places = append(places, fmt.Sprintf("%s (%s)", other.Source, other.Component))
			if other.Renewal != nil {
				*first = first.Renewable(*other.Renewal)
			}
		}
	}
	if len(places) > 0 {
		first.Message += "\nThe same fault affects " + report.Join(places) + "."
	}
}

// bestCauseFirst prefers what is known to be wrong, and then the check that
// says best what to replace: a file before its chain, and both before a login.
func bestCauseFirst(a, b *report.Result) int {
	order := []string{
		report.CheckDiscovery, report.CheckRequired, report.CheckOpenShift,
		report.CheckCertificate, report.CheckChain, report.CheckServed, report.CheckWebhook, report.CheckAPIService,
		report.CheckCredential, report.CheckAPIServer, report.CheckPermission,
		report.CheckCSR, report.CheckEvent, report.CheckRefusal,
	}
	return cmp.Or(
		trueFirst(a.Status.IsFault(), b.Status.IsFault()), trueFirst(a.Status.IsProblem(), b.Status.IsProblem()),
		cmp.Compare(uint(slices.Index(order, a.Check)), uint(slices.Index(order, b.Check))),
	)
}
