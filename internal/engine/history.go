package engine

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// traceLifetime is how long a healed fault leaves a trace.
const traceLifetime = 24 * time.Hour

// history remembers what earlier reports said.
type history struct {
	logger   *slog.Logger
	problems map[report.Key]report.Result
	lastSeen map[report.Key]time.Time
}

func newHistory(logger *slog.Logger) *history {
	return &history{logger: logger, lastSeen: map[report.Key]time.Time{}}
}

// observe logs each change of status once, and gives r its traces.
func (h *history) observe(r *report.Report) {
	problems := map[report.Key]report.Result{}
	for _, result := range r.Results {
		before, wasProblem := h.problems[result.Key]
		delete(h.problems, result.Key)
		switch {
		case result.Status.IsProblem():
			problems[result.Key] = result
			if before.Status != result.Status {
				h.log(levelOf(result, slog.LevelWarn), "Problem found", result)
			}
		case wasProblem:
			h.log(levelOf(before, slog.LevelInfo), "Problem ended", result)
		}
		if result.Status.IsFault() {
			h.lastSeen[result.Key] = r.Time
		}
	}
	// Checks that report only what is wrong end a problem by dropping it.
	for _, gone := range h.problems {
		h.log(levelOf(gone, slog.LevelInfo), "Problem ended", report.Result{Key: gone.Key, Status: report.OK})
	}
	h.problems = problems

	for key, seen := range h.lastSeen {
		if r.Time.Sub(seen) > traceLifetime {
			delete(h.lastSeen, key)
		} else {
			r.Traces = append(r.Traces, report.Trace{Key: key, LastSeen: seen})
		}
	}
	slices.SortFunc(r.Traces, func(a, b report.Trace) int { return a.Compare(b.Key) })
}

// levelOf keeps an outage of the API server from logging a line per permission.
func levelOf(problem report.Result, usual slog.Level) slog.Level {
	if problem.Status == report.Unknown && problem.CausedBy != nil {
		return slog.LevelDebug
	}
	return usual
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
			slog.String("fix", result.Fix),
		)
	}
	if result.CausedBy != nil {
		attrs = append(attrs, slog.String("caused_by", result.CausedBy.String()))
	}
	h.logger.LogAttrs(context.Background(), level, message, attrs...) //nolint:sloglint // Every caller passes a constant.
}
