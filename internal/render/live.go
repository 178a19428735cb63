package render

import (
	"cmp"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Live is what a running exporter knows at the moment of a request.
type Live struct {
	Report *report.Report
	Now    time.Time
	// ReloadError is why the last reload failed, if it did.
	ReloadError error
}

// origin says where results come from, and how far they can be trusted.
type origin struct {
	// Place is the cluster and the node, as far as they are known.
	Place string
	Scope string
	// Checked is when the check that has waited longest last ran.
	Checked time.Time
	Age     time.Duration
	// Warnings are about the exporter itself.
	Warnings []string
}

func (l Live) origin() origin {
	r := l.Report
	o := origin{Place: cmp.Or(r.Cluster, r.Scope), Scope: "cluster", Checked: r.Time}
	if _, isNode := r.Node(); isNode {
		o.Scope = "node"
		if r.Cluster != "" {
			o.Place += ", " + r.Scope
		}
	}
	for _, run := range r.Runs {
		if run.Finished.Before(o.Checked) {
			o.Checked = run.Finished
		}
	}
	o.Age = max(l.Now.Sub(o.Checked), 0)
	if slices.ContainsFunc(r.Results, isOverdue) {
		o.Warnings = append(o.Warnings, "Some results are out of date, since a check is overdue.")
	}
	if l.ReloadError != nil {
		o.Warnings = append(o.Warnings, "The last reload failed, so the old config stays in use: "+l.ReloadError.Error())
	}
	return o
}

// Ago is Age in words.
func (o origin) Ago() string { return pki.Span(o.Checked, o.Checked.Add(o.Age)) }

func isOverdue(r report.Result) bool {
	_, overdue := report.FaultOf[report.Overdue](r)
	return overdue
}
