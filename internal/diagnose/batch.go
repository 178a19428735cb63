package diagnose

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// joinBatches adds one cause for the expiring or expired certificates that a single fix renews. Its key
// names none of them, so it stays the same as more of them expire.
func (d *diagnosis) joinBatches() {
	ending := report.Filter(d.results, func(r *report.Result) bool {
		return r.Status.IsFault() && d.causes[r] == nil && batchOf(r) != nil
	})
	for _, group := range report.GroupBy(ending, func(r *report.Result) string { return batchOf(r).Name }) {
		if len(group) < 2 {
			continue
		}
		batch := batchOf(group[0])
		first := slices.MinFunc(group, func(a, b *report.Result) int {
			return faultOf[report.OutOfDate](*a).NotAfter.Compare(faultOf[report.OutOfDate](*b).NotAfter)
		})
		sources := report.List(group, func(r *report.Result) string { return r.Source })
		result := report.Result{
			Key:    report.Key{Check: report.CheckCertificate, Component: batch.Name, Target: "certificates"},
			Status: report.Warning, Reason: first.Reason, Fix: batch.Fix,
			Message: fmt.Sprintf("%s that are renewed together are out of date or about to be: %s.\nThe first to expire: %s",
				report.Count(len(group), "certificate"), sources, first.Message),
		}
		for _, other := range d.results {
			// A copy in another file needs its own renewal.
			isSeparate := other.Check == report.CheckCertificate && other.Renewal != nil && batchOf(other) == nil
			if isSeparate && slices.Contains(group, d.causes.rootOf(other)) {
				result.Fix = result.Fix.And(*other.Renewal)
			}
		}
		cause := d.add(result)
		for _, member := range group {
			d.causes[member] = cause
		}
	}
}

// batchOf returns the batch whose renewal fixes every fault of r, if there is one.
func batchOf(r *report.Result) (batch *report.Batch) {
	for _, fault := range r.Faults {
		dates, _ := fault.(report.OutOfDate)
		if batch = dates.Batch; batch == nil {
			break
		}
	}
	return batch
}
