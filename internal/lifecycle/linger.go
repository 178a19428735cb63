package lifecycle

import (
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// RemovalGracePeriod is how long a subject must be gone before its problems end.
	RemovalGracePeriod = 10 * time.Minute
	// uninstalling is how long before a workload its roles may go, in one uninstall.
	uninstalling = time.Minute
)

// OfRemovedWorkloads returns a result for each fault that found lacks only because its workload
// has just gone. Deleting a workload and applying it again is no repair.
func (l *Tracker) OfRemovedWorkloads(found report.Findings, now time.Time) []report.Result {
	gone := map[string]report.StoppedAccount{}
	for _, d := range found.StoppedAccounts {
		if now.Sub(d.Since) < RemovalGracePeriod {
			gone[d.User] = d
		}
	}
	var results []report.Result
	var present map[string]bool
	for _, e := range l.open {
		d, isGone := gone[e.User]
		if !isGone || !e.Last.IsFault() || (d.Uninstalled && d.Since.Sub(e.Start) < uninstalling) {
			continue
		}
		if present == nil {
			present = map[string]bool{}
			for _, result := range found.Results {
				present[result.ID()] = true
			}
		}
		if present[e.ID()] || slices.ContainsFunc(e.Members, func(id string) bool { return present[id] }) {
			continue
		}
		results = append(results, report.Result{
			Key: e.Key, Status: e.Last, Reason: e.Reason, Faults: report.Faults(report.WorkloadRemoved{}),
			Message: fmt.Sprintf("Its workload has been deleted or scaled to zero since %s, and no repair was seen.", report.Second(d.Since)),
			Impact:  "The same fault may await the workload when it comes back.",
			Fix: report.Advise(fmt.Sprintf("Bring the workload back, and this shows the cause and the fix again. "+
				"If it is gone for good, this ends at %s.", report.Second(d.Since.Add(RemovalGracePeriod)))),
		})
	}
	return results
}
