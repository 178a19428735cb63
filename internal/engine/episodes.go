package engine

import (
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const maxEndedEpisodes = 100

// episodes remembers when each cause began and ended. Both lists are newest first.
type episodes struct {
	open, ended []report.Episode
}

// observe returns every episode, the open ones first. A cause that cannot be
// seen is still a problem, so only health ends its episode.
func (e *episodes) observe(now time.Time, results []report.Result, problems map[report.Key]report.Result) []report.Episode {
	var began, open, ended []report.Episode
	known := map[report.Key]bool{}
	for _, episode := range e.open {
		known[episode.Key] = true
		problem, lasts := problems[episode.Key]
		if !lasts {
			episode.End = now
			ended = append(ended, episode)
			continue
		}
		if problem.Status.IsFault() && (episode.Status == report.Unknown || problem.Status.WorseThan(episode.Status)) {
			episode.Status, episode.Reason = problem.Status, problem.Reason
		}
		open = append(open, episode)
	}
	for _, result := range results {
		if result.IsRootProblem() && !known[result.Key] {
			began = append(began, report.Episode{Key: result.Key, Status: result.Status, Reason: result.Reason, Start: now})
		}
	}
	ended = append(ended, e.ended...)
	e.open, e.ended = slices.Concat(began, open), ended[:min(len(ended), maxEndedEpisodes)]
	return slices.Concat(e.open, e.ended)
}

func (e *episodes) isOpen(key report.Key) bool {
	return slices.ContainsFunc(e.open, func(episode report.Episode) bool { return episode.Key == key })
}
