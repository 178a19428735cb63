package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// join finds each problem's cause. A result is a consequence only if each of its
// faults is mended along with another result, in one of two ways:
//
//   - It follows from another fault, as a 401 does from an expired certificate.
//   - It is the same fault in another place, as with two certificates from one
//     dropped CA. The first result then names both, and takes over both renewals.
func (d *diagnosis) join() {
	problems := slices.DeleteFunc(slices.Clone(d.results), func(r *report.Result) bool {
		return !r.Status.IsProblem() && r.Status != report.Accepted
	})
	slices.SortStableFunc(problems, mostTellingFirst)
	x := newIndex(problems, d.Now)
	sharing := map[*report.Result][]*report.Result{}
	for _, result := range problems {
		if !result.Status.IsProblem() {
			continue
		}
		// Those from a snapshot, and those of an overdue check, know their cause.
		if result.CausedBy != nil {
			d.causes[result] = d.firstCause(result, x.byKey[*result.CausedBy])
			result.CausedBy = nil
			continue
		}
		var cause, twin *report.Result
		for i, fault := range result.Faults {
			found := d.firstCause(result, x.origins(fault)...)
			if found == nil {
				found = d.firstCause(result, x.twins(fault)...)
				twin = cmp.Or(twin, found)
			}
			if i == 0 || found == nil {
				cause = found
			}
			if found == nil {
				break
			}
		}
		if d.causes[result] = cause; cause != nil && twin != nil {
			sharing[twin] = append(sharing[twin], result)
		}
	}
	for _, first := range slices.Backward(problems) {
		mergeDuplicates(first, sharing[first])
	}
}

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
		// What has not ended yet has broken nothing.
		return false
	case effect.Status == report.Unknown:
		return true
	default:
		// A known fault never hides behind a doubt, or behind something that
		// was accepted while it was harmless.
		return cause.Status.IsFault()
	}
}

// mergeDuplicates makes first name the other places that have its fault, and mend them too.
func mergeDuplicates(first *report.Result, others []*report.Result) {
	var places []string
	seen := map[string]bool{first.Source: true, "": true}
	for _, other := range others {
		if other.Status.IsFault() && !seen[other.Source] {
			seen[other.Source], places = true, append(places, fmt.Sprintf("%s (%s)", other.Source, other.Component))
			if other.Renewal != nil {
				*first = first.Renewable(*other.Renewal)
			}
		}
	}
	if len(places) > 0 {
		first.Message += "\nThe same fault affects " + report.Join(places) + "."
	}
}

// mostTellingFirst prefers what is known to be wrong, and then the check that
// says best what to replace: a file before its chain, and both before a login.
func mostTellingFirst(a, b *report.Result) int {
	order := []string{
		report.CheckDiscovery, report.CheckRequired, report.CheckOpenShift, report.CheckCertificate, report.CheckChain, report.CheckServed,
		report.CheckWebhook, report.CheckAPIService, report.CheckCredential, report.CheckAPIServer, report.CheckPermission, report.CheckCSR, report.CheckEvent, report.CheckRefusal,
	}
	return cmp.Or(
		trueFirst(a.Status.IsFault(), b.Status.IsFault()), trueFirst(a.Status.IsProblem(), b.Status.IsProblem()),
		cmp.Compare(uint(slices.Index(order, a.Check)), uint(slices.Index(order, b.Check))),
	)
}
