package diagnose

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func key(target string) report.Key {
	return report.Key{Check: "check", Component: "component", Target: target}
}

// result is about the source target, and waits for a fault in each of the others.
func result(target string, status report.Status, reason report.Reason, sources ...string) report.Result {
	r := report.Result{Key: key(target), Source: target, Status: status, Reason: reason, Faults: report.Faults(report.Unusable{Source: target})}
	for i, source := range sources {
		r.Faults = append(r.Faults[:i], report.Unchecked{Source: source})
	}
	return r
}

func diagnosed(found []report.Result, accept ...config.Acceptance) []report.Result {
	return Case{Findings: report.Findings{Results: found}, Accept: accept, Now: time.Now()}.Report().Results
}

func summary(results []report.Result) []string {
	var lines []string
	for _, r := range results {
		line := fmt.Sprintf("%s %s", r.Target, r.Status)
		if r.CausedBy != nil {
			line += " from " + r.CausedBy.Target
		}
		lines = append(lines, line)
	}
	return lines
}

func TestVerdicts(t *testing.T) {
	for name, test := range map[string]struct {
		found  []report.Result
		accept string
		want   []string
	}{
		"a chain of causes points at its root": {
			found: []report.Result{
				result("permission", report.Unknown, report.ReasonUnauthenticated, "credential"),
				result("credential", report.Failing, report.ReasonUnauthenticated, "leaf"),
				result("healthy", report.OK, ""),
				result("leaf", report.Failing, report.ReasonExpired),
			},
			want: []string{"leaf failing", "credential failing from leaf", "permission unknown from leaf", "healthy ok"},
		},
		"an absent or healthy source causes nothing": {
			found: []report.Result{result("a", report.Failing, report.ReasonDenied, "absent"), result("b", report.Failing, report.ReasonDenied, "healthy"), result("healthy", report.OK, "")},
			want:  []string{"a failing", "b failing", "healthy ok"},
		},
		"a cause is as severe as what it breaks": {
			found: []report.Result{result("binding", report.Warning, report.ReasonRoleMissing), result("denial", report.Failing, report.ReasonDenied, "binding")},
			want:  []string{"binding failing", "denial failing from binding"},
		},
		"an accepted denial does not raise its cause": {
			found:  []report.Result{result("binding", report.Warning, report.ReasonRoleMissing), result("denial", report.Failing, report.ReasonDenied, "binding")},
			accept: "denial",
			want:   []string{"binding warning", "denial accepted"},
		},
		"an accepted cause covers unknown results, and no faults": {
			found: []report.Result{
				result("binding", report.Warning, report.ReasonRoleMissing),
				result("denial", report.Failing, report.ReasonDenied, "binding"),
				result("unread", report.Unknown, report.ReasonUnreadable, "binding"),
			},
			accept: "binding",
			want:   []string{"denial failing", "binding accepted", "unread accepted"},
		},
		"a fault is no consequence of an unknown result": {
			found: []report.Result{result("leaf", report.Unknown, report.ReasonUnreadable), result("credential", report.Failing, report.ReasonUnauthenticated, "leaf")},
			want:  []string{"credential failing", "leaf unknown"},
		},
		"what is only expiring causes no 401": {
			found: []report.Result{result("leaf", report.Warning, report.ReasonExpiring), result("credential", report.Failing, report.ReasonUnauthenticated, "leaf")},
			want:  []string{"credential failing", "leaf warning"},
		},
		"the worse of two results with one key survives": {
			found: []report.Result{result("leaf", report.OK, ""), result("leaf", report.Failing, report.ReasonExpired)},
			want:  []string{"leaf failing"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var accept []config.Acceptance
			if test.accept != "" {
				accept = append(accept, config.Acceptance{Target: test.accept})
			}
			if diff := cmp.Diff(test.want, summary(diagnosed(test.found, accept...))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestFailedRequestsAreReportedOnce(t *testing.T) {
	failed := func(k report.Key, reason report.Reason, fix string) report.Result {
		return report.Result{Key: k, Status: report.Unknown, Reason: reason, Fix: report.Advise(fix), Faults: report.Faults(report.RequestFailed{})}
	}
	results := diagnosed([]report.Result{
		{Key: report.ExporterKey(), Status: report.OK},
		failed(report.ExporterKey(), report.ReasonDenied, "Allow nodes."),
		failed(key("a"), report.ReasonDenied, "Allow reviews."),
		failed(key("b"), report.ReasonDenied, "Allow reviews."),
		failed(key("c"), report.ReasonServerError, "Look at the server."),
	})

	want := []string{"Kubernetes API unknown", "a unknown from Kubernetes API", "b unknown from Kubernetes API", "c unknown from Kubernetes API"}
	if diff := cmp.Diff(want, summary(results)); diff != "" {
		t.Fatal(diff)
	}
	if got := results[0]; got.Reason != report.ReasonDenied || got.Fix.String() != "Allow nodes.\nAllow reviews." {
		t.Errorf("want each missing rule once, got %+v", got)
	}
}

func TestCauseTakesOverTheImpact(t *testing.T) {
	denial := result("denial", report.Failing, report.ReasonDenied, "binding")
	denial.Impact = "Pods get no network."
	results := diagnosed([]report.Result{denial, result("binding", report.Warning, report.ReasonRoleMissing)})
	if !strings.Contains(results[0].Impact, denial.Impact) {
		t.Errorf("got %+v", results[0])
	}
}

// Whatever checks claim, cycles included, a failure must reach someone.
func TestEveryFailureHasAFailingRoot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		targets := rapid.SampledFrom([]string{"a", "b", "c", "d", "e"})
		found := rapid.SliceOf(rapid.Custom(func(t *rapid.T) report.Result {
			status := rapid.SampledFrom(report.Statuses()).Draw(t, "status")
			return result(targets.Draw(t, "target"), status, report.ReasonDenied, rapid.SliceOf(targets).Draw(t, "sources")...)
		})).Draw(t, "found")

		byKey := map[report.Key]report.Result{}
		for _, r := range diagnosed(found) {
			byKey[r.Key] = r
		}
		for _, original := range found {
			root := byKey[original.Key]
			if root.CausedBy != nil {
				root = byKey[*root.CausedBy]
			}
			if original.Status == report.Failing && (!root.IsRootProblem() || root.Status != report.Failing) {
				t.Fatalf("%v ends at %+v", original.Key, root)
			}
		}
	})
}

// buggyManifests panics when it is asked anything.
type buggyManifests struct{ Manifests }

func TestAPanicLeavesEachResultStanding(t *testing.T) {
	denied := report.Result{Key: key("denied"), Status: report.Failing, Faults: report.Faults(report.Denied{Nodes: []string{""}})}
	found := report.Findings{Results: []report.Result{denied, result("leaf", report.Warning, report.ReasonExpiring)}}
	r := Case{Findings: found, Manifests: buggyManifests{}}.Report()
	if diff := cmp.Diff([]string{"denied failing", "internal error unknown", "leaf warning"}, summary(r.Results)); diff != "" {
		t.Fatal(diff)
	}
	if panicked, _ := report.FaultOf[report.Panicked](r.Results[1]); len(r.Problems) != 3 || !strings.Contains(panicked.Stack, "explainDenials") {
		t.Errorf("%d problems, and the stack %s", len(r.Problems), panicked.Stack)
	}
}
