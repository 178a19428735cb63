package engine

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// recentFaultLifetime is how long a fault is still reported as recent after it has ended.
	recentFaultLifetime = 24 * time.Hour
	maxChanges          = 100
)

// changeLog compares each report with the earlier ones, and logs and records what has changed.
type changeLog struct {
	logger   *slog.Logger
	problems map[report.Key]report.Result
	recent   map[report.Key]*recentFault
	// changes is shared with published reports, so it is replaced and never written to.
	changes []report.Change
	// open has the keys of the last report's open episodes.
	open map[report.Key]bool
}

type recentFault struct {
	report.RecentFault
	// open is set until the result is healthy again. An unknown result does not end an episode.
	open bool
}

// observe logs each change of status once, and sets the recent faults and the changes of r.
func (l *changeLog) observe(r *report.Report) {
	var changes []report.Change
	note := func(level slog.Level, message string, result report.Result) {
		l.log(level, message, result)
		if level > slog.LevelDebug {
			change := report.Change{Time: r.Time, Key: result.Key, Status: result.Status, Reason: result.Reason}
			changes = append(changes, change)
		}
	}
	problems, open := map[report.Key]report.Result{}, map[report.Key]bool{}
	for _, episode := range r.Episodes {
		open[episode.Key] = open[episode.Key] || episode.End.IsZero()
	}
	for _, result := range r.Results {
		before, wasProblem := l.problems[result.Key]
		delete(l.problems, result.Key)
		switch {
		case result.Status.IsProblem():
			problems[result.Key] = result
			if before.Status != result.Status {
				note(levelOfStart(result), "Problem found", result)
			}
		case wasProblem && open[result.Key]:
			problems[result.Key] = before
		case wasProblem:
			note(l.levelOfEnd(before), "Problem ended", result)
		}
	}
	// Checks that report only what is wrong end a problem by dropping it.
	for key, gone := range l.problems {
		if open[key] { // It continues under another cause, or cannot be checked right now.
			problems[key] = gone
		} else {
			note(l.levelOfEnd(gone), "Problem ended", report.Result{Key: key, Status: report.OK})
		}
	}
	l.problems, l.open = problems, open
	l.recordFaults(r)
	if len(changes) > 0 {
		changes = append(changes, l.changes...)
		l.changes = slices.Clone(changes[:min(len(changes), maxChanges)])
	}
	r.Changes = l.changes
}

func (l *changeLog) recordFaults(r *report.Report) {
	for key, problem := range l.problems {
		if !problem.Status.IsFault() {
			continue
		}
		if l.recent[key] == nil {
			l.recent[key] = &recentFault{RecentFault: report.RecentFault{Key: key}}
		}
		fault := l.recent[key]
		if !fault.open {
			fault.Episodes++
		}
		fault.open, fault.LastSeen = true, r.Time
	}
	for key, fault := range l.recent {
		if _, isProblem := l.problems[key]; !isProblem {
			fault.open = false
		}
		if r.Time.Sub(fault.LastSeen) > recentFaultLifetime {
			delete(l.recent, key)
		} else {
			r.RecentFaults = append(r.RecentFaults, fault.RecentFault)
		}
	}
	slices.SortFunc(r.RecentFaults, func(a, b report.RecentFault) int { return a.Compare(b.Key) })
}

// levelOfStart keeps one cause from logging a line for each of its consequences.
func levelOfStart(problem report.Result) slog.Level {
	if problem.CausedBy != nil {
		return slog.LevelDebug
	}
	return slog.LevelWarn
}

// levelOfEnd logs the end of every problem whose start was logged, even if the problem was last seen as a
// consequence of an outage.
func (l *changeLog) levelOfEnd(problem report.Result) slog.Level {
	if l.open[problem.Key] {
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func (l *changeLog) log(level slog.Level, message string, result report.Result) {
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
	//nolint:sloglint // Every caller passes a constant message.
	l.logger.LogAttrs(context.Background(), level, message, attrs...)
}
