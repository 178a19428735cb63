//go:build e2e

package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestStockClusterIsSilent(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.20.3", cmp.Or(os.Getenv("LAB_KUBERNETES_VERSION"), lab.DefaultVersion)} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, lab.Options{Version: version})

			bare := c.check(t)
			bare.requireSilent(t)
			if reviewed := len(bare.matching(want{check: report.CheckPermission, status: report.OK})); reviewed < 40 {
				t.Errorf("only %d permissions were reviewed", reviewed)
			}
			bare.require(t, want{component: "kubelet", target: "selfnodeclient", status: report.OK})

			// Controllers are watched once they run under their own accounts.
			controller := want{component: "deployment-controller", status: report.OK}
			if found := bare.matching(controller); len(found) > 0 {
				t.Errorf("no controller runs yet, and got %v", found)
			}
			must(t, c.StartControllerManager(t.Context()))
			eventually(t, "the controllers have started", func() error {
				_, err := c.Kubectl(t.Context(), "", "-n", "kube-system", "get", "serviceaccount/deployment-controller", "configmap/kube-root-ca.crt")
				return err
			})
			if version == lab.DefaultVersion {
				pinInFull(t)
			}
			running := c.check(t)
			running.requireSilent(t)
			running.require(t, controller)
			running.require(t, want{check: report.CheckChain, target: "kube-root-ca.crt", status: report.OK})

			requirePromtoolAccepts(t, c.serve(t).get(t, "/metrics"))
		})
	}
}

func requirePromtoolAccepts(t *testing.T, metrics string) {
	t.Helper()
	promtool, err := lab.Tool("promtool")
	must(t, err)
	lint := exec.CommandContext(t.Context(), promtool, "check", "metrics")
	lint.Stdin = strings.NewReader(metrics)
	if output, err := lint.CombinedOutput(); err != nil {
		t.Errorf("promtool check metrics: %v\n%s", err, output)
	}
}
