//go:build e2e && measure

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/model"
	"github.com/prometheus/procfs"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

// figure prints a measurement. None is asserted, since each depends on the machine.
func figure(t *testing.T, format string, args ...any) {
	t.Helper()
	t.Log("FIGURE " + fmt.Sprintf(format, args...))
}

// memoryOf describes what a process has resident, and the most that it ever had.
func memoryOf(t *testing.T, pid int) string {
	t.Helper()
	process, err := procfs.NewProc(pid)
	must(t, err)
	status, err := process.NewStatus()
	must(t, err)
	const mib = 1 << 20
	return fmt.Sprintf("%.1f MiB resident, %.1f of it not the binary's pages, and %.1f at peak",
		float64(status.VmRSS)/mib, float64(status.RssAnon)/mib, float64(status.VmHWM)/mib)
}

// cpuOf returns the seconds of CPU that a process has used.
func cpuOf(t *testing.T, pid int) float64 {
	t.Helper()
	process, err := procfs.NewProc(pid)
	must(t, err)
	stat, err := process.Stat()
	must(t, err)
	return stat.CPUTime()
}

// percentile is by nearest rank.
func percentile[T cmp.Ordered](values []T, percent int) T {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}

// client is the admin's, for more requests than kubectl could send.
func (c cluster) client(t *testing.T) *kube.Client {
	t.Helper()
	client, err := kube.New(c.Config(), 0)
	must(t, err)
	return client
}

// own leaves out the series of the Go runtime and the process.
func (s samples) own() samples {
	return s.filter(func(sample *model.Sample) bool {
		return strings.HasPrefix(string(sample.Metric[model.MetricNameLabel]), "kubeauth_")
	})
}
