package report

import (
	"cmp"
	"slices"
	"time"
)

// Member is the report on one context of several.
type Member struct {
	Context string
	*Report
}

// OfFleet joins the reports on several clusters. The worst member comes first, as do the worst results.
func OfFleet(members []Member, now time.Time) *Report {
	fleet := &Report{Time: now, Scope: Count(len(members), "context"), Members: members}
	slices.SortFunc(members, func(a, b Member) int {
		return cmp.Or(b.Verdict().rank()-a.Verdict().rank(), cmp.Compare(a.Context, b.Context))
	})
	for _, member := range members {
		for _, result := range member.Results {
			result.Context = member.Context
			fleet.Results = append(fleet.Results, result)
		}
	}
	slices.SortStableFunc(fleet.Results, func(a, b Result) int {
		return cmp.Or(b.Status.rank()-a.Status.rank(), a.Compare(b.Key), cmp.Compare(a.Context, b.Context))
	})
	return fleet
}

// AddClusterFlags adds flags, which select a cluster, to the commands of each fix in r.
func (r *Report) AddClusterFlags(flags ...string) {
	for i := range r.Results {
		r.Results[i].Fix = r.Results[i].Fix.WithClusterFlags(flags...)
	}
}
