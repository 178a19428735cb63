package collector

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// familyCollector turns the samples of one Family into metrics.
type familyCollector struct {
	Family
	desc *prometheus.Desc
	// positions has the index of each of Labels in sorted order, which is the order that a registry requires.
	positions []int
}

func newFamilyCollector(family Family) familyCollector {
	f := familyCollector{Family: family, desc: prometheus.NewDesc(family.Name, family.Help, family.Labels, nil)}
	sorted := slices.Sorted(slices.Values(family.Labels))
	for _, name := range family.Labels {
		f.positions = append(f.positions, slices.Index(sorted, name))
	}
	return f
}

// labelSets holds the labels of each series of one family, by their hash.
type labelSets map[uint64][]*dto.LabelPair

// collect sends the series of the family, and returns their label sets. It guards against the two things
// that would fail a whole scrape: it escapes a label that is not UTF-8, and drops a repeated series. To
// save memory it reuses the label sets of the previous family, since neighbouring families often have the
// same labels.
func (f familyCollector) collect(
	r *report.Report, seed maphash.Seed, previous labelSets, metrics chan<- prometheus.Metric,
) labelSets {
	var hash maphash.Hash
	hash.SetSeed(seed)
	own, last := labelSets{}, make([]*dto.LabelPair, len(f.Labels))
	f.samples(r, func(value float64, values ...string) {
		hash.Reset()
		for i, text := range values {
			// Label values come from the cluster, and end up in terminals and chats. Plain ASCII needs no escaping.
			if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
				values[i] = report.Escape(text)
			}
			maphash.WriteComparable(&hash, [2]string{f.Labels[i], values[i]})
		}
		id := hash.Sum64()
		if _, isRepeated := own[id]; isRepeated {
			return
		}
		if shared, ok := previous[id]; ok {
			last = shared
		} else {
			last = f.labelPairs(last, values)
		}
		own[id] = last
		metrics <- &series{desc: f.desc, labels: last, value: value, isCounter: strings.HasSuffix(f.Name, "_total")}
	})
	return own
}

// labelPairs returns the labels with these values. It reuses each pair of like that has the same value.
func (f familyCollector) labelPairs(like []*dto.LabelPair, values []string) []*dto.LabelPair {
	labels := slices.Clone(like)
	for i, text := range values {
		if pair := &labels[f.positions[i]]; *pair == nil || (*pair).GetValue() != text {
			*pair = &dto.LabelPair{Name: &f.Labels[i], Value: new(text)}
		}
	}
	return labels
}

// series replaces the library's constant metric, which copies every label. A scrape holds all series in
// memory at once, and most labels are the same as in the previous series.
type series struct {
	desc      *prometheus.Desc
	labels    []*dto.LabelPair
	value     float64
	isCounter bool
}

func (s *series) Desc() *prometheus.Desc { return s.desc }

func (s *series) Write(out *dto.Metric) error {
	out.Label = s.labels
	if s.isCounter {
		out.Counter = &dto.Counter{Value: new(s.value)}
	} else {
		out.Gauge = &dto.Gauge{Value: new(s.value)}
	}
	return nil
}
