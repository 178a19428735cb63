package lifecycle

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// index finds the problem of an episode in one report. Most are found by key, so the other maps are built
// on first use.
type index struct {
	problems []report.Problem
	byKey    map[report.Key]int
	users    map[string]string
	byMember func() map[string]int
	// unresolved has, by ID, the results that are problems or were skipped because the API was unavailable.
	unresolved func() map[string]report.Result
}

func indexOf(r *report.Report) *index {
	x := &index{problems: r.Problems, byKey: map[report.Key]int{}, users: map[string]string{}}
	for i, p := range r.Problems {
		x.byKey[p.Key] = i
	}
	for _, w := range cmp.Or(r.Coverage, &report.Coverage{}).Watched {
		x.users[w.Component] = w.User
	}
	x.byMember = sync.OnceValue(func() map[string]int {
		at := map[string]int{}
		for i, p := range x.problems {
			for _, key := range p.Members {
				if key.Component == p.Component {
					at[key.ID()] = i
				}
			}
		}
		return at
	})
	x.unresolved = sync.OnceValue(func() map[string]report.Result {
		results := map[string]report.Result{}
		for _, result := range r.Results {
			_, isUnavailable := report.FaultOf[report.APIUnavailable](result)
			if result.Status.IsProblem() || (isUnavailable && result.Status == report.Skipped) {
				results[result.ID()] = result
			}
		}
		return results
	})
	return x
}

// problemOf returns the index of the problem that continues e, or -1.
func (x *index) problemOf(e Episode) int {
	if i, found := x.byKey[e.Key]; found {
		return i
	}
	for _, id := range e.Members {
		i, found := x.byMember()[id]
		if found && x.problems[i].Component == e.Component && x.problems[i].Status.IsFault() && e.Last.IsFault() {
			return i
		}
	}
	return -1
}

// isUnresolved reports whether any of e's results is still a problem or could not be checked.
func (x *index) isUnresolved(e Episode) bool {
	ids := append([]string{e.ID()}, e.Members...)
	return slices.ContainsFunc(ids, func(id string) bool { return x.unresolved()[id].Status != "" })
}

// update brings e up to date with p, and returns p with e's labels. isSole is set if p continues no other episode.
func (x *index) update(e *Episode, p report.Problem, isSole bool, now time.Time) report.Problem {
	e.origin = seen
	e.IsConsequence = e.IsConsequence && p.Key != p.Root
	e.User = cmp.Or(x.users[p.Component], e.User)
	_, isRecreated := report.FaultOf[report.Recreated](p.Result)
	_, isRemoved := report.FaultOf[report.WorkloadRemoved](p.Result)
	if isRemoved {
		e.origin = inherited
	}
	if (p.Status.IsFault() || !e.Last.IsFault()) && !isRemoved && (isSole || e.Key == p.Key) {
		e.Members, e.Checks = membersOf(p)
	}
	switch {
	case !p.Status.IsFault():
	case e.Target == report.TargetAuthorizers && now.Sub(e.Start) < settleTime:
		// A review can be denied before the watch shows the change behind it, so this cause is not final yet.
	case e.Reason.IsOfRBAC() && p.Reason.IsOfRBAC():
		p.Key, p.Reason = e.Key, e.Reason
	case e.Reason == report.ReasonMissing && isRecreated:
		p.Reason = e.Reason // The account is back, and its pods are still refused.
	case e.Key != p.Key && now.Sub(e.Start) >= settleTime && x.unresolved()[e.ID()].Status.IsFault():
		p.Key, p.Reason = e.Key, x.unresolved()[e.ID()].Reason
	}
	e.Key, e.CausedBy = p.Key, p.Root
	if e.CausedBy == e.Key {
		e.CausedBy = report.Key{}
	}
	if p.Status.IsFault() {
		e.Last = p.Status
		if !e.Status.IsFault() || !e.Status.WorseThan(p.Status) {
			e.Status, e.Reason = p.Status, p.Reason
		}
	}
	return p
}

func membersOf(p report.Problem) (ids, checks []string) {
	checks = []string{p.Check}
	for _, key := range slices.SortedFunc(slices.Values(p.Members), report.Key.Compare) {
		checks = append(checks, key.Check)
		if len(ids) < maxMembers {
			ids = append(ids, key.ID())
		}
	}
	slices.Sort(checks)
	return ids, slices.Clone(slices.Compact(checks))
}
