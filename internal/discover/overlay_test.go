package discover

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestTheUsersIssuedToReplacesTheDistributions(t *testing.T) {
	const client = "kube-apiserver-kubelet-client"
	root := tree{etc + "kubelet.conf": "x", etc + "pki/apiserver-kubelet-client.crt": "x"}.write(t)
	p, _ := planHost(t, root, NodeOptions{}, "components: [{name: "+client+", issuedTo: {user: ours}}]")
	if diff := cmp.Diff(report.Subject{User: "ours"}, componentOf(t, p, client).Identity.Usual); diff != "" {
		t.Error(diff)
	}
}
