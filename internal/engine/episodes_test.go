package engine

import (
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestEpisodeOutlastsBlindnessAndSpendsNoRowsOnConsequences(t *testing.T) {
	cause, api := report.Key{Target: "binding"}, report.ExporterKey()
	broken := []report.Result{{Key: cause, Status: report.Failing, Reason: report.ReasonMissing}}
	for i := range 200 {
		broken = append(broken, report.Result{Key: report.Key{Target: strconv.Itoa(i)}, Status: report.Failing, CausedBy: &cause})
	}
	h := newHistory(slog.New(slog.DiscardHandler))
	var r *report.Report
	for i, results := range [][]report.Result{
		{{Key: cause, Status: report.Warning}},
		broken,
		{{Key: api, Status: report.Unknown}, {Key: cause, Status: report.Unknown, CausedBy: &api}},
		{{Key: cause, Status: report.OK}},
	} {
		r = &report.Report{Time: time.Unix(int64(i), 0).UTC(), Findings: report.Findings{Results: results}}
		h.observe(r)
	}
	want := []report.Episode{
		{Key: api, Status: report.Unknown, Start: time.Unix(2, 0).UTC(), End: r.Time},
		{Key: cause, Status: report.Failing, Reason: report.ReasonMissing, Start: time.Unix(0, 0).UTC(), End: r.Time},
	}
	if !slices.Equal(r.Episodes, want) {
		t.Errorf("got %+v", r.Episodes)
	}
	if !slices.Contains(r.Changes, report.Change{Time: r.Time, Key: cause, Status: report.OK}) {
		t.Errorf("the end is not among the changes: %+v", r.Changes)
	}
}

func TestOnlyEndedEpisodesAreForgotten(t *testing.T) {
	lasting := report.Result{Key: report.Key{Target: "lasting"}, Status: report.Failing}
	h := newHistory(slog.New(slog.DiscardHandler))
	var r *report.Report
	for i := range 2 * maxEndedEpisodes {
		brief := report.Result{Key: report.Key{Target: strconv.Itoa(i)}, Status: report.Failing}
		r = &report.Report{Time: time.Unix(int64(i), 0).UTC(), Findings: report.Findings{Results: []report.Result{lasting, brief}}}
		h.observe(r)
	}
	if len(r.Episodes) != maxEndedEpisodes+2 || r.Episodes[1].Key != lasting.Key {
		t.Errorf("got %d episodes, starting with %+v", len(r.Episodes), r.Episodes[:2])
	}
}
