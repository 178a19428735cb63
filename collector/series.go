package collector

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// gauge is a family that is ready to be collected.
type gauge struct {
	Family
	desc *prometheus.Desc
	// places has the position of each of Labels once they are sorted, as a registry wants them.
	places []int
}

func newGauge(family Family) gauge {
	g := gauge{Family: family, desc: prometheus.NewDesc(family.Name, family.Help, family.Labels, nil)}
	sorted := slices.Sorted(slices.Values(family.Labels))
	for _, name := range family.Labels {
		g.places = append(g.places, slices.Index(sorted, name))
	}
	return g
}

// labelSets are those of one family's series, by their hash.
type labelSets map[uint64][]*dto.LabelPair

// collect guards against the two things that would fail a whole scrape: a
// label that is not UTF-8, and a repeated series, of which the first is kept.
// It shares the label sets of the family before, since families come in pairs.
func (g gauge) collect(r *report.Report, seed maphash.Seed, before labelSets, metrics chan<- prometheus.Metric) labelSets {
	var hash maphash.Hash
	hash.SetSeed(seed)
	own, last := labelSets{}, make([]*dto.LabelPair, len(g.Labels))
	g.samples(r, func(value float64, values ...string) {
		hash.Reset()
		for i, text := range values {
			// Labels quote the cluster and end up in terminals and chats. Nearly all are plain ASCII, and need no copy.
			if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
				values[i] = report.Escape(text)
			}
			maphash.WriteComparable(&hash, [2]string{g.Labels[i], values[i]})
		}
		id := hash.Sum64()
		if _, isRepeated := own[id]; isRepeated {
			return
		}
		if shared, ok := before[id]; ok {
			last = shared
		} else {
			last = g.relabel(last, values)
		}
		own[id] = last
		metrics <- &series{desc: g.desc, labels: last, value: value, isCounter: strings.HasSuffix(g.Name, "_total")}
	})
	return own
}

// relabel returns the labels with these values, and shares each that like has too.
func (g gauge) relabel(like []*dto.LabelPair, values []string) []*dto.LabelPair {
	labels := slices.Clone(like)
	for i, text := range values {
		if pair := &labels[g.places[i]]; *pair == nil || (*pair).GetValue() != text {
			*pair = &dto.LabelPair{Name: &g.Labels[i], Value: new(text)}
		}
	}
	return labels
}

// series stands in for the library's constant metric, which copies every label.
// A scrape holds all series at once, and most labels are those of the one before.
type series struct {
	desc      *prometheus.Desc
	labels    []*dto.LabelPair
	value     float64
	isCounter bool
}

func (s *series) Desc() *prometheus.Desc { return s.desc }

func (s *series) Write(out *dto.Metric) error {
	if out.Label = s.labels; s.isCounter {
		out.Counter = &dto.Counter{Value: new(s.value)}
	} else {
		out.Gauge = &dto.Gauge{Value: new(s.value)}
	}
	return nil
}
