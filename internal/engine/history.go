package engine

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// traceLifetime is how long a healed fault leaves a trace.
	traceLifetime = 24 * time.Hour
	maxChanges    = 100
)

// history remembers what earlier reports said.
type history struct {
	logger   *slog.Logger
	problems map[report.Key]report.Result
	traces   map[report.Key]*trace
	// changes is shared with published reports, so it is replaced and never written to.
	changes []report.Change
	// open has the keys of the last report's open episodes.
	open map[report.Key]bool
}

type trace struct {
	report.Trace
	// open is set until the result is seen healthy: being unknown ends no episode.
	open bool
}

func newHistory(logger *slog.Logger) *history {
	return &history{logger: logger, traces: map[report.Key]*trace{}}
}

// observe logs each change of status once, and gives r its traces and changes.
func (h *history) observe(r *report.Report) {
	var changes []report.Change
	note := func(level slog.Level, message string, result report.Result) {
		h.log(level, message, result)
		if level > slog.LevelDebug {
			changes = append(changes, report.Change{Time: r.Time, Key: result.Key, Status: result.Status, Reason: result.Reason})
		}
	}
	problems, open := map[report.Key]report.Result{}, map[report.Key]bool{}
	for _, episode := range r.Episodes {
		open[episode.Key] = open[episode.Key] || episode.End.IsZero()
	}
	for _, result := range r.Results {
		before, wasProblem := h.problems[result.Key]
		delete(h.problems, result.Key)
		switch {
		case result.Status.IsProblem():
			problems[result.Key] = result
			if before.Status != result.Status {
				note(levelOfStart(result), "Problem found", result)
			}
		case wasProblem && open[result.Key]:
			problems[result.Key] = before
		case wasProblem:
			note(h.levelOfEnd(before), "Problem ended", result)
		}
	}
	// Checks that report only what is wrong end a problem by dropping it.
	for key, gone := range h.problems {
		if open[key] { // It goes on under another cause, or out of sight.
			problems[key] = gone
		} else {
			note(h.levelOfEnd(gone), "Problem ended", report.Result{Key: key, Status: report.OK})
		}
	}
	h.problems, h.open = problems, open
	h.trace(r)
	if len(changes) > 0 {
		changes = append(changes, h.changes...)
		h.changes = slices.Clone(changes[:min(len(changes), maxChanges)])
	}
	r.Changes = h.changes
}

func (h *history) trace(r *report.Report) {
	for key, problem := range h.problems {
		if !problem.Status.IsFault() {
			continue
		}
		if h.traces[key] == nil {
			h.traces[key] = &trace{Trace: report.Trace{Key: key}}
		}
		t := h.traces[key]
		if !t.open {
			t.Episodes++
		}
		t.open, t.LastSeen = true, r.Time
	}
	for key, t := range h.traces {
		if _, isProblem := h.problems[key]; !isProblem {
			t.open = false
		}
		if r.Time.Sub(t.LastSeen) > traceLifetime {
			delete(h.traces, key)
		} else {
			r.Traces = append(r.Traces, t.Trace)
		}
	}
	slices.SortFunc(r.Traces, func(a, b report.Trace) int { return a.Compare(b.Key) })
}

// levelOfStart keeps one cause from logging a line for each of its consequences.
func levelOfStart(problem report.Result) slog.Level {
	if problem.CausedBy != nil {
		return slog.LevelDebug
	}
	return slog.LevelWarn
}

// levelOfEnd announces the end of whatever was announced, even if it was last
// seen as the consequence of an outage.
func (h *history) levelOfEnd(problem report.Result) slog.Level {
	if h.open[problem.Key] {
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func (h *history) log(level slog.Level, message string, result report.Result) {
	attrs := []slog.Attr{
		slog.String("check", result.Check),
		slog.String("component", result.Component),
		slog.String("target", result.Target),
		slog.String("status", string(result.Status)),
	}
	if result.Status.IsProblem() {
		attrs = append(attrs,
			slog.String("reason", string(result.Reason)),
			slog.String("detail", result.Message),
			slog.String("fix", result.Fix.String()),
		)
	}
	if panicked, ok := report.FaultOf[report.Panicked](result); ok {
		attrs = append(attrs, slog.String("stack", panicked.Stack))
	}
	if result.CausedBy != nil {
		attrs = append(attrs, slog.String("caused_by", result.CausedBy.String()))
	}
	h.logger.LogAttrs(context.Background(), level, message, attrs...) //nolint:sloglint // Every caller passes a constant.
}
