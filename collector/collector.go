// Package collector turns a Report into Prometheus metrics. A scrape reads the
// latest Report and does no I/O, so it answers whatever state the cluster is in.
//
// To add a metric, add its Family to one of the lists that Families joins. The
// manual is generated from them.
package collector

import (
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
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
		c.gauges = append(c.gauges, gauge{family, prometheus.NewDesc(family.Name, family.Help, family.Labels, nil)})
	}
	return c
}

type collector struct {
	current func() *report.Report
	gauges  []gauge
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, g := range c.gauges {
		descs <- g.desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	r := c.current()
	if r == nil {
		return
	}
	for _, g := range c.gauges {
		g.collect(r, metrics)
	}
}

type gauge struct {
	Family
	desc *prometheus.Desc
}

// collect guards against the two things that would fail a whole scrape: a
// label that is not UTF-8, and a repeated series, of which the first is kept.
// Labels quote the cluster and end up in terminals and chats, so they are escaped.
func (g gauge) collect(r *report.Report, metrics chan<- prometheus.Metric) {
	seen := map[string]bool{}
	g.samples(r, func(value float64, labels ...string) {
		for i, label := range labels {
			// Nearly all are plain ASCII, and need no copy.
			if strings.ContainsFunc(label, func(r rune) bool { return r < ' ' || r > '~' }) {
				labels[i] = render.Escape(label)
			}
		}
		// No valid UTF-8 holds this byte, so different series cannot collide.
		series := strings.Join(labels, "\xff")
		if !seen[series] {
			seen[series] = true
			metrics <- prometheus.MustNewConstMetric(g.desc, g.valueType(), value, labels...)
		}
	})
}

func (f Family) valueType() prometheus.ValueType {
	if strings.HasSuffix(f.Name, "_total") {
		return prometheus.CounterValue
	}
	return prometheus.GaugeValue
}

// emitter adds one series to a scrape.
type emitter func(value float64, labels ...string)

func (emit emitter) flag(set bool, labels ...string) {
	if set {
		emit(1, labels...)
	} else {
		emit(0, labels...)
	}
}

// timestamp leaves out an unknown time, which would read as long past.
func (emit emitter) timestamp(t time.Time, labels ...string) {
	if !t.IsZero() {
		// Nanoseconds overflow in 2262, and some certificates end in 9999.
		emit(float64(t.UnixMilli())/1e3, labels...)
	}
}
