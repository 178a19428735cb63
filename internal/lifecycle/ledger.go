// Package lifecycle says when a problem begins and ends. One ends only when it is seen
// to be over, is accepted, or its subject has been gone for ten minutes. Until
// then it keeps its labels, whatever cause it is put under. It does no I/O.
package lifecycle

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxEnded is how many ended episodes are kept.
	maxEnded = 100
	// maxMembers is how many of its results an episode is known by.
	maxMembers = 8
	// MaxCheckLag is how far apart two checks may see one change.
	MaxCheckLag = 3 * time.Second
	// settling is how long checks take to agree on a cause. No alert fires before then.
	settling = time.Minute
	// rehearing is how long a new process may take to hear a refusal again.
	rehearing = 10 * time.Minute
)

// Episode is one component's problem, with what it takes to know it again.
type Episode struct {
	report.Episode
	// Last is its latest status as a fault.
	Last report.Status `json:"last,omitempty"`
	// Members are the IDs of some of its results, and Checks the checks that found them.
	Members []string `json:"members,omitempty"`
	Checks  []string `json:"checks,omitempty"`
	// User is the account of its workload, if it has one.
	User string `json:"user,omitempty"`
	// IsShare is set if it has always been part of another component's problem.
	IsShare bool `json:"share,omitempty"`

	origin origin
	// noticed is when this process first failed to see a foreign one.
	noticed time.Time
}

// origin says who may end an open episode.
type origin int

const (
	// seen is one that this process has seen.
	seen origin = iota
	// inherited is one that only the history tells of: it is older than this process, or its workload has gone.
	inherited
	// foreign is one that another replica has stored since, and is that one's to end for a while.
	foreign
)

// Tracker follows the problems of one process. Its lists are newest first, and are
// replaced instead of changed. The zero Ledger knows none.
type Tracker struct {
	open, ended []Episode
	hasRecalled bool
	began       time.Time
}

// Observe takes a report before it is published. It gives r's problems the labels
// that they began with, and adds the episodes. isBlind is true of a check that has
// yet to run, or could not look.
func (l *Tracker) Observe(r *report.Report, isBlind func(check string) bool) {
	now, x := r.Time.UTC().Truncate(time.Millisecond), indexOf(r)
	l.began = cmp.Or(l.began, now)
	heirs := make([][]Episode, len(r.Problems))
	var open, ended []Episode
	for _, e := range l.open {
		switch i := x.problemOf(e); {
		case i >= 0:
			heirs[i] = append(heirs[i], e)
		case e.origin == foreign && (e.noticed.IsZero() || now.Sub(e.noticed) < RemovalGracePeriod || l.awaits(e, isBlind, now)):
			e.noticed = cmp.Or(e.noticed, now)
			open = append(open, e)
		case x.isUnsettled(e) || (e.origin == inherited && l.awaits(e, isBlind, now)):
			open = append(open, e)
			if e.Last.IsFault() {
				r.Unconfirmed = append(r.Unconfirmed, e.Key)
			}
		default:
			e.End, e.CausedBy = now, report.Key{}
			ended = append(ended, Episode{Episode: e.Episode, IsShare: e.IsShare})
		}
	}
	var problems []report.Problem
	for i, p := range r.Problems {
		if heirs[i] == nil {
			heirs[i] = []Episode{{Episode: report.Episode{Key: p.Key, Status: p.Status, Reason: p.Reason, Start: now}, IsShare: true}}
		}
		// A denial may be seen a moment before its cause, which then has an episode already.
		if slices.ContainsFunc(heirs[i], func(e Episode) bool { return e.Key == p.Key }) {
			heirs[i] = slices.DeleteFunc(heirs[i], func(e Episode) bool { return e.Key != p.Key && now.Sub(e.Start) < MaxCheckLag })
		}
		for _, e := range heirs[i] {
			series := x.follow(&e, p, len(heirs[i]) == 1, now)
			if !p.Status.IsFault() && e.Last.IsFault() {
				r.Unconfirmed = append(r.Unconfirmed, e.Key)
			}
			open, problems = append(open, e), append(problems, series)
		}
	}
	l.open, l.ended = oldestOfEach(open), newest(append(ended, l.ended...))
	r.Problems = report.Distinct(problems, func(p report.Problem) report.Key { return p.Key }, nil)
	for _, e := range l.Episodes() {
		if !e.IsShare {
			r.Episodes = append(r.Episodes, e.Episode)
		}
	}
}

// awaits reports whether this process has had no chance yet to see e.
func (l *Tracker) awaits(e Episode, isBlind func(check string) bool, now time.Time) bool {
	return isBlind(report.CheckDiscovery) || slices.ContainsFunc(e.Checks, isBlind) || (e.User != "" && isBlind(report.CheckPermission)) ||
		(slices.Contains(e.Checks, report.CheckRefusal) && now.Sub(l.began) < rehearing)
}

// Episodes returns those that this process answers for, the open ones first.
func (l *Tracker) Episodes() []Episode {
	return slices.DeleteFunc(slices.Concat(l.open, l.ended), func(e Episode) bool { return e.origin == foreign })
}

// OpenKeys returns the keys of the faults that last.
func (l *Tracker) OpenKeys() []report.Key {
	var keys []report.Key
	for _, e := range l.open {
		if e.Last.IsFault() && !e.IsShare {
			keys = append(keys, e.Key)
		}
	}
	return keys
}

func oldestOfEach(open []Episode) []Episode {
	open = report.Distinct(open, func(e Episode) report.Key { return e.Key }, func(a, b Episode) bool { return a.Start.Before(b.Start) })
	slices.SortFunc(open, func(a, b Episode) int { return cmp.Or(b.Start.Compare(a.Start), a.Compare(b.Key)) })
	return open
}

func newest(ended []Episode) []Episode {
	slices.SortFunc(ended, func(a, b Episode) int { return cmp.Or(b.End.Compare(a.End), a.Compare(b.Key)) })
	return ended[:min(len(ended), maxEnded)]
}

// index finds episodes in one report. Most are found by their keys, so the rest is built on first use.
type index struct {
	problems []report.Problem
	byKey    map[report.Key]int
	users    map[string]string
	byMember func() map[string]int
	// troubled has the results that are problems or out of sight, by ID.
	troubled func() map[string]report.Result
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
	x.troubled = sync.OnceValue(func() map[string]report.Result {
		results := map[string]report.Result{}
		for _, result := range r.Results {
			if _, isOutOfSight := report.FaultOf[report.APIUnavailable](result); result.Status.IsProblem() || (isOutOfSight && result.Status == report.Skipped) {
				results[result.ID()] = result
			}
		}
		return results
	})
	return x
}

// problemOf returns the index of the problem in which e goes on, or -1.
func (x *index) problemOf(e Episode) int {
	if i, found := x.byKey[e.Key]; found {
		return i
	}
	for _, id := range e.Members {
		if i, found := x.byMember()[id]; found && x.problems[i].Component == e.Component && x.problems[i].Status.IsFault() && e.Last.IsFault() {
			return i
		}
	}
	return -1
}

// isUnsettled reports whether any result of e's is still a problem, if only by being unknown.
func (x *index) isUnsettled(e Episode) bool {
	return slices.ContainsFunc(append([]string{e.ID()}, e.Members...), func(id string) bool { return x.troubled()[id].Status != "" })
}

// follow brings e up to date with p, and returns p under e's labels. isSole is set if no other episode goes on in p.
func (x *index) follow(e *Episode, p report.Problem, isSole bool, now time.Time) report.Problem {
	e.origin, e.IsShare, e.User = seen, e.IsShare && p.Key != p.Root, cmp.Or(x.users[p.Component], e.User)
	_, isRecreated := report.FaultOf[report.Recreated](p.Result)
	_, isLingering := report.FaultOf[report.WorkloadRemoved](p.Result)
	if isLingering {
		e.origin = inherited
	}
	if (p.Status.IsFault() || !e.Last.IsFault()) && !isLingering && (isSole || e.Key == p.Key) {
		e.Members, e.Checks = membersOf(p)
	}
	switch {
	case !p.Status.IsFault():
	case e.Reason.IsOfRBAC() && p.Reason.IsOfRBAC():
		p.Key, p.Reason = e.Key, e.Reason
	case e.Reason == report.ReasonMissing && isRecreated:
		p.Reason = e.Reason // The account is back, and its pods are still refused.
	case e.Key != p.Key && now.Sub(e.Start) >= settling && x.troubled()[e.ID()].Status.IsFault():
		p.Key, p.Reason = e.Key, x.troubled()[e.ID()].Reason
	}
	if e.Key, e.CausedBy = p.Key, p.Root; e.CausedBy == e.Key {
		e.CausedBy = report.Key{}
	}
	if p.Status.IsFault() {
		if e.Last = p.Status; !e.Status.IsFault() || !e.Status.WorseThan(p.Status) {
			e.Status, e.Reason = p.Status, p.Reason
		}
	}
	return p
}

func membersOf(p report.Problem) (ids, checks []string) {
	checks = []string{p.Check}
	for _, key := range slices.SortedFunc(slices.Values(p.Members), report.Key.Compare) {
		if checks = append(checks, key.Check); len(ids) < maxMembers {
			ids = append(ids, key.ID())
		}
	}
	slices.Sort(checks)
	return ids, slices.Clone(slices.Compact(checks))
}
