// Package lifecycle decides when a problem begins and ends. A problem ends only when it is seen to be
// repaired, is accepted, or its subject has been gone for ten minutes. Until then it keeps its labels,
// even if it becomes a consequence of another problem.
// It is in the model layer, and may import only that and the base layer.
package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxEnded is how many ended episodes are kept.
	maxEnded = 100
	// maxMembers is how many result IDs an episode keeps, to recognize its problem by.
	maxMembers = 8
	// MaxCheckLag is the longest time between two checks noticing the same change.
	MaxCheckLag = 3 * time.Second
	// settleTime is how long checks may take to agree on a cause. No alert fires before then.
	settleTime = time.Minute
	// refusalRecurrence is how long a new process waits for a refusal to appear in the logs again.
	refusalRecurrence = 10 * time.Minute
)

// Episode is one component's problem, with what is needed to recognize it in a later report.
type Episode struct {
	report.Episode
	// Last is the most recent status that was a warning or a failure.
	Last report.Status `json:"last,omitempty"`
	// Members are the IDs of some of its results, and Checks the checks that found them.
	Members []string `json:"members,omitempty"`
	Checks  []string `json:"checks,omitempty"`
	// User is the account of its workload, if it has one.
	User string `json:"user,omitempty"`
	// IsConsequence is set if the episode has only ever been a consequence of another component's problem.
	IsConsequence bool `json:"share,omitempty"`

	origin origin
	// missingSince is when this process first did not find the problem of a foreign episode.
	missingSince time.Time
}

// origin is where an open episode is known from, which decides when this process may end it.
type origin int

const (
	// seen means that this process has seen the problem.
	seen origin = iota
	// inherited means that only the history has it: it is older than this process, or its workload is gone.
	inherited
	// foreign means that another replica has stored it. That replica gets some time to end it.
	foreign
)

// Tracker follows the problems of one process. Its lists are sorted newest first, and are replaced instead
// of modified. The zero Tracker is ready to use.
type Tracker struct {
	open, ended []Episode
	hasRestored bool
	began       time.Time
}

// Observe must be called with each report before it is published. It gives r's problems the labels that
// they began with, and adds the episodes. hasNoData is true for a check that has not run yet, is overdue
// or has failed.
func (t *Tracker) Observe(r *report.Report, hasNoData func(check string) bool) {
	now, x := r.Time.UTC().Truncate(time.Millisecond), indexOf(r)
	t.began = cmp.Or(t.began, now)
	continued := make([][]Episode, len(r.Problems))
	var open, ended []Episode
	for _, e := range t.open {
		isRecent := e.missingSince.IsZero() || now.Sub(e.missingSince) < RemovalGracePeriod
		switch i := x.problemOf(e); {
		case i >= 0:
			continued[i] = append(continued[i], e)
		case e.origin == foreign && (isRecent || t.cannotConfirm(e, hasNoData, now)):
			e.missingSince = cmp.Or(e.missingSince, now)
			open = append(open, e)
		case x.isUnresolved(e) || (e.origin == inherited && t.cannotConfirm(e, hasNoData, now)):
			open = append(open, e)
			if e.Last.IsFault() {
				r.Unconfirmed = append(r.Unconfirmed, e.Key)
			}
		default:
			e.End, e.CausedBy = now, report.Key{}
			ended = append(ended, Episode{Episode: e.Episode, IsConsequence: e.IsConsequence})
		}
	}
	var problems []report.Problem
	for i, p := range r.Problems {
		if continued[i] == nil {
			started := report.Episode{Key: p.Key, Status: p.Status, Reason: p.Reason, Start: now}
			continued[i] = []Episode{{Episode: started, IsConsequence: true}} // update clears this for a root.
		}
		// A denial may be seen just before it is joined to a cause that has an episode already. It then needs
		// none of its own.
		if slices.ContainsFunc(continued[i], func(e Episode) bool { return e.Key == p.Key }) {
			continued[i] = slices.DeleteFunc(continued[i], func(e Episode) bool {
				return e.Key != p.Key && now.Sub(e.Start) < MaxCheckLag
			})
		}
		for _, e := range continued[i] {
			series := x.update(&e, p, len(continued[i]) == 1, now)
			if !p.Status.IsFault() && e.Last.IsFault() {
				r.Unconfirmed = append(r.Unconfirmed, e.Key)
			}
			open, problems = append(open, e), append(problems, series)
		}
	}
	t.open, t.ended = oldestPerKey(open), latestEnded(append(ended, t.ended...))
	r.Problems = report.Distinct(problems, func(p report.Problem) report.Key { return p.Key }, nil)
	for _, e := range t.Episodes() {
		if !e.IsConsequence {
			r.Episodes = append(r.Episodes, e.Episode)
		}
	}
}

// cannotConfirm reports whether this process has had no chance yet to see the problem of e.
func (t *Tracker) cannotConfirm(e Episode, hasNoData func(check string) bool, now time.Time) bool {
	return hasNoData(report.CheckDiscovery) || slices.ContainsFunc(e.Checks, hasNoData) ||
		(e.User != "" && hasNoData(report.CheckPermission)) ||
		(slices.Contains(e.Checks, report.CheckRefusal) && now.Sub(t.began) < refusalRecurrence)
}

// Episodes returns the episodes that this process is responsible for, the open ones first.
func (t *Tracker) Episodes() []Episode {
	return slices.DeleteFunc(slices.Concat(t.open, t.ended), func(e Episode) bool { return e.origin == foreign })
}

// OpenKeys returns the keys of the open episodes of warnings and failures.
func (t *Tracker) OpenKeys() []report.Key {
	var keys []report.Key
	for _, e := range t.open {
		if e.Last.IsFault() && !e.IsConsequence {
			keys = append(keys, e.Key)
		}
	}
	return keys
}

func oldestPerKey(open []Episode) []Episode {
	isOlder := func(a, b Episode) bool { return a.Start.Before(b.Start) }
	open = report.Distinct(open, func(e Episode) report.Key { return e.Key }, isOlder)
	slices.SortFunc(open, func(a, b Episode) int { return cmp.Or(b.Start.Compare(a.Start), a.Compare(b.Key)) })
	return open
}

func latestEnded(ended []Episode) []Episode {
	slices.SortFunc(ended, func(a, b Episode) int { return cmp.Or(b.End.Compare(a.End), a.Compare(b.Key)) })
	return ended[:min(len(ended), maxEnded)]
}
