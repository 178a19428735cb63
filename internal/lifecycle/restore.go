package lifecycle

import (
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Restore merges stored episodes into the tracker. If both have the same episode, the earlier start and
// its labels are kept.
func (t *Tracker) Restore(stored []Episode) {
	open := slices.DeleteFunc(slices.Clone(t.open), func(e Episode) bool { return e.origin == foreign })
	ended, at := slices.Clone(t.ended), map[report.Key]int{}
	for i, e := range open {
		at[e.Key] = i
	}
	own, missingSince := len(open), map[report.Key]time.Time{}
	for _, e := range t.open {
		missingSince[e.Key] = e.missingSince
	}
	// newOrigin is the origin of the open episodes that this process has not seen.
	newOrigin := inherited
	if t.hasRestored {
		newOrigin = foreign
	}
	for _, s := range stored {
		i, isKnown := at[s.Key]
		switch {
		case slices.ContainsFunc(t.ended, s.overlaps):
		case !s.End.IsZero():
			if !isKnown || !s.overlaps(open[i]) {
				ended = append(ended, s)
			}
		case isKnown:
			open[i].adoptStart(s)
		default:
			i = slices.IndexFunc(open[:own], s.isAliasOf)
			if i >= 0 && !slices.ContainsFunc(stored, open[i].overlaps) {
				open[i].adoptStart(s)
			} else {
				s.origin, s.missingSince = newOrigin, missingSince[s.Key]
				open = append(open, s)
			}
		}
	}
	t.open, t.ended, t.hasRestored = oldestPerKey(open), latestEnded(ended), true
}

// Merge returns the episodes to store, so that one replica does not erase another's.
func Merge(own, stored []Episode) []Episode {
	var t Tracker
	t.Restore(own)
	t.Restore(stored)
	return slices.Concat(t.open, t.ended)
}

// overlaps reports whether e and other are two records of the same episode.
func (e Episode) overlaps(other Episode) bool {
	startsDuring := func(a, b Episode) bool { return b.End.IsZero() || a.Start.Before(b.End) }
	return e.Key == other.Key && (e.Start.Equal(other.Start) || (startsDuring(e, other) && startsDuring(other, e)))
}

// isAliasOf reports whether two processes know one fault under different keys.
func (e Episode) isAliasOf(other Episode) bool {
	return e.Component == other.Component &&
		slices.ContainsFunc(e.Members, func(id string) bool { return slices.Contains(other.Members, id) })
}

// adoptStart gives e the start of other if that is earlier, and its labels too if both are RBAC problems.
func (e *Episode) adoptStart(other Episode) {
	if !other.Start.Before(e.Start) {
		return
	}
	e.Start = other.Start
	if e.Reason.IsOfRBAC() && other.Reason.IsOfRBAC() {
		e.Key, e.Reason = other.Key, other.Reason
	}
}
