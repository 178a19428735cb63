package discover

import (
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestAWatchedWorkloadThatDoesNotExistIsReported(t *testing.T) {
	f := facts{workloads: []*kube.Workload{{Namespace: "shop", Name: "operator"}, {Namespace: "tenant", Name: "billing"}}}
	got := f.unknownWorkloads([]string{"shop", "shop/*", "shop/operator", "shop/opertor", "shop/billing"})
	if len(got) != 2 || got[0].Status != report.Warning || !strings.Contains(got[0].Message, `mean "operator"`) ||
		got[1].Component != "shop/billing" || got[1].Status != report.Skipped {
		t.Errorf("got %+v, want a warning about the typo, and the absent workload skipped", got)
	}
}
