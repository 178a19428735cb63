// Package collector turns a Report into Prometheus metrics. A scrape reads the
// latest Report and does no I/O, so it succeeds even when the cluster is down.
//
// To add a metric, add its Family to one of the lists that Families joins. The
// manual is generated from them.
// It is in the output layer, and may import only that and the model and base layers.
package collector

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Family is one gauge, or a counter if its name ends in _total.
type Family struct {
	Name   string
	Help   string
	Labels []string
	// samples emits the family's series, with label values in the order of Labels.
	samples func(r *report.Report, emit emitter)
}

// Families lists every metric that comes from a Report, in the manual's order.
func Families() []Family {
	return slices.Concat(verdicts(), access(), validity(), runs())
}

// New returns a collector for the Report that current returns at each scrape.
// It exports nothing while current returns nil.
func New(current func() *report.Report) prometheus.Collector {
	c := &collector{current: current}
	for _, family := range Families() {
		c.families = append(c.families, newFamilyCollector(family))
	}
	return c
}

type collector struct {
	current  func() *report.Report
	families []familyCollector
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, family := range c.families {
		descs <- family.desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	r := c.current()
	if r == nil {
		return
	}
	seed, previous := maphash.MakeSeed(), labelSets{}
	for _, family := range c.families {
		previous = family.collect(r, seed, previous, metrics)
	}
}

// emitter adds one series to a scrape.
type emitter func(value float64, labels ...string)

func (emit emitter) boolean(set bool, labels ...string) {
	if set {
		emit(1, labels...)
	} else {
		emit(0, labels...)
	}
}

// timestamp emits nothing for a zero time, which a query would read as long ago.
func (emit emitter) timestamp(t time.Time, labels ...string) {
	if !t.IsZero() {
		// Nanoseconds overflow in 2262, and some certificates end in 9999.
		emit(float64(t.UnixMilli())/1e3, labels...)
	}
}
