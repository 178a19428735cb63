//go:build e2e

package lab_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, opts lab.Options) *lab.Cluster {
	t.Helper()
	began := time.Now()
	c, err := lab.Start(t.Context(), opts)
	must(t, err)
	t.Logf("started %s in %s", c.Version, time.Since(began).Round(100*time.Millisecond))
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// expect runs kubectl and looks for want in what it printed or in its error.
func expect(t *testing.T, c *lab.Cluster, want, command string, args ...string) {
	t.Helper()
	got, err := c.Kubectl(t.Context(), "", append(strings.Fields(command), args...)...)
	if err != nil {
		got += err.Error()
	}
	if !strings.Contains(got, want) {
		t.Errorf("kubectl %s: want %q in:\n%s", command, want, got)
	}
}

func expectFile(t *testing.T, c *lab.Cluster, path, want string) {
	t.Helper()
	got, err := os.ReadFile(c.HostPath(path))
	must(t, err)
	if !strings.Contains(string(got), want) {
		t.Errorf("%s does not hold %q", path, want)
	}
}

func expectStockKubeadm(t *testing.T, c *lab.Cluster) {
	t.Helper()
	must(t, c.StartControllerManager(t.Context()))
	defer c.StopControllerManager()
	must(t, c.InstallAddons(t.Context()))

	expect(t, c, `"v`+c.Version, "get --raw /version")
	expect(t, c, "node/"+lab.NodeName, "get nodes -o name -l node-role.kubernetes.io/control-plane")
	expect(t, c, "certificatesDir: /etc/kubernetes/pki", "-n kube-system get configmap kubeadm-config -o yaml")
	expect(t, c, c.API.URL, "-n kube-public get configmap cluster-info -o yaml")
	expect(t, c, "system:bootstrappers:", "get clusterrolebinding kubeadm:kubelet-bootstrap -o yaml")
	expect(t, c, "serviceaccount/deployment-controller", "-n kube-system get serviceaccounts -o name")
	expect(t, c, "yes\n", "auth can-i delete nodes --kubeconfig", c.HostPath("/etc/kubernetes/admin.conf"))

	token, err := c.Token(t.Context(), "kube-system", "coredns")
	must(t, err)
	coredns, err := c.WriteKubeconfig(lab.Identity{Token: token})
	must(t, err)
	expect(t, c, `User "system:serviceaccount:kube-system:coredns" cannot`, "get secrets --kubeconfig", coredns)

	node, err := c.WriteKubeconfig(lab.Identity{User: "system:node:node-2", Groups: []string{"system:nodes"}})
	must(t, err)
	expect(t, c, "yes\n", "auth can-i list services --kubeconfig", node)

	const current = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	expectFile(t, c, "/etc/kubernetes/kubelet.conf", "client-certificate: "+current)
	dated, err := os.Readlink(c.HostPath(current))
	must(t, err)
	expectFile(t, c, dated, "PRIVATE KEY")
	expectFile(t, c, "/etc/kubernetes/manifests/kube-apiserver.yaml", "--client-ca-file=/etc/kubernetes/pki/ca.crt")
}

func TestClusterIsAStockKubeadmOne(t *testing.T) {
	t.Parallel()
	expectStockKubeadm(t, start(t, lab.Options{}))
}

func TestServersStopRestartAndUpgrade(t *testing.T) {
	t.Parallel()
	c := start(t, lab.Options{Version: "1.20.3"})
	expectStockKubeadm(t, c)
	const asNobody = "auth can-i delete nodes --as nobody"
	expect(t, c, "no\n", asNobody)
	expect(t, c, "created", "create configmap survivor")

	c.API.Kill()
	expect(t, c, "refused", "get --raw /readyz")
	must(t, c.API.Restart(t.Context(), "--authorization-mode=AlwaysAllow"))
	expect(t, c, "yes\n", asNobody)
	expectFile(t, c, "/etc/kubernetes/manifests/kube-apiserver.yaml", "--authorization-mode=AlwaysAllow")

	// This server distrusts the admin, and must still be seen to be ready.
	second, err := c.AddAPIServer(t.Context(), "--authorization-mode=RBAC", "--client-ca-file="+c.HostPath("/etc/kubernetes/pki/etcd/ca.crt"))
	must(t, err)
	expect(t, c, "Unauthorized", "get --raw /api --server", second.URL)
	second.Kill()

	must(t, c.Upgrade(t.Context(), lab.DefaultVersion))
	expect(t, c, `"v`+lab.DefaultVersion, "get --raw /version")
	expect(t, c, "configmap/survivor", "get configmaps -o name")

	if err := c.API.Restart(t.Context(), "--no-such-flag"); err == nil || !strings.Contains(err.Error(), "unknown flag") {
		t.Errorf("restart with a bad flag: got %v, want the server's complaint", err)
	}

	must(t, c.Close())
	if _, err := os.Stat(c.Dir); err == nil {
		t.Error("Close left the cluster's files")
	}
	if syscall.Kill(c.Etcd.PID(), 0) == nil {
		t.Error("Close left etcd running")
	}
}

func TestProcessKeepsItsLogAndExitCode(t *testing.T) {
	p, err := lab.StartProcess(lab.Command{
		Path: "sh", Args: []string{"-c", "echo $WORD; exit 3"}, Env: []string{"WORD=hello"},
		LogPath: filepath.Join(t.TempDir(), "log"),
	})
	must(t, err)
	<-p.Done()
	must(t, p.Restart())
	<-p.Done()
	if p.Log() != "hello\nhello\n" || p.ExitCode() != 3 {
		t.Errorf("got log %q and status %d, want two lines and 3", p.Log(), p.ExitCode())
	}
}

func TestFreePortNeverRepeats(t *testing.T) {
	seen := map[int]bool{}
	// Enough that random choice alone would all but surely repeat.
	for range 500 {
		port, err := lab.FreePort()
		must(t, err)
		if seen[port] {
			t.Fatalf("port %d was handed out twice", port)
		}
		seen[port] = true
	}
}

func TestMissingVersionSaysWhatToRun(t *testing.T) {
	_, err := lab.Start(t.Context(), lab.Options{Version: "1.0.0"})
	if err == nil || !strings.Contains(err.Error(), "scripts/tools.sh kubernetes@1.0.0") {
		t.Errorf("got %v, want the command that installs it", err)
	}
}
