//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/prometheus/common/model"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	hostKubeletConf    = "/etc/kubernetes/kubelet.conf"
	hostKubeletPEM     = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	hostClusterCA      = "/etc/kubernetes/pki/ca.crt"
	hostCNIConf        = "/etc/cni/net.d/10-calico.conflist"
	hostCNIKubeconfig  = "/etc/cni/net.d/calico-kubeconfig"
	rke1NodeKubeconfig = "/etc/kubernetes/ssl/kubecfg-kube-node.yaml"

	calicoIPAM = `{"type": "calico-ipam"}`
	canalIPAM  = `{"type": "host-local", "subnet": "usePodCidr"}`

	clusterInformationPath = "/apis/crd.projectcalico.org/v1/clusterinformations"
)

// cniCast is a Calico whose plugin runs as an account, and RKE1's grant to its kubelets.
const cniCast = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterinformations.crd.projectcalico.org}
spec:
  group: crd.projectcalico.org
  scope: Cluster
  names: {kind: ClusterInformation, plural: clusterinformations}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cni, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cni}
rules:
  - {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - apiGroups: [crd.projectcalico.org]
    resources: [clusterinformations, ippools, ipamblocks, ipamhandles, blockaffinities]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cni}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cni}
subjects: [{kind: ServiceAccount, name: cni, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rke1-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node"}
subjects: [{kind: Group, name: "system:nodes"}]
`

// nodeAuditPolicy leaves out only the busiest users, of which no scenario asks.
const nodeAuditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: [lab-admin, "system:apiserver", "system:kube-scheduler", "system:kube-controller-manager"]}
  - {level: Metadata}
`

func TestNodeCredentials(t *testing.T) {
	t.Parallel()
	auditLog := filepath.Join(t.TempDir(), "audit.log")
	c := startCluster(t, lab.Options{APIServerFlags: []string{
		"--audit-policy-file=" + writeFile(t, "policy.yaml", nodeAuditPolicy), "--audit-log-path=" + auditLog,
	}})

	t.Run("a stock control-plane node is silent", func(t *testing.T) {
		pinInFull(t)
		h := c.copyHost(t)
		got := h.check(t)
		got.requireSilent(t)
		h.serve(t).awaitSilence(t)
		for _, component := range []string{"kubelet", "kube-controller-manager", "kube-scheduler"} {
			got.require(t, want{check: report.CheckCredential, component: component, status: report.OK})
			got.require(t, want{check: report.CheckPermission, component: component, status: report.OK})
		}
	})
	t.Run("a worker is silent", func(t *testing.T) {
		got := c.copyHost(t).asWorker(t).check(t)
		got.requireSilent(t)
		got.require(t, want{check: report.CheckCredential, component: "kubelet", status: report.OK})
	})
	t.Run("a spent bootstrap kubeconfig is silent", func(t *testing.T) {
		h := c.copyHost(t).asWorker(t)
		spent := c.installToken(t, h, "/etc/kubernetes/bootstrap-kubelet.conf", "abcdef.0123456789abcdef")
		c.requireRefused(t, spent, "/api", "logged in")
		h.check(t).requireSilent(t)
	})
	t.Run("a kubelet with an exec plugin is silent", func(t *testing.T) {
		h := c.copyHost(t).asWorker(t)
		h.remove(t, hostKubeletPEM)
		h.editUser(t, hostKubeletConf, func(user *clientcmdapi.AuthInfo) { *user = execUser("/usr/bin/get-token") })
		got := h.check(t)
		got.requireSilent(t)
		got.require(t, want{check: report.CheckCredential, component: "kubelet", status: report.Skipped, reason: report.ReasonExecPlugin})
	})
	t.Run("certificates", c.nodeCertificates)
	t.Run("identities", c.hostIdentities)
	t.Run("a kubeconfig points at a file that is gone", c.kubeconfigLosesItsFile)
	t.Run("client CA dropped", c.clientCAIsDropped)
	t.Run("each Calico and Canal add-on is silent", c.addOnCNIsAreSilent)

	c.apply(t, cniCast)
	c.requireServed(t, c.Kubeconfig, clusterInformationPath)
	c.apply(t, "{apiVersion: crd.projectcalico.org/v1, kind: ClusterInformation, metadata: {name: default}}")

	t.Run("a CNI with its own account on RKE1 is silent", func(t *testing.T) {
		h := c.rke1Worker(t)
		c.requireRefused(t, h.path(rke1NodeKubeconfig), clusterInformationPath+"/default", "Forbidden")
		c.installCalico(t, h, "cni", calicoIPAM)
		got := h.check(t)
		got.requireSilent(t)
		got.require(t, want{check: report.CheckCredential, component: "calico-cni", status: report.OK, says: []string{"kube-system/cni"}})
	})
	t.Run("Calico loses a permission", func(t *testing.T) { c.cniLosesAPermission(t, calicoIPAM) })
	t.Run("Canal loses a permission", func(t *testing.T) { c.cniLosesAPermission(t, canalIPAM) })
	t.Run("the CNI's token is never refreshed", c.cniTokenGoesStale)
	t.Run("guards", func(t *testing.T) { c.nodeGuards(t, auditLog) })
	t.Run("cost", func(t *testing.T) { c.workerCost(t, auditLog) })
}

func (c cluster) cniLosesAPermission(t *testing.T, ipam string) {
	h := c.rke1Worker(t)
	h.write(t, hostCNIConf, calicoConflist(rke1NodeKubeconfig, ipam))
	kubeconfig := h.path(rke1NodeKubeconfig)
	c.kubectl(t, "create", "clusterrolebinding", "cni-nodes", "--clusterrole=cni", "--group=system:nodes")
	defer c.kubectl(t, "delete", "clusterrolebinding", "cni-nodes")
	c.requireServed(t, kubeconfig, clusterInformationPath+"/default")
	h.check(t).requireSilent(t)

	restore := c.dropResource(t, "cni", "clusterinformations", "namespaces")
	defer restore()
	c.requireRefused(t, kubeconfig, clusterInformationPath+"/default", `User "system:node" cannot get`)
	c.requireRefused(t, kubeconfig, "/api/v1/namespaces/default", `User "system:node" cannot get`)
	denied := func(target string) want {
		return want{
			check: report.CheckPermission, component: "calico-cni", target: target, status: report.Failing, reason: report.ReasonDenied,
			says: []string{"system:node", "pod networking is down"},
		}
	}
	got := h.check(t)
	cause := denied("grants")
	cause.says = append(cause.says, "kind: ClusterRole")
	got.requireProblems(t, cause)
	got.requireConsequences(t, cause, denied("get clusterinformations.crd.projectcalico.org default"), denied("get namespaces"))
	got.requireExit(t, 2)
	e := h.serve(t, "--interval=500ms")
	e.await(t, 0, "kubeauth_permission_allowed", "component", "calico-cni", "resource", "clusterinformations", "resource_name", "default")
	e.await(t, 0, "kubeauth_permission_allowed", "component", "calico-cni", "resource", "namespaces")
	e.await(t, 1, "kubeauth_credential_accepted", "component", "calico-cni")
	e.await(t, 1, "kubeauth_identity_info", "component", "calico-cni", "user", "system:node", "method", "credential")

	root := got.root(t, cause)
	c.paste(t, root.Fix)
	defer c.revokePasted(t)
	c.requireServed(t, kubeconfig, clusterInformationPath+"/default")
	got.requireMended(t, root, func() outcome { return h.check(t) })
	e.await(t, 1, "kubeauth_permission_allowed", "component", "calico-cni")
	e.awaitSilence(t)
}

func (c cluster) clientCAIsDropped(t *testing.T) {
	clusterCA, err := os.ReadFile(c.HostPath(hostClusterCA))
	must(t, err)
	signer := pkitest.NewCA(t, "kube-csr-signer")
	both := slices.Concat(clusterCA, signer.PEM())
	c.trustClients(t, both)
	defer c.trustClients(t, clusterCA)

	h := c.copyHost(t).asWorker(t)
	leaf := signer.Issue(t, "system:node:"+lab.NodeName, pkitest.Groups("system:nodes"))
	h.write(t, hostKubeletPEM, slices.Concat(leaf.PEM(), leaf.KeyPEM(t)))
	kubeconfig := h.kubeletKubeconfig(t)
	c.requireServed(t, kubeconfig, "/api/v1/nodes/"+lab.NodeName)
	e := h.serve(t, "--interval=500ms")
	e.await(t, 1, "kubeauth_credential_accepted", "component", "kubelet")
	e.awaitSilence(t)

	c.trustClients(t, clusterCA)
	c.requireRefused(t, kubeconfig, "/api/v1/nodes/"+lab.NodeName, "logged in")
	keyID := strings.ReplaceAll(fmt.Sprintf("% X", leaf.AuthorityKeyId), " ", ":")
	rejected := want{
		check: report.CheckCredential, component: "kubelet", status: report.Failing, reason: report.ReasonUnauthenticated,
		says: []string{"401", hostKubeletPEM, `"kube-csr-signer"`, keyID, "advertises only", `"kubernetes"`},
	}
	got := h.check(t)
	got.requireProblems(t, rejected)
	if denials := got.matching(want{reason: report.ReasonDenied}); len(denials) > 0 {
		t.Errorf("a 401 is told as a denial: %v", denials)
	}
	scraped := e.await(t, 0, "kubeauth_credential_accepted", "component", "kubelet")
	if gauges := scraped.series("kubeauth_permission_allowed", "component", "kubelet"); len(gauges) > 0 {
		t.Errorf("permissions are unknown, yet exported: %v", gauges)
	}

	c.trustClients(t, both)
	e.await(t, 1, "kubeauth_credential_accepted", "component", "kubelet")
	e.awaitSilence(t)
}

func (c cluster) cniTokenGoesStale(t *testing.T) {
	h := c.copyHost(t).asWorker(t)
	c.installCalico(t, h, "cni", calicoIPAM)
	h.check(t).requireSilent(t)
	e := h.serve(t, "--interval=500ms")
	stale := func(status report.Status, reason report.Reason) want {
		return want{
			check: report.CheckCredential, component: "calico-cni", status: status, reason: reason,
			says: []string{hostCNIKubeconfig + "#token", "pod networking is down", "calico-node or canal pod"},
		}
	}

	// The API server extends a pod's token to a year, and notes when it was due.
	issued := time.Now().Add(-25 * time.Hour).Truncate(time.Second)
	overdue := c.installToken(t, h, hostCNIKubeconfig, c.backdatedCNIToken(t, issued, pkitest.Year, time.Hour))
	c.requireServed(t, overdue, "/api/v1/namespaces/default")
	counted := func(sample *model.Sample) bool { return sample.Value > 0 }
	if metrics := parseSamples(t, c.kubectl(t, "get", "--raw", "/metrics")); !slices.ContainsFunc(metrics.series("serviceaccount_stale_tokens_total"), counted) {
		t.Fatal("the API server does not count the token as stale")
	}
	h.check(t).requireProblems(t, stale(report.Warning, report.ReasonExpiring))
	e.await(t, 1, "kubeauth_problem", "component", "calico-cni", "reason", "expiring")

	expired := c.installToken(t, h, hostCNIKubeconfig, c.backdatedCNIToken(t, issued, pkitest.Day, 0))
	c.requireRefused(t, expired, "/api/v1/namespaces/default", "logged in")
	h.check(t).requireProblems(t, stale(report.Failing, report.ReasonExpired))
	e.await(t, 0, "kubeauth_credential_accepted", "component", "calico-cni")
	e.await(t, float64(issued.Add(pkitest.Day).Unix()), "kubeauth_token_expiration_timestamp_seconds", "component", "calico-cni")

	c.installCalico(t, h, "cni", calicoIPAM)
	e.await(t, 1, "kubeauth_credential_accepted", "component", "calico-cni")
	e.awaitSilence(t)
}

func (c cluster) kubeconfigLosesItsFile(t *testing.T) {
	h := c.copyHost(t).asWorker(t)
	kubeconfig := h.kubeletKubeconfig(t)
	c.requireServed(t, kubeconfig, "/api")
	e := h.serve(t, "--interval=500ms")
	e.await(t, 1, "kubeauth_credential_accepted", "component", "kubelet")
	e.awaitSilence(t)

	dated, err := os.Readlink(h.path(hostKubeletPEM))
	must(t, err)
	content := h.read(t, dated)
	gone := want{component: "kubelet", status: report.Failing, reason: report.ReasonMissing, says: []string{hostKubeletPEM}}
	for _, path := range []string{dated, hostKubeletPEM} { // A dangling link, and then none.
		h.remove(t, path)
		c.requireRefused(t, kubeconfig, "/api", "no such file")
		h.check(t).requireProblems(t, gone)
		e.await(t, 1, "kubeauth_problem", "check", "certificate", "component", "kubelet", "reason", "missing")
	}

	h.write(t, hostKubeletPEM, content)
	e.await(t, 1, "kubeauth_credential_accepted", "component", "kubelet")
	e.awaitSilence(t)
}

func (c cluster) addOnCNIsAreSilent(t *testing.T) {
	unpinned(t)
	for file, ipam := range map[string]string{
		"calico-3.25.2.yaml": calicoIPAM, "calico-3.32.1.yaml": calicoIPAM, "canal-3.32.1.yaml": canalIPAM, "rke2-canal-3.32.1.yaml": canalIPAM,
	} {
		manifest, account := calicoAccess(t, file)
		c.kubectl(t, "create", "--validate=false", "-f", manifest)
		h := c.copyHost(t).asWorker(t)
		c.requireServed(t, c.installCalico(t, h, account, ipam), "/api/v1/namespaces/default")
		got := h.check(t)
		c.kubectl(t, "delete", "--wait=false", "-f", manifest)
		got.requireSilent(t)
		got.require(t, want{component: "calico-cni", target: "get clusterinformations", status: report.OK})
	}
}

// calicoAccess returns a file of an add-on's accounts and RBAC, and whose token
// its plugin holds: that of the account for which the add-on may make tokens.
func calicoAccess(t *testing.T, file string) (manifest, account string) {
	t.Helper()
	var kept []string
	for document := range strings.SplitSeq(makersManifest(t, file), "\n---\n") {
		var object rbacv1.ClusterRole
		must(t, yaml.Unmarshal([]byte(document), &object))
		if object.Kind == "ServiceAccount" || strings.Contains(object.Kind, "Role") {
			kept = append(kept, document)
		}
		for _, rule := range object.Rules {
			if slices.Contains(rule.Resources, "serviceaccounts/token") {
				account = rule.ResourceNames[0]
			}
		}
	}
	return writeFile(t, "access.yaml", strings.Join(kept, "\n---\n")), account
}

func calicoConflist(kubeconfig, ipam string) []byte {
	return fmt.Appendf(nil, `{"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [
  {"type": "calico", "datastore_type": "kubernetes", "ipam": %s, "policy": {"type": "k8s"}, "kubernetes": {"kubeconfig": %q}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}`, ipam, kubeconfig)
}

// installCalico does what calico-node does on h, and returns the real path of the kubeconfig.
func (c cluster) installCalico(t *testing.T, h host, account, ipam string) string {
	t.Helper()
	token, err := c.Token(t.Context(), "kube-system", account)
	must(t, err)
	h.write(t, hostCNIConf, calicoConflist(hostCNIKubeconfig, ipam))
	return c.installToken(t, h, hostCNIKubeconfig, token)
}

// installToken writes a kubeconfig with token at path on h, and returns its real path.
func (c cluster) installToken(t *testing.T, h host, path, token string) string {
	t.Helper()
	kubeconfig, err := c.WriteKubeconfig(lab.Identity{Token: token})
	must(t, err)
	content, err := os.ReadFile(kubeconfig)
	must(t, err)
	h.write(t, path, content)
	return h.path(path)
}

// backdatedCNIToken signs what the API server would have issued then. A zero due means no warnafter.
func (c cluster) backdatedCNIToken(t *testing.T, issued time.Time, life, due time.Duration) string {
	t.Helper()
	const issuer = "https://kubernetes.default.svc.cluster.local"
	var claims struct {
		jwt.Claims
		Kubernetes struct {
			Namespace string            `json:"namespace"`
			Account   map[string]string `json:"serviceaccount"`
			WarnAfter *jwt.NumericDate  `json:"warnafter,omitempty"`
		} `json:"kubernetes.io"`
	}
	claims.Claims = jwt.Claims{
		Issuer: issuer, Audience: jwt.Audience{issuer}, Subject: "system:serviceaccount:kube-system:cni",
		IssuedAt: jwt.NewNumericDate(issued), NotBefore: jwt.NewNumericDate(issued), Expiry: jwt.NewNumericDate(issued.Add(life)),
	}
	uid := c.kubectl(t, "get", "serviceaccount", "cni", "--namespace=kube-system", "-o=jsonpath={.metadata.uid}")
	claims.Kubernetes.Namespace, claims.Kubernetes.Account = "kube-system", map[string]string{"name": "cni", "uid": uid}
	if due != 0 {
		claims.Kubernetes.WarnAfter = jwt.NewNumericDate(issued.Add(due))
	}
	key, err := keyutil.PrivateKeyFromFile(c.HostPath("/etc/kubernetes/pki/sa.key"))
	must(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, nil)
	must(t, err)
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	must(t, err)
	return token
}

// rke1Worker returns a worker as RKE1 lays one out, whose kubelet is a bare
// system:node. Its references are relative, so that kubectl can follow them too.
func (c cluster) rke1Worker(t *testing.T) host {
	t.Helper()
	const dir = "/etc/kubernetes/ssl/"
	h := host{root: t.TempDir(), name: lab.NodeName}
	for name, user := range map[string][]string{"kube-node": {"system:node", "system:nodes"}, "kube-proxy": {"system:kube-proxy"}} {
		kubeconfig, err := os.ReadFile(editedKubeconfig(t, c.userKubeconfig(t, user[0], user[1:]...), func(server *clientcmdapi.Cluster, auth *clientcmdapi.AuthInfo) {
			h.write(t, dir+"kube-ca.pem", server.CertificateAuthorityData)
			h.write(t, dir+name+".pem", auth.ClientCertificateData)
			h.write(t, dir+name+"-key.pem", auth.ClientKeyData)
			*server = clientcmdapi.Cluster{Server: server.Server, CertificateAuthority: "kube-ca.pem"}
			*auth = clientcmdapi.AuthInfo{ClientCertificate: name + ".pem", ClientKey: name + "-key.pem"}
		}))
		must(t, err)
		h.write(t, dir+"kubecfg-"+name+".yaml", kubeconfig)
	}
	return h
}

// kubeletKubeconfig returns the kubelet's kubeconfig with real paths, for kubectl.
func (h host) kubeletKubeconfig(t *testing.T) string {
	t.Helper()
	path := hostKubeletPEM
	if target, err := os.Readlink(h.path(path)); err == nil {
		path = target
	}
	return editedKubeconfig(t, h.path(hostKubeletConf), func(_ *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) {
		user.ClientCertificate, user.ClientKey = h.path(path), h.path(path)
	})
}

// editUser changes the current user of the kubeconfig at path.
func (h host) editUser(t *testing.T, path string, edit func(*clientcmdapi.AuthInfo)) {
	t.Helper()
	config, err := clientcmd.Load(h.read(t, path))
	must(t, err)
	edit(config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo])
	content, err := clientcmd.Write(*config)
	must(t, err)
	h.write(t, path, content)
}

func execUser(command string) clientcmdapi.AuthInfo {
	return clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1beta1", Command: command, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}}
}
