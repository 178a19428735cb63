package lifecycle

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func at(second int) time.Time { return time.Unix(int64(second), 0).UTC() }

func failing(target string) report.Result {
	return report.Result{Key: report.Key{Check: "check", Target: target}, Status: report.Failing, Reason: report.ReasonMissing}
}

func observe(tracker *Tracker, second int, hasNoData bool, results ...report.Result) *report.Report {
	r := diagnose.Case{Findings: report.Findings{Results: results}, Now: at(second)}.Report()
	tracker.Observe(r, func(string) bool { return hasNoData })
	return r
}

func TestAnEpisodeOutlastsAnOutage(t *testing.T) {
	var tracker Tracker
	fault := failing("secret")
	observe(&tracker, 0, false, report.Result{Key: fault.Key, Status: report.Warning})
	observe(&tracker, 1, false, fault)
	api := report.Result{Key: report.ExporterKey(), Status: report.Unknown}
	outage := observe(&tracker, 2, true, api, report.Result{Key: fault.Key, Status: report.Unknown, Faults: report.Faults(report.APIUnavailable{})})
	if !slices.Equal(outage.Unconfirmed, []report.Key{fault.Key}) {
		t.Errorf("unconfirmed: %v", outage.Unconfirmed)
	}
	want := []report.Episode{
		{Key: fault.Key, Status: report.Failing, Reason: report.ReasonMissing, Start: at(0), End: at(3)},
		{Key: api.Key, Status: report.Unknown, Start: at(2), End: at(3)},
	}
	if got := observe(&tracker, 3, false); !slices.Equal(got.Episodes, want) || got.Unconfirmed != nil {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyEndedEpisodesAreDropped(t *testing.T) {
	var tracker Tracker
	var r *report.Report
	for i := range 2 * maxEnded {
		r = observe(&tracker, i, false, failing("lasting"), failing(strconv.Itoa(i)))
	}
	if len(r.Episodes) != maxEnded+2 || r.Episodes[1].Target != "lasting" {
		t.Errorf("got %d episodes, starting with %+v", len(r.Episodes), r.Episodes[:2])
	}
}

func TestANewProcessEndsNothingBeforeItHasLooked(t *testing.T) {
	var old, tracker Tracker
	observe(&old, 0, false, failing("lasts"), failing("repaired"))
	tracker.Restore(old.Episodes())
	if got := observe(&tracker, 10, true); len(got.Unconfirmed) != 2 {
		t.Errorf("before its first run: %+v", got)
	}
	got := observe(&tracker, 20, false, failing("lasts")).Episodes
	if len(got) != 2 || got[0].Start != at(0) || !got[0].End.IsZero() || got[1].Target != "repaired" || got[1].End != at(20) {
		t.Errorf("got %+v", got)
	}
}

func TestReplicasEraseNothingOfEachOthers(t *testing.T) {
	var a, b Tracker
	a.Restore(nil)
	b.Restore(nil)
	observe(&a, 0, false, failing("both"), failing("only a"))
	observe(&b, 5, false, failing("both"))
	b.Restore(a.Episodes())
	observe(&b, 6, false, failing("both"))
	stored := Merge(b.Episodes(), a.Episodes())
	if len(stored) != 2 || slices.ContainsFunc(stored, func(e Episode) bool { return e.Start != at(0) || !e.End.IsZero() }) {
		t.Fatalf("got %+v", stored)
	}
	// Each sees the end in its own time, and it is stored once.
	observe(&a, 7, false)
	observe(&b, 8, false)
	stored = Merge(b.Episodes(), Merge(a.Episodes(), stored))
	if len(stored) != 2 || slices.ContainsFunc(stored, func(e Episode) bool { return e.End.IsZero() }) {
		t.Errorf("got %+v", stored)
	}
}

func TestADeadReplicasEpisodeEnds(t *testing.T) {
	var dead, tracker Tracker
	tracker.Restore(nil)
	observe(&dead, 0, false, failing("brief"))
	for _, second := range []int{1, 300, 601} {
		tracker.Restore(dead.Episodes())
		observe(&tracker, second, false)
	}
	if got := observe(&tracker, 9000, false, failing("brief")).Episodes; len(got) != 2 || got[0].Start != at(9000) {
		t.Errorf("got %+v", got)
	}
}

func TestWhatANewProcessCannotSeeHasNotEnded(t *testing.T) {
	var old, tracker Tracker
	observe(&old, 0, false, failing("mapping"))
	tracker.Restore(old.Episodes())
	skipped := report.Result{Key: failing("mapping").Key, Status: report.Skipped, Faults: report.Faults(report.APIUnavailable{})}
	if got := observe(&tracker, 1, false, skipped); len(got.Unconfirmed) != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestADenialThatIsSeenJustBeforeItsCauseIsNoSecondProblem(t *testing.T) {
	cause, denial := failing("binding"), failing("request")
	cause.Reason, denial.Reason = report.ReasonRoleMissing, report.ReasonDenied
	for seconds, want := range map[int]int{1: 1, 60: 2} {
		var tracker Tracker
		observe(&tracker, 0, false, cause, denial)
		r := &report.Report{Time: at(seconds), Problems: []report.Problem{{Result: cause, Root: cause.Key, Members: []report.Key{cause.Key, denial.Key}}}}
		if tracker.Observe(r, func(string) bool { return false }); len(r.Problems) != want {
			t.Errorf("after %d s: %+v", seconds, r.Problems)
		}
	}
}

// A review can be denied before the watch shows the change of RBAC behind it.
func TestTheAuthorizersAreNotBlamedForAChangeThatTheWatchShowsLate(t *testing.T) {
	denial := report.Key{Check: report.CheckPermission, Component: "scheduler", Target: "list pods"}
	for second, want := range map[int]string{5: "ClusterRoleBinding b", 120: "authorizers"} {
		var tracker Tracker
		var r *report.Report
		for i, target := range []string{"authorizers", "ClusterRoleBinding b"} {
			key := report.Key{Check: denial.Check, Component: denial.Component, Target: target}
			root := report.Result{Key: key, Status: report.Failing, Reason: report.ReasonDenied}
			r = &report.Report{Time: at(i * second), Problems: []report.Problem{{Result: root, Root: key, Members: []report.Key{denial}}}}
			tracker.Observe(r, func(string) bool { return false })
		}
		if len(r.Problems) != 1 || r.Problems[0].Target != want || len(r.Episodes) != 1 {
			t.Errorf("after %d s: got %+v in %d episodes, want the target %q in one", second, r.Problems, len(r.Episodes), want)
		}
	}
}
