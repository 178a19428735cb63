package report_test

import (
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestWithClusterFlags(t *testing.T) {
	for want, command := range map[string]report.Command{
		`kubectl '--context=a b' delete pod 'x | kubectl y'`:                          report.NewCommand("kubectl", "delete", "pod", "x | kubectl y"),
		`kubectl '--context=a b' logs p | kube-auth-exporter explain '--context=a b'`: report.NewCommand("kubectl", "logs", "p").IntoExplain(),
		`oc '--context=a b' describe clusteroperator`:                                 report.NewCommand("oc", "describe", "clusteroperator"),
		`kubectl --kubeconfig /admin.conf get pods`:                                   report.NewCommand("kubectl", "--kubeconfig", "/admin.conf", "get", "pods"),
		`systemctl restart kubelet`:                                                   report.NewCommand("systemctl", "restart", "kubelet"),
	} {
		fix := report.Advise("See `kubectl get csr`.", command)
		got := fix.WithClusterFlags("--context=a b")
		if got.Script() != want || got.Prose() != "See `kubectl '--context=a b' get csr`." || fix.Script() != command.Line {
			t.Errorf("want %s, got %s, and the original is %s", want, got, fix)
		}
	}
}
