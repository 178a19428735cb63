package collector

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestStartOf(t *testing.T) {
	own, root, other := report.Key{Target: "own"}, report.Key{Target: "root"}, report.Key{Target: "other"}
	early, late := time.Unix(100, 0), time.Unix(200, 0)
	for name, tc := range map[string]struct {
		episodes []report.Episode
		want     time.Time
	}{
		"its own":       {[]report.Episode{{Key: root, Start: early}, {Key: own, Start: late}}, late},
		"a share":       {[]report.Episode{{Key: other, CausedBy: root, Start: early}, {Key: root, Start: late}}, late},
		"renamed cause": {[]report.Episode{{Key: other, CausedBy: root, Start: early}}, early},
		"ended":         {[]report.Episode{{Key: own, Start: early, End: late}, {Key: other, Start: early}}, time.Time{}},
	} {
		if got := startOf(report.Problem{Result: report.Result{Key: own}, Root: root}, tc.episodes); !got.Equal(tc.want) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestALongCauseKeepsItsTimeAndTool(t *testing.T) {
	end := `, as of 2027-01-15 08:00:00 UTC. Its latest field manager is "argocd-controller".` +
		" It belongs to Helm release " + strings.Repeat("n", 63) + "/" + strings.Repeat("r", 53) + "."
	got := truncateMiddle("ClusterRole " + strings.Repeat("é", 500) + " has lost rules" + end)
	if !strings.HasPrefix(got, "ClusterRole é") || !strings.HasSuffix(got, end) || utf8.RuneCountInString(got) != 400 {
		t.Errorf("got %q", got)
	}
}
