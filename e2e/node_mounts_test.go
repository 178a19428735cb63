//go:build e2e

package e2e

import (
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The files are where minikube keeps them, which is not mounted.
func TestAPathOutsideTheMountsIsSkipped(t *testing.T) {
	t.Parallel()
	const certs = "/var/lib/minikube/certs/"
	h := host{root: t.TempDir(), name: "minikube"}
	h.write(t, hostClusterCA, pkitest.NewCA(t, "minikubeCA").PEM())
	h.write(t, hostKubeletConf, []byte(`{contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: `+hostClusterCA+`}}],
users: [{name: u, user: {client-certificate: `+certs+`kubelet.crt, client-key: `+certs+`kubelet.key}}]}`))
	h.write(t, "/etc/kubernetes/manifests/kube-apiserver.yaml", []byte(`{spec: {containers: [{command: [kube-apiserver,
--client-ca-file=`+certs+`ca.crt, --kubelet-client-certificate=`+certs+`client.crt, --kubelet-client-key=`+certs+`client.key]}]}}`))

	h.check(t).require(t, want{target: certs + "ca.crt", status: report.Failing, reason: report.ReasonMissing})

	c := cluster{&lab.Cluster{Version: lab.DefaultVersion, Dir: t.TempDir(), API: &lab.APIServer{URL: "https://127.0.0.1:1"}}}
	got := c.schedule(t, c.render(t, "node.controlPlane.enabled=true"), "control-plane", h.root).check(t)
	got.requireSilent(t)
	for _, check := range []string{report.CheckCertificate, report.CheckCredential, report.CheckPermission} {
		got.require(t, want{check: check, status: report.Skipped, reason: report.ReasonNotVisible, says: []string{certs, "outside the directories"}})
	}
}
