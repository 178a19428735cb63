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
	// uninstallTime is how long before a workload its roles may be deleted, as part of the same uninstall.
	uninstallTime = time.Minute
)

// OfRemovedWorkloads returns a result for each open fault that is missing from found only because its
// workload has just been removed. Deleting a workload and applying it again does not repair it.
func (t *Tracker) OfRemovedWorkloads(found report.Findings, now time.Time) []report.Result {
	gone := map[string]report.StoppedAccount{}
	for _, account := range found.StoppedAccounts {
		if now.Sub(account.Since) < RemovalGracePeriod {
			gone[account.User] = account
		}
	}
	var results []report.Result
	var present map[string]bool
	for _, e := range t.open {
		account, isGone := gone[e.User]
		if !isGone || !e.Last.IsFault() || (account.Uninstalled && account.Since.Sub(e.Start) < uninstallTime) {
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
			Message: fmt.Sprintf("The workload was deleted or scaled to zero at %s, and no repair was seen.",
				report.Second(account.Since)),
			Impact: "The workload may have the same fault when it runs again.",
			Fix: report.Advise(fmt.Sprintf("Bring the workload back to see the cause and the fix again. "+
				"If it was removed on purpose, this problem ends at %s.", report.Second(account.Since.Add(RemovalGracePeriod)))),
		})
	}
	return results
}
