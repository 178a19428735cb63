package lifecycle

import (
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Restore takes in the episodes that are stored. Where it knows one too, the earlier start and its labels stand.
func (l *Tracker) Restore(stored []Episode) {
	open := slices.DeleteFunc(slices.Clone(l.open), func(e Episode) bool { return e.origin == foreign })
	ended, at := slices.Clone(l.ended), map[report.Key]int{}
	for i, e := range open {
		at[e.Key] = i
	}
	own, noticed := len(open), map[report.Key]time.Time{}
	for _, e := range l.open {
		noticed[e.Key] = e.noticed
	}
	// unknown is the origin of the open ones that this process has not seen.
	unknown := inherited
	if l.hasRecalled {
		unknown = foreign
	}
	for _, s := range stored {
		i, isKnown := at[s.Key]
		switch {
		case slices.ContainsFunc(l.ended, s.overlaps):
		case !s.End.IsZero():
			if !isKnown || !s.overlaps(open[i]) {
				ended = append(ended, s)
			}
		case isKnown:
			open[i].beginAs(s)
		default:
			if i = slices.IndexFunc(open[:own], s.isAliasOf); i >= 0 && !slices.ContainsFunc(stored, open[i].overlaps) {
				open[i].beginAs(s)
			} else {
				s.origin, s.noticed = unknown, noticed[s.Key]
				open = append(open, s)
			}
		}
	}
	l.open, l.ended, l.hasRecalled = oldestOfEach(open), newest(ended), true
}

// Merge returns what is to be stored, so that neither of two replicas erases what the other knows.
func Merge(own, stored []Episode) []Episode {
	var l Tracker
	l.Restore(own)
	l.Restore(stored)
	return slices.Concat(l.open, l.ended)
}

// overlaps reports whether e and other are two accounts of one episode.
func (e Episode) overlaps(other Episode) bool {
	startsDuring := func(a, b Episode) bool { return b.End.IsZero() || a.Start.Before(b.End) }
	return e.Key == other.Key && (e.Start.Equal(other.Start) || (startsDuring(e, other) && startsDuring(other, e)))
}

// isAliasOf reports whether two processes know one fault under different keys.
func (e Episode) isAliasOf(other Episode) bool {
	return e.Component == other.Component && slices.ContainsFunc(e.Members, func(id string) bool { return slices.Contains(other.Members, id) })
}

func (e *Episode) beginAs(other Episode) {
	if !other.Start.Before(e.Start) {
		return
	}
	if e.Start = other.Start; e.Reason.IsOfRBAC() && other.Reason.IsOfRBAC() {
		e.Key, e.Reason = other.Key, other.Reason
	}
}
