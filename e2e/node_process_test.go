//go:build e2e

package e2e

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	schedulerManifest = kubeadmDir + "manifests/kube-scheduler.yaml"
	managerManifest   = kubeadmDir + "manifests/kube-controller-manager.yaml"
)

// nodeFitsItsProcesses holds a host's files against the servers, flags and processes that use them.
func (c cluster) nodeFitsItsProcesses(t *testing.T) {
	for _, scenario := range []struct {
		name string
		run  func(certHost, *testing.T)
	}{
		{"kubeconfigs trust a former CA", certHost.formerCAIsTrusted},
		{"a kubelet with a plugin trusts a former CA", certHost.pluginTrustsFormerCA},
		{"etcd has another member's certificates", certHost.etcdHasAnothersCertificates},
		{"the API server advertises what its certificate lacks", certHost.apiServerAdvertisesMore},
		{"flags and the kubelet's config name other files", certHost.otherFilesAreNamed},
		{"a mirror pod or a Lease predates the file", certHost.apiShowsAnOldProcess},
		{"a kubelet outlives its certificate", certHost.kubeletOutlivesItsCertificate},
		{"a scheduler's own certificate expires", certHost.ownCertificateExpires},
	} {
		t.Run(scenario.name, func(t *testing.T) { scenario.run(certHost{c.copyHost(t), c}, t) })
	}
	// Real programs read these files.
	h := certHost{host{root: c.HostRoot, name: lab.NodeName}, c}
	t.Run("the scheduler outlives its certificate", h.schedulerOutlivesItsCertificate)
	t.Run("the signer is given a bundle", h.signerIsGivenABundle)
}

func (h certHost) rewrite(t *testing.T, path, pattern, replacement string) {
	t.Helper()
	content, old := h.read(t, path), regexp.MustCompile(pattern)
	if !old.Match(content) {
		t.Fatalf("%s has nothing like %s", path, pattern)
	}
	h.write(t, path, old.ReplaceAll(content, []byte(replacement)))
}

func (h certHost) addSchedulerFlag(t *testing.T, flag string) {
	t.Helper()
	h.rewrite(t, schedulerManifest, `(?m)^( *- )--leader-elect=true`, "$0\n${1}"+flag)
}

func (h certHost) trustOnly(t *testing.T, path string, cas ...[]byte) {
	t.Helper()
	config, err := clientcmd.Load(h.read(t, path))
	must(t, err)
	for _, cluster := range config.Clusters {
		cluster.CertificateAuthority, cluster.CertificateAuthorityData = "", bytes.Join(cas, nil)
	}
	content, err := clientcmd.Write(*config)
	must(t, err)
	h.write(t, path, content)
}

func (h certHost) formerCAIsTrusted(t *testing.T) {
	former := pkitest.NewCA(t, "kubernetes").PEM()
	files := []string{kubeadmDir + "admin.conf", kubeadmDir + "controller-manager.conf", kubeadmDir + "scheduler.conf"}
	for _, file := range files {
		h.trustOnly(t, file, former, h.read(t, certCA))
	}
	h.check(t).requireSilent(t)

	h.trustOnly(t, files[0], former)
	h.check(t).requireProblems(t, want{component: "admin", target: files[0], reason: report.ReasonUnknownAuthority})

	for _, file := range files {
		h.trustOnly(t, file, former)
	}
	got := h.check(t)
	got.requireProblems(t, want{status: report.Failing, reason: report.ReasonUnknownAuthority, says: files})
	h.runFix(t, got.root(t, want{}).Fix, "kube-controller-manager kube-scheduler")
	for _, file := range files {
		h.c.requireServed(t, h.path(file), "/api")
	}
	h.check(t).requireSilent(t)
}

func (h certHost) pluginTrustsFormerCA(t *testing.T) {
	const file = kubeadmDir + "kubelet.conf"
	h.asWorker(t).editUser(t, file, func(user *clientcmdapi.AuthInfo) { *user = execUser("/absent") })
	h.check(t).requireSilent(t)

	h.trustOnly(t, file, pkitest.NewCA(t, "kubernetes").PEM())
	got := h.check(t)
	got.requireProblems(t, want{component: "kubelet", target: file, status: report.Failing, reason: report.ReasonUnknownAuthority})
	got.require(t, want{says: []string{"--certificate-authority " + certCA, "systemctl restart kubelet"}})
}

func (h certHost) etcdHasAnothersCertificates(t *testing.T) {
	h.rewrite(t, kubeadmDir+"manifests/etcd.yaml", `(advertise-\w+-urls=https://)127.0.0.1`, "${1}"+kubeadmAddress)
	issueFor := func(address string) {
		for _, name := range []string{"etcd/server", "etcd/peer"} {
			h.renew(t, name, "etcd/ca", func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.ParseIP(address)} })
		}
	}
	issueFor(kubeadmAddress)
	h.check(t).requireSilent(t)

	issueFor("203.0.113.99")
	server := want{component: "etcd", target: "server.crt", reason: report.ReasonNameMismatch, says: []string{`not valid for "` + kubeadmAddress}}
	peer := server
	peer.target = "peer.crt"
	got := h.check(t)
	got.requireProblems(t, server, peer)
	h.runFix(t, got.root(t, server).Fix, "etcd")
	h.runFix(t, got.root(t, peer).Fix, "etcd")
	must(t, h.pair(t, "etcd/peer").Leaf.VerifyHostname(kubeadmAddress))
	h.check(t).requireSilent(t)
}

func (h certHost) apiServerAdvertisesMore(t *testing.T) {
	const manifest = kubeadmDir + "manifests/kube-apiserver.yaml"
	h.rewrite(t, manifest, `10.96.0.0/12`, "$0,fd00::/108")
	h.check(t).requireSilent(t)

	h.rewrite(t, manifest, `advertise-address=.*`, "advertise-address=203.0.113.99")
	h.rewrite(t, manifest, `10.96.0.0/12`, "10.32.0.0/16")
	h.check(t).requireProblems(t, want{target: "apiserver.crt", reason: report.ReasonNameMismatch, says: []string{"203.0.113.99", "10.32.0.1"}})
}

func (h certHost) otherFilesAreNamed(t *testing.T) {
	issue := func(options ...pkitest.Option) {
		h.write(t, certDir+"own.crt", reissued(t, h.pair(t, "apiserver"), h.pair(t, "ca"), options...))
	}
	issue()
	h.write(t, certDir+"own.key", h.read(t, certDir+"apiserver.key"))
	h.write(t, "/var/lib/kubelet/config.yaml", []byte("kind: KubeletConfiguration\ntlsCertFile: "+certDir+"own.crt\ntlsPrivateKeyFile: "+certDir+"own.key\n"))
	h.write(t, "/var/lib/kubelet/pki/kubelet.crt", []byte("left over"))
	h.addSchedulerFlag(t, "--client-ca-file=/out/of/sight.crt")
	h.check(t).requireSilent(t)

	issue(pkitest.Life(-certYear, -certDay))
	h.addSchedulerFlag(t, "--requestheader-client-ca-file="+certDir+"gone.crt")
	h.check(t).requireProblems(t,
		want{component: "kubelet", target: "own.crt", reason: report.ReasonExpired},
		want{component: "kube-scheduler", target: "gone.crt", reason: report.ReasonMissing})
}

var schedulerFile = kubeadmFile{name: "scheduler.conf", ca: "ca"}

// apiShowsAnOldProcess writes the objects that a kubelet and a scheduler would.
func (h certHost) apiShowsAnOldProcess(t *testing.T) {
	ago := func(d time.Duration) string { return time.Now().Add(-d).UTC().Format("2006-01-02T15:04:05.000000Z") }
	stale := want{component: "kube-scheduler", status: report.Warning, reason: report.ReasonNotReloaded}
	h.c.apply(t, fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: kube-scheduler, namespace: kube-system},
  spec: {holderIdentity: other_1, leaseDurationSeconds: 15, acquireTime: %q, renewTime: %q}}`, ago(2*time.Hour), ago(time.Hour)))
	h.resign(t, schedulerFile, h.pair(t, "ca"), pkitest.Life(-certDay, 2*certYear))
	h.check(t).requireSilent(t) // A stale Lease alone, and a file that is new only by its date.

	h.resign(t, schedulerFile, h.pair(t, "ca"), pkitest.Life(-10*time.Minute, 2*certYear))
	h.check(t).requireProblems(t, stale)

	const pod = "kube-scheduler-" + lab.NodeName
	h.c.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: kube-system, annotations: {kubernetes.io/config.mirror: x}},
  spec: {nodeName: %s, containers: [{name: kube-scheduler, image: none}]}}`, pod, lab.NodeName))
	defer h.c.kubectl(t, "-n", "kube-system", "delete", "pod", pod, "--force")
	started := func(d time.Duration) {
		h.c.kubectl(t, "-n", "kube-system", "patch", "pod", pod, "--subresource=status", "--type=merge", "-p",
			fmt.Sprintf(`{"status": {"containerStatuses": [{"name": "kube-scheduler", "state": {"running": {"startedAt": %q}}}]}}`, ago(d)))
	}
	started(3 * time.Hour)
	stale.status, stale.says = report.Failing, []string{pod, "Nobody has renewed the Lease"}
	h.check(t).requireProblems(t, stale)

	started(time.Minute)
	h.check(t).requireSilent(t)

	// client-go reloads the files that a kubeconfig refers to.
	started(3 * time.Hour)
	h.editUser(t, schedulerFile.path(), func(user *clientcmdapi.AuthInfo) {
		h.write(t, certDir+"scheduler.pem", append(user.ClientCertificateData, user.ClientKeyData...))
		*user = clientcmdapi.AuthInfo{ClientCertificate: certDir + "scheduler.pem", ClientKey: certDir + "scheduler.pem"}
	})
	h.check(t).requireSilent(t)
	h.c.kubectl(t, "-n", "kube-system", "delete", "lease", "kube-scheduler")
}

func (h certHost) schedulerOutlivesItsCertificate(t *testing.T) {
	unpinned(t)
	h.resign(t, schedulerFile, h.pair(t, "ca"), pkitest.Life(-certYear, certDay))
	scheduler, err := h.c.StartScheduler(t.Context())
	must(t, err)
	defer h.c.kubectl(t, "-n", "kube-system", "delete", "lease", "kube-scheduler", "--ignore-not-found")
	defer scheduler.Kill()
	h.c.requireServed(t, h.c.Kubeconfig, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler")
	arguments, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", scheduler.PID()))
	must(t, err)
	h.addSchedulerFlag(t, string(regexp.MustCompile(`--secure-port=\d+`).Find(arguments)))
	time.Sleep(4 * time.Second) // A start is known only to the second.
	agent := h.serve(t, "--interval=500ms")
	agent.await(t, 1, "kubeauth_problem", "reason", "expiring")

	// The renewal without its restart.
	h.runFix(t, report.Fix{Commands: []report.Command{{Line: "kubeadm certs renew scheduler.conf"}}}, "")
	// Only the agent knows how soon the former certificate ends.
	agent.await(t, 1, "kubeauth_problem", "component", "kube-scheduler", "reason", "not_reloaded", "status", "failing")
	got := h.check(t)
	got.requireProblems(t, want{component: "kube-scheduler", status: report.Warning, reason: report.ReasonNotReloaded, says: []string{"the certificate that it serves"}})

	h.runFix(t, got.root(t, want{}).Fix, "kube-scheduler")
	must(t, scheduler.Restart())
	agent.awaitSilence(t)
	awaitSilentCheck(t, func() outcome { return h.check(t) })
}

func (h certHost) signerIsGivenABundle(t *testing.T) {
	h.write(t, certDir+"bundle.crt", append(pkitest.NewCA(t, "kubernetes").PEM(), h.read(t, certCA)...))
	h.rewrite(t, managerManifest, `(root-ca-file=.*)ca.crt`, "${1}bundle.crt")
	h.check(t).requireSilent(t)

	h.rewrite(t, managerManifest, `(cluster-signing-cert-file=.*)ca.crt`, "${1}bundle.crt")
	got := h.check(t)
	got.requireProblems(t, want{component: "kube-controller-manager", target: "bundle.crt as --cluster-signing-cert-file", status: report.Failing})
	h.runFix(t, got.root(t, want{}).Fix, "")
	h.check(t).requireSilent(t)

	signer := regexp.MustCompile(`cluster-signing-cert-file=(\S+)`).FindSubmatch(h.read(t, managerManifest))[1]
	must(t, h.c.StartControllerManager(t.Context(), "--cluster-signing-cert-file="+h.path(string(signer))))
	if !bytes.Equal(h.read(t, string(signer)), h.read(t, certCA)) {
		t.Error("the fix chose another CA than the key's")
	}
}

// kubeletOutlivesItsCertificate writes the Lease as a kubelet would, with the certificate that it holds.
func (h certHost) kubeletOutlivesItsCertificate(t *testing.T) {
	unpinned(t)
	heartbeat := func(ago time.Duration) {
		h.c.apply(t, fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s, namespace: kube-node-lease},
  spec: {holderIdentity: %[1]s, leaseDurationSeconds: 40, renewTime: %q}}`, lab.NodeName, time.Now().Add(-ago).UTC().Format(metav1.RFC3339Micro)))
	}
	defer h.c.kubectl(t, "-n", "kube-node-lease", "delete", "lease", lab.NodeName)
	heartbeat(0) // One after the former certificate's end would prove a reload.
	former := h.rotateKubelet(t, h.pair(t, "ca"), "2030", pkitest.Life(-time.Minute, 4*time.Second))
	agent := h.serve(t, "--interval=300ms", "--web.status")
	h.rotateKubelet(t, h.pair(t, "ca"), "2031")
	agent.awaitSilence(t)
	eventually(t, "the former certificate is refused", func() error {
		if h.ask(t, h.c.API.URL+"/api", certDir+"ca.crt", former) == nil {
			return errors.New("it is accepted")
		}
		return nil
	})
	heartbeat(2 * time.Minute) // As if that long had passed.
	agent.awaitProblem(t, want{component: "kubelet", status: report.Failing, reason: report.ReasonNotReloaded, says: []string{"systemctl restart kubelet"}})
	heartbeat(-3 * time.Second)
	agent.requireQuiet(t)
	heartbeat(2 * time.Minute) // It has loaded the new one, so this has another cause.
	agent.requireQuiet(t)
}

// ownCertificateExpires runs the real scheduler with --cert-dir, as RKE2 does.
func (h certHost) ownCertificateExpires(t *testing.T) {
	unpinned(t)
	const dir = kubeadmDir + "scheduler-tls"
	h.addSchedulerFlag(t, "--cert-dir="+dir)
	h.check(t).requireSilent(t)
	ended := pkitest.NewCA(t, "localhost-ca@1").Issue(t, "localhost@1", pkitest.Life(-certYear, -certDay), pkitest.Names("127.0.0.1"))
	h.write(t, dir+"/kube-scheduler.crt", ended.PEM())
	h.write(t, dir+"/kube-scheduler.key", ended.KeyPEM(t))
	port, err := lab.FreePort()
	must(t, err)
	scheduler, err := h.c.StartScheduler(t.Context(), "--cert-dir="+h.path(dir), fmt.Sprint("--secure-port=", port), "--leader-elect=false")
	must(t, err)
	defer scheduler.Kill()
	probe := func() error {
		return h.ask(t, fmt.Sprintf("https://127.0.0.1:%d/healthz", port), dir+"/kube-scheduler.crt")
	}
	eventually(t, "the probe fails", func() error {
		if err := probe(); !strings.Contains(fmt.Sprint(err), "expired") {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})
	expired := want{component: "kube-scheduler", target: dir + "/kube-scheduler.crt", status: report.Failing, reason: report.ReasonExpired}
	got := h.check(t)
	got.requireProblems(t, expired)
	h.runFix(t, got.root(t, expired).Fix, "kube-scheduler")
	must(t, scheduler.Restart())
	eventually(t, "the probe passes", func() error {
		if _, err := os.Stat(h.path(dir + "/kube-scheduler.key")); err != nil {
			return err
		}
		return probe()
	})
	h.check(t).requireSilent(t)

	// No profile knows this static pod.
	h.write(t, kubeadmDir+"manifests/cloud.yaml", []byte(`kind: Pod
metadata: {name: cloud-controller-manager}
spec: {containers: [{name: main, command: [/bin/cloud-controller-manager, --cert-dir=`+dir+`]}]}`))
	h.write(t, dir+"/cloud-controller-manager.crt", ended.PEM())
	h.check(t).requireProblems(t, want{component: "cloud-controller-manager", reason: report.ReasonExpired})
}
