//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func (c cluster) hostIdentities(t *testing.T) {
	// A CA of the test's own can issue a certificate of any age.
	ca := pkitest.NewCA(t, "second-ca")
	const caFile, toKubelets = "/etc/kubernetes/pki/ca.crt", "kube-apiserver-kubelet-client"
	clusterCA := host{root: c.HostRoot}.read(t, caFile)
	bothCAs := slices.Concat(clusterCA, ca.PEM())
	someone := c.presenting(t, ca.Issue(t, "someone"))
	c.trustClients(t, bothCAs)
	c.requireServed(t, someone, "/api")

	withKubelet := func(t *testing.T, h host, user string, options ...pkitest.Option) host {
		h.write(t, hostKubeletConf, host{}.read(t, c.presenting(t, ca.Issue(t, user, options...))))
		h.write(t, caFile, bothCAs)
		return h
	}
	worker := func(t *testing.T, user string, options ...pkitest.Option) host {
		return withKubelet(t, c.copyHost(t).asWorker(t), user, options...)
	}
	nodes, old := pkitest.Groups("system:nodes"), pkitest.Life(-pkitest.Day, pkitest.Year)
	wrong := func(says ...string) want {
		return want{component: "kubelet", status: report.Failing, reason: report.ReasonWrongIdentity, says: says}
	}

	t.Run("another node's name", func(t *testing.T) {
		got := worker(t, "system:node:other", nodes).check(t)
		got.requireProblems(t, wrong("system:node:other", "this node is "+lab.NodeName, "kubeadm"))
		got.require(t, want{target: "update leases", reason: report.ReasonDenied, says: []string{lab.NodeName}})
	})

	t.Run("no group", func(t *testing.T) {
		for _, user := range []string{"system:node:" + lab.NodeName, "stranger"} {
			worker(t, user).check(t).requireProblems(t, wrong("not in the group system:nodes"))
		}
	})

	t.Run("other users whose reviews pass", func(t *testing.T) {
		c.kubectl(t, "create", "clusterrolebinding", "shared", "--clusterrole=cluster-admin", "--user=system:node", "--user=kubelet")
		defer c.kubectl(t, "delete", "clusterrolebinding", "shared")
		c.requireServed(t, c.userKubeconfig(t, "kubelet"), "/api/v1/nodes")
		worker(t, "system:node", nodes).check(t).requireSilent(t)
		worker(t, "kubelet").check(t).requireSilent(t)
	})

	t.Run("a name that is not the host's", func(t *testing.T) {
		joining, joined := worker(t, "system:node:cloud", nodes, pkitest.Life(-5*time.Minute, pkitest.Year)), worker(t, "system:node:cloud", nodes, old)
		joining.name, joined.name = "", ""
		joining.check(t).requireSilent(t)
		joined.check(t).requireProblems(t, wrong("no Node cloud"))
		c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: cloud}\n")
		defer c.kubectl(t, "delete", "node", "cloud")
		joined.check(t).requireSilent(t)
	})

	t.Run("identities without a kubeconfig", func(t *testing.T) {
		config := writeFile(t, "config.yaml", `
components:
  - {name: client, identity: {certificate: /client.crt}, rules: [{apiGroups: [""], resources: [nodes/proxy], verbs: [get]}]}
  - {name: account, identity: {serviceAccount: default/any}, rules: [{nonResourceURLs: [/api], verbs: [get]}]}
`)
		h := c.copyHost(t).asWorker(t)
		h.write(t, "/client.crt", ca.Issue(t, "caller", pkitest.Groups("callers")).PEM())
		denied := want{component: "client", reason: report.ReasonDenied, says: []string{"user caller (group callers)"}}
		got := h.check(t, "--config.file", config)
		got.requireProblems(t, denied)
		got.require(t, want{component: "account", status: report.OK})
		c.checkWithoutStock(t, "--config.file", config, "--host.root", h.root).requireProblems(t, denied)

		got = withKubelet(t, h, "system:node:"+lab.NodeName, nodes, pkitest.Life(-pkitest.Year, -time.Hour)).check(t, "--config.file", config)
		got.requireProblems(t, want{component: "kubelet", reason: report.ReasonExpired})
		got.require(t, want{component: "client", status: report.Unknown})

		h.write(t, "/etc/kubernetes/kubelet.conf", []byte(`{clusters: [{name: c, cluster: {server: "`+c.API.URL+`"}}],
  users: [{name: u, user: {exec: {command: none}}}], contexts: [{name: c, context: {cluster: c, user: u}}]}`))
		h.check(t, "--config.file", config).require(t, want{component: "client", status: report.Skipped, says: []string{"subjectaccessreviews"}})
	})

	t.Run("another credential asks while the kubelet's is broken", func(t *testing.T) {
		h := withKubelet(t, c.copyHost(t), "system:node:"+lab.NodeName, nodes, pkitest.Life(-pkitest.Year, -time.Hour))
		got := h.check(t)
		got.require(t, want{check: report.CheckPermission, component: toKubelets, status: report.OK})
		got.require(t, want{target: "clock", status: report.OK})
	})

	t.Run("a CA that the server has dropped", func(t *testing.T) {
		h := worker(t, "system:node:"+lab.NodeName, nodes)
		c.trustClients(t, clusterCA)
		c.requireRefused(t, someone, "/api", "logged in")
		h.check(t).requireProblems(t, want{
			component: "kubelet", reason: report.ReasonUnauthenticated,
			says: []string{"kubelet.conf", "CN=system:node:", `"second-ca" (authority key ID`, "advertises only", "kubeadm"},
		})
	})
}
