//go:build e2e && measure

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

func TestBenchPreflight(t *testing.T) {
	unpinned(t)
	c := startCluster(t, lab.Options{})
	var manifest strings.Builder
	for i := range 1000 {
		name := fmt.Sprint("app-", i)
		manifest.WriteString(clusterGrant(name, name, name, operatorRules) + deployment(name, name, name, "image: example.org/app:1"))
	}
	path, start := writeFile(t, "all.yaml", manifest.String()), time.Now()
	got := outcomeOf(t, run(t, "preflight", "--output=json", "--kubeconfig", c.Kubeconfig, path))
	ours := time.Since(start)
	got.requireSilent(t)
	start = time.Now()
	c.kubectl(t, "apply", "--dry-run=client", "-f", path)
	figure(t, "5,000 objects: %v, against %v of kubectl apply --dry-run=client", ours.Round(10*time.Millisecond), time.Since(start).Round(10*time.Millisecond))
}
