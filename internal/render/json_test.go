package render_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func jsonOf(t *testing.T, r *report.Report) string {
	t.Helper()
	var out strings.Builder
	if err := render.JSON(&out, r); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestJSONDocument(t *testing.T) {
	cause := report.ExporterKey()
	got := jsonOf(t, reportOf(report.Result{
		Key: permission("kubelet", "get nodes"), Status: report.Unknown, Reason: report.ReasonTimeout,
		Message: "No answer.", Fix: report.Advise("a && b <c"), CausedBy: &cause, Faults: report.Faults(report.RequestFailed{}),
	}))
	const want = `{
  "version": 1,
  "results": [
    {
      "check": "permission",
      "component": "kubelet",
      "target": "get nodes",
      "status": "unknown",
      "reason": "timeout",
      "message": "No answer.",
      "fix": "a && b <c",
      "causedBy": {
        "check": "discovery",
        "component": "exporter",
        "target": "Kubernetes API"
      }
    }
  ]
}
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestJSONResultsAreNeverNull(t *testing.T) {
	if got := jsonOf(t, reportOf()); !strings.Contains(got, `"results": []`) {
		t.Errorf("got %s", got)
	}
}

func TestJSONIsSafeOnATerminalAndLosesNothing(t *testing.T) {
	want := hostileReport("\x1b[2J \u009b \x7f \u202e \U000e0041 \\ é\n")
	encoded := jsonOf(t, want)
	assertOnlyText(t, encoded)
	var got struct{ Results []report.Result }
	if err := json.Unmarshal([]byte(encoded), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want.Results, got.Results, cmp.Transformer("text", report.Fix.String)); diff != "" {
		t.Error(diff)
	}
}
