//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	ocpAPIServer = "openshift-kube-apiserver"
	ocpManager   = "openshift-kube-controller-manager"
	ocpManaged   = "openshift-config-managed"
)

// eventsAndOpenShift dresses the lab as OpenShift, and leaves it so. No operator
// runs, so the scenarios write what the operators and the kubelet would.
func (c cluster) eventsAndOpenShift(t *testing.T) {
	c.apply(t, exporterWithoutSecrets)
	o := openShift{cluster: c, modest: c.userKubeconfig(t, "no-secrets"), light: disabling(t, "kubelet", "anonymous", "node-join")}

	t.Run("CNI loses a permission", c.sandboxIsRefused)
	t.Run("pods mount a missing object", o.mountsFail)

	o.installCRDs(t)
	hosted := o.check(t)
	hosted.requireSilent(t)
	hosted.require(t, want{check: report.CheckOpenShift, component: "kube-apiserver", status: report.Skipped})

	o.install(t)
	t.Run("healthy", o.healthy)
	t.Run("rotations are silent", o.rotations)
	t.Run("signer secrets deleted", o.signerSecretsDeleted)
	t.Run("client CA dropped", o.clientCADropped)
	t.Run("certificates go bad", o.certificatesGoBad)
}

type openShift struct {
	cluster
	// modest is the kubeconfig of an exporter that may read no Secret.
	modest string
	// light is a flag that disables what has no OpenShift objects.
	light        string
	root, signer *pkitest.Cert
	others       *pkitest.Cert
	// healthyObjects are manifests by kind/namespace/name.
	healthyObjects map[string]string
}

const exporterWithoutSecrets = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: no-secrets}
rules:
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [""], resources: [nodes, namespaces, serviceaccounts, services, endpoints], verbs: [get, list]}
  - apiGroups: [rbac.authorization.k8s.io, apps, batch, certificates.k8s.io, discovery.k8s.io, admissionregistration.k8s.io, apiregistration.k8s.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [configmaps, pods], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - apiGroups: [operator.openshift.io]
    resources: [kubeapiservers, kubecontrollermanagers, kubeschedulers, etcds]
    resourceNames: [cluster]
    verbs: [get]
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators]
    resourceNames: [kube-apiserver, kube-controller-manager, kube-scheduler, etcd]
    verbs: [get]
  - {nonResourceURLs: ["*"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: no-secrets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: no-secrets}
subjects: [{kind: User, name: no-secrets}]
`

func (o *openShift) check(t *testing.T, args ...string) outcome {
	t.Helper()
	return o.cluster.check(t, append(args, o.light)...)
}

func (o *openShift) checkModestly(t *testing.T) outcome {
	t.Helper()
	return runCheck(t, "--kubeconfig", o.modest, o.light)
}

func (o *openShift) installCRDs(t *testing.T) {
	t.Helper()
	var manifests []string
	for kind, group := range map[string]string{"KubeAPIServer": "operator", "KubeControllerManager": "operator", "KubeScheduler": "operator", "ClusterOperator": "config"} {
		manifests = append(manifests, fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]ss.%[3]s.openshift.io}
spec:
  group: %[3]s.openshift.io
  scope: Cluster
  names: {kind: %[1]s, plural: %[2]ss}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, kind, strings.ToLower(kind), group))
	}
	o.applyAll(t, manifests...)
	o.kubectl(t, "wait", "--for=condition=Established", "crd", "--all")
	o.requireServed(t, o.Kubeconfig, "/apis/operator.openshift.io/v1")
}

func (o *openShift) applyAll(t *testing.T, manifests ...string) {
	t.Helper()
	o.apply(t, strings.Join(manifests, "\n---\n"))
}

// ocpObject is the manifest of kind/namespace/name, with keys each followed by its value.
func ocpObject(t *testing.T, path string, pairs ...string) string {
	t.Helper()
	values := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		values[pair[0]] = pair[1]
	}
	data, err := json.Marshal(values)
	must(t, err)
	parts := strings.Split(path, "/")
	head := map[string]string{"secret": "kind: Secret\nstringData", "configmap": "kind: ConfigMap\ndata"}[parts[0]]
	return fmt.Sprintf("apiVersion: v1\nmetadata: {namespace: %s, name: %s}\n%s: %s", parts[1], parts[2], head, data)
}

// ocpPair holds no real key: the exporter must not care.
func ocpPair(t *testing.T, path string, cert *pkitest.Cert) string {
	t.Helper()
	return ocpObject(t, "secret/"+path, "tls.crt", string(cert.PEM()), "tls.key", "never parsed")
}

func ocpBundle(t *testing.T, path string, first *pkitest.Cert, more ...*pkitest.Cert) string {
	t.Helper()
	return ocpObject(t, "configmap/"+path, "ca-bundle.crt", string(first.PEM(more...)))
}

// ocpRollOut has one node at each of the revisions, and the last as the latest.
func ocpRollOut(kind string, revisions ...int) string {
	var nodes []string
	for _, revision := range revisions {
		nodes = append(nodes, fmt.Sprintf("{currentRevision: %d}", revision))
	}
	return fmt.Sprintf("apiVersion: operator.openshift.io/v1\nkind: %s\nmetadata: {name: cluster}\nstatus: {latestAvailableRevision: %d, nodeStatuses: [%s]}",
		kind, revisions[len(revisions)-1], strings.Join(nodes, ", "))
}

func ocpDegraded(status, message string) string {
	return fmt.Sprintf("apiVersion: config.openshift.io/v1\nkind: ClusterOperator\nmetadata: {name: kube-controller-manager}\nstatus: {conditions: [{type: Degraded, status: %q, message: %q}]}", status, message)
}

// install has every 30-day certificate at day 15, and the controller-manager
// on its way from revision 5 to 6.
func (o *openShift) install(t *testing.T) {
	t.Helper()
	const day = pkitest.Day
	halfway := pkitest.Life(-15*day, 15*day)
	o.root = pkitest.NewCA(t, "csr-signer-signer", pkitest.Life(-30*day, 30*day))
	o.signer = o.root.Intermediate(t, "kube-csr-signer_@2", halfway)
	o.others = pkitest.NewCA(t, "kube-control-plane-signer", pkitest.Life(-30*day, 30*day))
	retiring := o.root.Intermediate(t, "kube-csr-signer_@1", pkitest.Life(-30*day, time.Hour))
	leaf := o.others.Issue(t, "leaf", halfway)

	o.healthyObjects = map[string]string{}
	for _, name := range openShiftSecrets(t) {
		path := name.Namespace + "/" + name.Name
		cert := leaf
		if name.Name == "csr-signer" {
			cert = o.signer
		}
		o.healthyObjects["secret/"+path] = ocpPair(t, path, cert)
	}
	o.healthyObjects["secret/"+ocpAPIServer+"/etcd-client-5"] = ocpPair(t, ocpAPIServer+"/etcd-client-5", leaf)
	for _, path := range []string{
		ocpAPIServer + "/bound-service-account-signing-key", ocpManager + "/service-account-private-key",
		ocpManager + "/service-account-private-key-5", ocpManager + "/service-account-private-key-6",
	} {
		o.healthyObjects["secret/"+path] = ocpObject(t, "secret/"+path, "service-account.key", "never parsed")
	}
	manifests := []string{ocpRollOut("KubeAPIServer", 5, 5), ocpRollOut("KubeControllerManager", 0, 5, 6), ocpRollOut("KubeScheduler", 5), ocpDegraded("False", "")}
	for namespace, names := range map[string]string{
		ocpAPIServer: "client-ca kube-apiserver-server-ca aggregator-client-ca etcd-serving-ca etcd-serving-ca-5 kubelet-serving-ca kubelet-serving-ca-5 " +
			"sa-token-signing-certs sa-token-signing-certs-5 bound-sa-token-signing-certs bound-sa-token-signing-certs-5",
		ocpAPIServer + "-operator": "kube-control-plane-signer-ca",
		ocpManager: "client-ca serviceaccount-ca serviceaccount-ca-5 serviceaccount-ca-6 " +
			"controller-manager-kubeconfig controller-manager-kubeconfig-5 controller-manager-kubeconfig-6",
		ocpManager + "-operator":   "csr-controller-ca csr-controller-signer-ca",
		ocpManaged:                 "csr-controller-ca kube-apiserver-client-ca kube-apiserver-aggregator-client-ca",
		"openshift-kube-scheduler": "",
	} {
		manifests = append(manifests, "apiVersion: v1\nkind: Namespace\nmetadata: {name: "+namespace+"}")
		for name := range strings.FieldsSeq(names) {
			o.healthyObjects["configmap/"+namespace+"/"+name] = ocpBundle(t, namespace+"/"+name, retiring, o.signer, o.root, o.others)
		}
	}
	o.healthyObjects["configmap/"+ocpManager+"-operator/csr-signer-ca"] = ocpBundle(t, ocpManager+"-operator/csr-signer-ca", retiring, o.signer)
	for _, manifest := range o.healthyObjects {
		manifests = append(manifests, manifest)
	}
	o.applyAll(t, manifests...)
}

// restore puts back objects named kind/namespace/name.
func (o *openShift) restore(t *testing.T, paths ...string) {
	t.Helper()
	var manifests []string
	for _, path := range paths {
		manifests = append(manifests, o.healthyObjects[path])
	}
	o.applyAll(t, manifests...)
}

// remove deletes objects named kind/namespace/name.
func (o *openShift) remove(t *testing.T, paths ...string) (repair func()) {
	t.Helper()
	for _, path := range paths {
		parts := strings.Split(path, "/")
		o.kubectl(t, "delete", parts[0], "-n", parts[1], parts[2])
	}
	return func() { o.restore(t, paths...) }
}

func (o *openShift) healthy(t *testing.T) {
	full := o.cluster.check(t)
	full.requireSilent(t)
	full.require(t, want{check: report.CheckChain, target: "secret/" + ocpManager + "/csr-signer#", status: report.OK})
	full.require(t, want{target: "etcd-client (current revision)", status: report.OK, says: []string{"etcd-client-5"}})
	if twice := full.matching(want{component: "kube-apiserver", target: "target revision"}); len(twice) > 0 {
		t.Errorf("the revisions are equal, and got %v", twice)
	}

	modest := o.checkModestly(t)
	modest.requireSilent(t)
	modest.require(t, want{target: "secret/" + ocpManager + "/csr-signer", status: report.Skipped})
	modest.require(t, want{check: report.CheckChain, target: "/csr-signer-ca#", status: report.OK})

	// The opt-in opens every Secret but the copies of revisions.
	var names []string
	for _, name := range openShiftSecrets(t) {
		names = append(names, "--resource-name="+name.Name)
	}
	o.kubectl(t, append([]string{"create", "clusterrole", "opt-in", "--verb=get", "--resource=secrets"}, names...)...)
	o.kubectl(t, "create", "clusterrolebinding", "opt-in", "--clusterrole=opt-in", "--group=opt-in")
	kubeconfig := o.userKubeconfig(t, "no-secrets", "opt-in")
	o.requireServed(t, kubeconfig, "/api/v1/namespaces/"+ocpManager+"/secrets/csr-signer")
	opted := runCheck(t, "--kubeconfig", kubeconfig, o.light)
	opted.requireSilent(t)
	skipped := opted.matching(want{target: "secret/", status: report.Skipped})
	if len(skipped) != 3 || len(opted.matching(want{target: " revision)", status: report.Skipped})) != 3 {
		t.Errorf("want the three copies skipped, got %v", skipped)
	}
}

func (o *openShift) rotations(t *testing.T) {
	// Not even its own signer is among the client CAs yet.
	justNow := pkitest.Life(-time.Minute, 30*pkitest.Day)
	next := pkitest.NewCA(t, "csr-signer-signer@2", justNow).Intermediate(t, "kube-csr-signer_@3", justNow)
	o.applyAll(t,
		ocpPair(t, ocpManager+"-operator/csr-signer", next),
		ocpBundle(t, ocpManager+"-operator/csr-signer-ca", o.signer, next),
		ocpPair(t, ocpAPIServer+"/etcd-client-4", o.others.Issue(t, "old", pkitest.Life(-pkitest.Year, -pkitest.Day))),
		ocpDegraded("False", "InstallerControllerDegraded: missing required resources: secrets: service-account-private-key-6"))
	o.check(t).requireSilent(t)
	o.checkModestly(t).requireSilent(t)
	o.restore(t, "secret/"+ocpManager+"-operator/csr-signer", "configmap/"+ocpManager+"-operator/csr-signer-ca")
}

func (o *openShift) signerSecretsDeleted(t *testing.T) {
	const prefix = "secret/" + ocpManager + "/"
	restoreSecrets := o.remove(t, prefix+"csr-signer", prefix+"kube-controller-manager-client-cert-key",
		prefix+"service-account-private-key", prefix+"service-account-private-key-5", prefix+"service-account-private-key-6")
	o.apply(t, ocpDegraded("True", "InstallerControllerDegraded: missing required resources: [secrets: csr-signer,kube-controller-manager-client-cert-key, "+
		"secrets: service-account-private-key-4,service-account-private-key-5,service-account-private-key-6,serving-cert-6]\n"+
		`RevisionControllerDegraded: secrets "service-account-private-key" not found`))
	restoreLock := o.dropResource(t, "system:kube-controller-manager", "leases")
	lock := []string{"-n", "kube-system", "patch", "rolebinding", "system::leader-locking-kube-controller-manager", "-p"}
	o.kubectl(t, append(lock, `{"subjects":[]}`)...)
	o.requireRefused(t, o.HostPath("/etc/kubernetes/controller-manager.conf"), "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager", "Forbidden")
	o.requireRefused(t, o.Kubeconfig, "/api/v1/namespaces/"+ocpManager+"/secrets/csr-signer", "NotFound")
	removeOperator := o.failMount(t, ocpManager+"-operator", "secret", "operator-token", "operator-x7k2p")
	removeInstaller := o.failMount(t, ocpManager, "secret", "csr-signer", "installer-6")

	missing := func(target, name string) want {
		return want{check: report.CheckOpenShift, component: "kube-controller-manager", target: prefix + target, status: report.Failing, reason: report.ReasonMissing, says: []string{ocpManager + "/" + name + " does not exist"}}
	}
	lockLost := want{check: report.CheckPermission, component: "kube-controller-manager", target: "ClusterRole", status: report.Failing, reason: report.ReasonDenied}
	wants := []want{
		lockLost,
		// On old servers it takes away one request, which is then the target.
		{status: report.Warning, says: []string{"RoleBinding kube-system/system::leader-locking-kube-controller-manager"}},
		missing("csr-signer", "csr-signer"),
		missing("kube-controller-manager-client-cert-key", "kube-controller-manager-client-cert-key"),
		missing("service-account-private-key", "service-account-private-key"),
		missing("service-account-private-key (current revision)", "service-account-private-key-5"),
		missing("service-account-private-key (target revision)", "service-account-private-key-6"),
		// Only the operator knows of this one.
		missing("serving-cert (target revision)", "serving-cert-6"),
		{check: report.CheckEvent, target: "operator-token", reason: report.ReasonMissing, says: []string{"operator-x7k2p"}},
	}
	broken := o.check(t)
	for _, got := range []outcome{broken, o.checkModestly(t)} {
		got.requireExit(t, 2)
		got.requireConsequences(t, lockLost, want{check: report.CheckPermission, target: "update leases.coordination.k8s.io kube-controller-manager", reason: report.ReasonDenied})
		requireFollows(t, got, want{check: report.CheckEvent, target: "csr-signer"}, report.CheckOpenShift)
		got.requireProblems(t, wants...)
	}
	// Its first scrape is not pinned, since a refused watch may show before it or after.
	e := startExporter(t, "--kubeconfig", o.modest, "--interval=30s", o.light)
	e.await(t, 1, "kubeauth_problem", "target", prefix+"service-account-private-key (target revision)", "reason", "missing")
	e.Kill()

	check := func() outcome { return o.check(t) }
	o.restore(t, prefix+"csr-signer")
	broken.requireMended(t, broken.root(t, missing("csr-signer", "csr-signer")), check)
	restoreLock()
	broken.requireMended(t, broken.root(t, lockLost), check)
	restoreSecrets()
	o.kubectl(t, append(lock, `{"subjects":[{"kind":"User","name":"system:kube-controller-manager"}]}`)...)
	o.apply(t, ocpObject(t, prefix+"serving-cert-6"))
	removeOperator()
	// What can be read outranks a condition and an event that lag.
	o.check(t).requireSilent(t)
	removeInstaller()
	o.apply(t, ocpDegraded("False", ""))
	o.checkModestly(t).requireSilent(t)
}

func (o *openShift) clientCADropped(t *testing.T) {
	const clientCA = ocpAPIServer + "/client-ca"
	file := o.HostPath("/etc/kubernetes/pki/ca.crt")
	own, err := os.ReadFile(file)
	must(t, err)
	kubelet := o.presenting(t, o.signer.Issue(t, "system:node:"+lab.NodeName, pkitest.Groups("system:nodes")))
	must(t, os.WriteFile(file, slices.Concat(own, o.signer.PEM()), 0o600))
	o.requireServed(t, kubelet, "/api/v1/nodes/"+lab.NodeName)

	// The operators drop the copy of a deleted ConfigMap, and its CAs.
	repair := o.remove(t, "configmap/"+ocpManaged+"/csr-controller-ca", "configmap/"+ocpAPIServer+"/kubelet-serving-ca")
	o.apply(t, ocpBundle(t, clientCA, o.others))
	must(t, os.WriteFile(file, own, 0o600))
	o.requireRefused(t, kubelet, "/api/v1/nodes/"+lab.NodeName, "logged in")

	distrusted := want{check: report.CheckChain, target: clientCA, reason: report.ReasonUnknownAuthority, says: []string{"kube-csr-signer_@2", "kube-control-plane-signer"}}
	for _, got := range []outcome{o.check(t), o.checkModestly(t)} {
		got.requireProblems(t, want{target: "configmap/" + ocpManaged + "/csr-controller-ca", status: report.Failing, reason: report.ReasonMissing, says: []string{"401"}})
		got.require(t, distrusted)
	}
	repair()
	o.check(t).requireProblems(t, distrusted)
	o.restore(t, "configmap/"+clientCA) // As the operator would, now that it has the CAs again.
}

func (o *openShift) certificatesGoBad(t *testing.T) {
	o.applyAll(t,
		ocpPair(t, ocpAPIServer+"/etcd-client-5", o.others.Issue(t, "etcd", pkitest.Life(-pkitest.Year, -pkitest.Day))),
		ocpObject(t, "secret/"+ocpAPIServer+"/kubelet-client", "tls.crt", "garbage", "tls.key", ""),
		ocpObject(t, "configmap/"+ocpAPIServer+"/aggregator-client-ca", "ca-bundle.crt", "garbage"))
	o.check(t).requireProblems(t,
		want{target: "etcd-client (current revision)", reason: report.ReasonExpired, says: []string{"etcd-client-5"}},
		want{target: "kubelet-client", reason: report.ReasonEmpty, says: []string{"tls.key"}},
		want{target: "aggregator-client-ca", reason: report.ReasonMalformed})
	o.check(t, "--config.file", writeFile(t, "config.yaml", "disable: [kube-apiserver]")).requireSilent(t)
}

func openShiftSecrets(t *testing.T) []config.Object {
	t.Helper()
	secrets, err := profile.OpenShiftSecrets()
	must(t, err)
	return secrets
}
