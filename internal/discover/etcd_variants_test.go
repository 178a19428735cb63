package discover

import (
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/certificate"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

func TestCanalOnEtcdNeedsNoNodes(t *testing.T) {
	for env, want := range map[string]bool{"{name: DATASTORE_TYPE, value: kubernetes}": true, "{name: ETCD_ENDPOINTS, value: etcd}": false} {
		got := planWorkload(t, "", config.DaemonSet, "serviceAccountName: sa, containers: [{image: 'calico/node:v3.30.0', env: ["+env+"]}, {image: flannel/flannel}]")
		for _, request := range []string{"list nodes", "patch nodes"} {
			if strings.Contains(got, "canal as ns:sa: "+request) != want {
				t.Errorf("with %s, want %q asked to be %t in:\n%s", env, request, want, got)
			}
		}
	}
}

func TestRancherServerWithoutEtcd(t *testing.T) {
	ca := pkitest.NewCA(t, "etcd")
	peer := ca.Issue(t, "etcd-peer")
	for _, name := range []string{"k3s", "rke2"} {
		tls := "/var/lib/rancher/" + name + "/server/tls/"
		files := tree{
			tls + "serving-kube-apiserver.crt": "", tls + "etcd/server-ca.crt": string(ca.PEM()), tls + "etcd/peer-ca.crt": string(ca.PEM()),
			tls + "etcd/peer-server-client.crt": string(peer.PEM()), tls + "etcd/peer-server-client.key": string(peer.KeyPEM(t)),
		}
		etcdIsFaulty := func() bool {
			root := files.write(t)
			p, _ := planHost(t, root, NodeOptions{}, "")
			for _, result := range certificate.New(host.New(root), nil, time.Now).Run(t.Context(), p).Results {
				if result.Component == "etcd" && result.Status.IsProblem() {
					return true
				}
			}
			return false
		}
		if etcdIsFaulty() {
			t.Errorf("%s with disable-etcd has a problem", name)
		}
		if files[tls+"etcd/server-client.key"] = string(peer.KeyPEM(t)); !etcdIsFaulty() {
			t.Errorf("%s has lost etcd's certificate, and has no problem", name)
		}
	}
}
