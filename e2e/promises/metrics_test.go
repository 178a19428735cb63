//go:build e2e

package promises

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/collector"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/server"
)

func TestMetricsKeepTheirNamesAndLabels(t *testing.T) {
	labels := map[string][]string{}
	for _, family := range collector.Families() {
		labels[family.Name] = family.Labels
	}
	own, err := server.NewRegistry(server.NewReloader(nil, time.Now, slog.New(slog.DiscardHandler))).Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range own {
		var names []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			names = append(names, label.GetName())
		}
		labels[family.GetName()] = names
	}

	for _, line := range promised(t, "metrics.txt") {
		has, exists := labels[line[0]]
		if !exists {
			t.Errorf("%s is gone", line[0])
			continue
		}
		for _, label := range line[1:] {
			if !slices.Contains(has, label) {
				t.Errorf("%s has lost the label %s", line[0], label)
			}
		}
	}
}

func TestAlertsKeepTheirNames(t *testing.T) {
	rules := string(read(t, "../../deploy/alerts/rules.yaml"))
	for _, alert := range slices.Concat(promised(t, "alerts.txt")...) {
		if !strings.Contains(rules, "- alert: "+alert+"\n") {
			t.Errorf("%s is gone", alert)
		}
	}
}
