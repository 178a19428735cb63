package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// A result expires after this many intervals.
	intervalsToExpiry = 3
	// minPace is the shortest interval that counts for expiry, so that a brief delay does not expire results.
	minPace = time.Second
	// firstRunGrace is long enough for both discovery and a first run to time out.
	firstRunGrace = 30 * time.Second
	// spareResults is extra capacity for the results that the diagnosis adds, which saves copying a long list.
	spareResults = 16
)

// update is the outcome of one run of a check or of the planner.
type update struct {
	check    string
	findings report.Findings
	run      *report.Run  // Nil for a refresh, which does not extend the expiry of the findings.
	plan     *plan.Plan   // Only from the planner.
	policy   *rbac.Policy // Only from a PolicyReader.
	// replanned is set for a check's first run of a new plan.
	replanned bool
}

// state holds the latest findings of every check, and builds reports from them.
type state struct {
	interval time.Duration
	cluster  string
	checks   []*checkState
	plan     *plan.Plan
	tracker  lifecycle.Tracker
	// store may be nil. restored is what the tracker last read from it.
	store    EpisodeStore
	restored *[]lifecycle.Episode
}

type checkState struct {
	name     string
	findings report.Findings
	policy   *rbac.Policy
	run      *report.Run
	expires  time.Time
}

func newState(options Options, now time.Time) *state {
	expires := now.Add(max(intervalsToExpiry*options.Interval, firstRunGrace))
	s := &state{
		interval: options.Interval, cluster: options.Cluster, store: options.Episodes,
		plan: &plan.Plan{}, checks: []*checkState{{name: report.CheckDiscovery, expires: expires}},
	}
	for _, check := range options.Checks {
		s.checks = append(s.checks, &checkState{name: check.Name(), expires: expires})
	}
	return s
}

func (s *state) record(u update) {
	if u.plan != nil {
		s.plan = u.plan
	}
	for _, check := range s.checks {
		if check.name != u.check {
			continue
		}
		if u.replanned {
			check.findings = report.Findings{} // The old targets may be gone for good.
		}
		check.findings, check.policy = carryOverAsUnknown(check.findings.Results, u.findings), u.policy
		if u.run != nil {
			check.run = u.run
			// A check that takes longer than the interval runs at its own pace.
			check.expires = u.run.Finished.Add(intervalsToExpiry * max(s.interval, u.run.Duration, minPace))
		}
	}
}

// carryOverAsUnknown keeps, as unknown, the targets that a failed check can no longer list. Otherwise
// their problems would seem to have ended. A target that was listed in spite of the same failure is not
// hidden by that failure, so it may disappear.
func carryOverAsUnknown(before []report.Result, now report.Findings) report.Findings {
	i := slices.IndexFunc(now.Results, hasFailed)
	if i < 0 {
		return now
	}
	was, present := report.ByKey(before), report.ByKey(now.Results)
	hasNewFailure := slices.ContainsFunc(now.Results, func(r report.Result) bool {
		return hasFailed(r) && !hasFailed(was[r.Key])
	})
	now.Results = slices.Clone(now.Results)
	for _, old := range before {
		_, isPresent := present[old.Key]
		if !isPresent && (hasNewFailure || hasFailed(old)) && old.Component != report.ExporterKey().Component {
			lost := now.Results[i]
			if lost.Reason == report.ReasonInternalError {
				lost.CausedBy, lost.Faults = new(lost.Key), nil
			}
			lost.Key, lost.Impact = old.Key, old.Impact
			now.Results = append(now.Results, lost)
		}
	}
	return now
}

// hasFailed reports whether r says that its check failed to run, because of a failed request or a panic.
func hasFailed(r report.Result) bool {
	return r.IsRequestFailure() || r.Reason == report.ReasonInternalError
}

func (s *state) isReady(now time.Time) bool {
	for _, check := range s.checks {
		if check.run == nil && now.Before(check.expires) {
			return false
		}
	}
	return true
}

func (s *state) untilNextExpiry(now time.Time) time.Duration {
	wait := intervalsToExpiry * s.interval
	for _, check := range s.checks {
		if check.expires.After(now) {
			wait = min(wait, check.expires.Sub(now))
		}
	}
	return wait
}

// current is the report of a running engine, in which old results are unknown.
func (s *state) current(now time.Time) *report.Report {
	return s.report(now, false, func(check *checkState) bool { return !now.Before(check.expires) })
}

// final is the report of a one-off run, in which only the checks that never finished are unknown.
func (s *state) final(now time.Time) *report.Report {
	return s.report(now, true, func(check *checkState) bool { return check.run == nil })
}

func (s *state) report(now time.Time, isFinal bool, isStale func(*checkState) bool) *report.Report {
	if s.store != nil && s.store.StoredEpisodes() != s.restored {
		s.restored = s.store.StoredEpisodes()
		s.tracker.Restore(*s.restored)
	}
	facts := diagnose.Case{
		Earlier: s.tracker.OpenKeys(), Accept: s.plan.Accept, Components: s.plan.Components,
		ListsGrants: isFinal, Now: now,
	}
	room := spareResults
	for _, check := range s.checks {
		room += len(check.findings.Results)
	}
	facts.Results = make([]report.Result, 0, room)
	var runs []report.Run
	for _, check := range s.checks {
		if isStale(check) {
			facts.Results = append(facts.Results, check.staleResults()...)
		} else {
			facts.Add(check.findings)
			facts.Policy = cmp.Or(facts.Policy, check.policy)
		}
		// A check with no results is left out, because it would only add series on every node.
		if check.run != nil && len(check.findings.Results) > 0 {
			runs = append(runs, *check.run)
		}
	}
	isComplete := !slices.ContainsFunc(s.checks, func(c *checkState) bool { return c.run == nil }) &&
		!slices.ContainsFunc(facts.Results, report.Result.IsRequestFailure)
	facts.Results = append(facts.Results, s.tracker.OfRemovedWorkloads(facts.Findings, now)...)
	r := facts.Report()
	s.tracker.Observe(r, func(name string) bool {
		return slices.ContainsFunc(s.checks, func(c *checkState) bool {
			return c.name == name && (c.run == nil || isStale(c) || slices.ContainsFunc(c.findings.Results, hasFailed))
		})
	})
	if s.store != nil {
		s.store.StoreEpisodes(s.tracker.Episodes())
	}
	if isComplete {
		r.Results = append(r.Results, diagnose.UnneededAcceptances(s.plan.Accept, r.Results, now)...)
	}
	r.Scope, r.Cluster, r.Owners, r.Runs = s.plan.Scope, s.cluster, s.plan.Owners, runs
	return r
}

// staleResults returns a root problem for the overdue check, and the check's earlier results as its
// unknown consequences.
func (c *checkState) staleResults() []report.Result {
	stuck := report.Result{
		Key:     report.Key{Check: c.name, Component: report.ExporterKey().Component, Target: "last run"},
		Status:  report.Unknown,
		Reason:  report.ReasonStale,
		Message: fmt.Sprintf("The %s check is overdue.", c.name),
		Impact:  "Faults that this check would find are not reported.",
		Fix:     report.Advise("Look for a server or a mount that hangs, and check whether --kube.qps is too low."),
		Faults:  report.Faults(report.Overdue{Check: c.name}),
	}
	results := []report.Result{stuck}
	for _, old := range c.findings.Results {
		if old.Key != report.ExporterKey() {
			results = append(results, report.Result{
				Key: old.Key, Status: report.Unknown, Reason: report.ReasonStale,
				Message: stuck.Message, Faults: stuck.Faults, CausedBy: &stuck.Key,
			})
		}
	}
	return results
}
