package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// joinBatches gives one cause to the certificates that are ending, and that one
// fix renews. Its key names none of them, so it stays as more of them end.
func (d *diagnosis) joinBatches() {
	ending := slices.DeleteFunc(slices.Clone(d.results), func(r *report.Result) bool {
		return !r.Status.IsFault() || d.causes[r] != nil || batchOf(r) == nil
	})
	for _, group := range report.GroupBy(ending, func(r *report.Result) string { return batchOf(r).Name }) {
		if len(group) < 2 {
			continue
		}
		batch, first := batchOf(group[0]), slices.MinFunc(group, func(a, b *report.Result) int { return endOf(a).Compare(endOf(b)) })
		result := report.Result{
			Key:    report.Key{Check: report.CheckCertificate, Component: batch.Name, Target: "certificates"},
			Status: report.Warning, Reason: first.Reason, Fix: batch.Fix,
			Message: fmt.Sprintf("%s that are renewed together are out of date or about to be: %s.\nThe first to end: %s",
				report.Count(len(group), "certificate"), report.List(group, func(r *report.Result) string { return r.Source }), first.Message),
		}
		for _, other := range d.results {
			// A copy in another file needs its own renewal.
			if other.Check == report.CheckCertificate && other.Renewal != nil && batchOf(other) == nil && slices.Contains(group, d.causes.rootOf(other)) {
				result.Fix = result.Fix.And(*other.Renewal)
			}
		}
		cause := d.add(result)
		for _, member := range group {
			d.causes[member] = cause
		}
	}
}

// batchOf returns the batch whose renewal mends every fault of r, if there is one.
func batchOf(r *report.Result) (batch *report.Batch) {
	for _, fault := range r.Faults {
		dates, _ := fault.(report.OutOfDate)
		if batch = dates.Batch; batch == nil {
			break
		}
	}
	return batch
}

func endOf(r *report.Result) time.Time {
	dates, _ := report.FaultOf[report.OutOfDate](*r)
	return dates.NotAfter
}
