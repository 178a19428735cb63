//go:build e2e

package e2e

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// TestStockClusters has the oldest version that is supported, and the lab's.
func TestStockClusters(t *testing.T) {
	t.Parallel()
	f := fleet{newer: startCluster(t, lab.Options{})}
	started, err := lab.Start(t.Context(), lab.Options{Version: "1.20.3"})
	must(t, err)
	t.Cleanup(func() { must(t, started.Close()) })
	f.older = cluster{started}

	t.Run("the built-in rules hold on "+f.older.Version, f.older.builtInRulesHold)
	t.Run("the built-in rules hold on "+f.newer.Version, f.newer.builtInRulesHold)
	t.Run(f.older.Version+" is silent", f.older.isSilentAsInstalled)
	t.Run(f.newer.Version+" is silent", f.newer.isSilentAsInstalled)
	t.Run("as a fleet", f.checkTogether)
}

func (c cluster) isSilentAsInstalled(t *testing.T) {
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
	if c.Version == lab.DefaultVersion {
		pinInFull(t)
	}
	running := c.check(t)
	running.requireSilent(t)
	running.require(t, controller)
	running.require(t, want{check: report.CheckChain, target: "kube-root-ca.crt", status: report.OK})

	requirePromtoolAccepts(t, c.serve(t).get(t, "/metrics"))

	// The fleet's pods have no owner that exists, and would be collected.
	c.StopControllerManager()
	must(t, newDirectClient(t, c.Config()).call(t.Context(), http.MethodDelete, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager", nil, nil))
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
