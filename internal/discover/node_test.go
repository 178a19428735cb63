package discover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/certificate"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	etc   = "/etc/kubernetes/"
	store = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// tree has the content of each file of a host.
type tree map[string]string

func (files tree) write(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		name = filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func kubeconfigFor(server, certificate string) string {
	return fmt.Sprintf(`{contexts: [{name: c, context: {cluster: c, user: u}}], clusters: [{name: c, cluster: {server: %q}}],
users: [{name: u, user: {client-certificate: %q}}]}`, server, certificate)
}

func podWith(flags string) string {
	return `{spec: {volumes: [{name: v, hostPath: {path: /host/certs}}],
containers: [{volumeMounts: [{name: v, mountPath: /certs}], command: [` + flags + "]}]}}"
}

// hostPlanner parses the profiles once, since that takes far longer than a plan.
func hostPlanner(t testing.TB, options NodeOptions, file string) func(ctx context.Context, root string) (*plan.Plan, []report.Result) {
	t.Helper()
	cfg, _, parseErr := config.Parse("test.yaml", []byte(file))
	distributions, distributionsErr := profile.Distributions()
	if err := errors.Join(parseErr, distributionsErr); err != nil {
		t.Fatal(err)
	}
	settings, err := NewSettings(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return func(ctx context.Context, root string) (*plan.Plan, []report.Result) {
		p, findings := NewNode(host.New(root), distributions, options, func() *Settings { return settings }).Plan(ctx)
		return p, findings.Results
	}
}

func planHost(t *testing.T, root string, options NodeOptions, file string) (*plan.Plan, []report.Result) {
	t.Helper()
	return hostPlanner(t, options, file)(t.Context(), root)
}

func componentOf(t *testing.T, p *plan.Plan, name string) plan.Component {
	t.Helper()
	i := slices.IndexFunc(p.Components, func(c plan.Component) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("the plan has no %s", name)
	}
	return p.Components[i]
}

func summaryOf(results []report.Result) report.Result { return results[len(results)-1] }

func TestDetection(t *testing.T) {
	const managed, k3s = "/var/lib/kubelet/kubeconfig", "/var/lib/rancher/k3s/agent/kubelet.kubeconfig"
	for _, test := range []struct {
		want       string
		files, old []string
	}{
		{want: "worker, and its distribution is kubeadm", files: []string{etc + "kubelet.conf"}},
		{want: "worker, and its distribution is kubeadm", files: []string{etc + "pki/ca.crt", store}},
		{want: "control-plane node, and its distribution is kubeadm", files: []string{etc + "pki/etcd/server.crt"}},
		{want: "is openshift", files: []string{etc + "kubelet.conf", etc + "kubelet-ca.crt"}, old: []string{managed}},
		{want: "is talos", files: []string{etc + "kubeconfig-kubelet", etc + "pki/ca.crt", store}},
		{want: "is eks", files: []string{managed, etc + "pki/ca.crt"}},
		{want: "is gke", files: []string{managed, "/etc/srv/kubernetes/pki/ca-certificates.crt"}},
		{want: "is aks", files: []string{managed, etc + "certs/ca.crt", store}},
		{want: "is generic", files: []string{managed}},
		{want: "is rke1", files: []string{"/opt/rke" + etc + "ssl/kubecfg-kube-node.yaml"}},
		{want: "control-plane node, and its distribution is k0s", files: []string{"/var/lib/k0s/pki/ccm.conf"}},
		// A worker's mounts show an RKE2 server's manifests, and not the files that they name.
		{want: "worker, and its distribution is rke2", files: []string{"/var/lib/rancher/rke2/agent/kubelet.kubeconfig", "/var/lib/rancher/rke2/agent/pod-manifests/kube-apiserver.yaml"}},
		{want: "is k3s. These files seem to be left over", files: []string{k3s}, old: []string{"/var/lib/rancher/rke2/agent/kubelet.kubeconfig", etc + "kubelet.conf"}},
		{want: "is kubeadm. These files seem to be left over from another distribution: " + k3s, files: []string{store}, old: []string{k3s, etc + "kubelet.conf"}},
		{want: "Found no kubelet", files: []string{managed + "/made-by-a-mount", "/etc/hostname"}},
	} {
		files := tree{}
		for _, name := range slices.Concat(test.files, test.old) {
			files[name] = "x"
		}
		root := files.write(t)
		for _, name := range test.old {
			if err := os.Chtimes(filepath.Join(root, name), time.Time{}, time.Now().Add(-time.Hour)); err != nil {
				t.Fatal(err)
			}
		}
		if _, results := planHost(t, root, NodeOptions{}, ""); !strings.Contains(summaryOf(results).Message, test.want) {
			t.Errorf("%v: got %q, want %q", test.files, summaryOf(results).Message, test.want)
		}
	}
}

func TestWhatCannotBeSeenIsUnknown(t *testing.T) {
	root := tree{etc + "kubelet.conf": "x", etc + "manifests/etcd.yaml": "{", "/var/lib/rancher/other": "x"}.write(t)
	// Unlike a mode, a loop also stops root.
	if err := os.Symlink("k3s", root+"/var/lib/rancher/k3s"); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, options := range []NodeOptions{{}, {Distribution: "talos"}} {
		_, results := planHost(t, root, options, "")
		for _, r := range results {
			got = append(got, fmt.Sprint(r.Target, " ", r.Status, " ", r.Reason))
		}
	}
	want := []string{"/var/lib/rancher unknown unreadable", etc + "manifests/etcd.yaml unknown malformed", "host ok ", "host unknown missing"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestManifestsDecide(t *testing.T) {
	p, _ := planHost(t, tree{
		etc + "admin.conf": "x", etc + "pki/front-proxy-client.crt": "x", etc + "pki/apiserver-kubelet-client.crt": "x",
		etc + "manifests/kube-apiserver.yaml": podWith(`--tls-cert-file=/certs/api.crt, --tls-private-key-file, /certs/api.key,
--client-ca-file=/certs/clients.crt, --secure-port=1, "--bind-address=::", --etcd-certfile=/etcd.crt`),
		etc + "manifests/kube-controller-manager.yaml": podWith("--kubeconfig=/certs/gone.conf, --root-ca-file=/root.crt"),
		"/etc/cni/net.d/10.conf":                       `{"cniVersion": "0.3.1", "name": "n", "type": "multus", "kubeconfig": "/etc/kubernetes/admin.conf"}`,
		etc + "manifests/kube-scheduler.yaml":          podWith("--kubeconfig=" + etc + "admin.conf"),
	}.write(t), NodeOptions{}, "")

	got := componentOf(t, p, "kube-apiserver").Certificates
	for i := range got {
		got[i].Impact, got[i].Fix, got[i].Commands = "", "", nil
	}
	want := []config.Certificate{
		{
			Source: config.Source{File: "/host/certs/api.crt"}, Key: "/host/certs/api.key", TrustedBy: &config.Source{File: "/root.crt"},
			Usage: config.UsageServer, Names: []string{"kubernetes.default.svc"}, ServedAt: "[::1]:1",
		},
		{Source: config.Source{File: "/host/certs/clients.crt"}},
		{Source: config.Source{File: "/etcd.crt"}, Usage: config.UsageClient}, // etcd, which verifies it, is elsewhere.
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	manager := componentOf(t, p, controllerManager)
	if manager.Identity.Kubeconfig != "/host/certs/gone.conf" || manager.Certificates[0].TrustedBy.File != "/host/certs/clients.crt" {
		t.Errorf("the controller-manager has %+v and %+v", manager.Identity, manager.Certificates)
	}
	for _, name := range []string{"kube-scheduler", "multus-cni", admin, "kube-apiserver-kubelet-client"} {
		if c := componentOf(t, p, name); c.Identity != nil || len(c.Permissions) > 0 {
			t.Errorf("%s is reviewed as %+v", name, c.Identity)
		}
	}
}

func TestServedAtWithoutAManifest(t *testing.T) {
	const talos = "/system/secrets/kubernetes/"
	for server, want := range map[string]string{"https://localhost:1": "localhost:1", "https://localhost:7445": "127.0.0.1:6443"} {
		p, _ := planHost(t, tree{
			talos + "kube-apiserver/apiserver.crt": "x", talos + "kube-controller-manager/kubeconfig": kubeconfigFor(server, "/c"),
		}.write(t), NodeOptions{}, "")
		if got := componentOf(t, p, "kube-apiserver").Certificates[0].ServedAt; got != want {
			t.Errorf("with %s, served at %q, want %q", server, got, want)
		}
	}
}

func TestWorkerKubelet(t *testing.T) {
	const serving = "/var/lib/kubelet/pki/kubelet-server-current.pem"
	for credential, wantRenewal := range map[string]bool{store: true, "/fixed.crt": false} {
		p, _ := planHost(t, tree{
			etc + "kubelet.conf": kubeconfigFor("https://api", credential), serving: "x", "/var/lib/kubelet/pki/kubelet.crt": "x",
		}.write(t), NodeOptions{}, "")
		c := componentOf(t, p, kubelet)
		if len(p.Components) != 1 || len(c.Certificates) != 2 || c.Certificates[0].TrustedBy != nil || c.Certificates[1].File != serving {
			t.Errorf("got %d components, and certificates %+v", len(p.Components), c.Certificates)
		}
		renews := slices.ContainsFunc(c.Permissions, func(p plan.Permission) bool { return p.Request.Resource == "certificatesigningrequests" })
		if renews != wantRenewal {
			t.Errorf("with %s, renewal is reviewed: %t", credential, renews)
		}
	}
}

func TestBootstrapKubeconfigMeansJoiningOnlyWithoutAStore(t *testing.T) {
	files := tree{etc + "bootstrap-kubelet.conf": "x"}
	p, results := planHost(t, files.write(t), NodeOptions{}, "")
	if c := componentOf(t, p, kubelet); c.Identity != nil || len(c.Certificates) > 0 || results[0].Status != report.Skipped {
		t.Errorf("a joining node has %+v and %+v", c, results)
	}
	files[store] = "x"
	if p, _ = planHost(t, files.write(t), NodeOptions{}, ""); componentOf(t, p, kubelet).Identity == nil {
		t.Error("a node that lost its kubeconfig passes for joining")
	}
}

func TestNodeName(t *testing.T) {
	const flags = "/var/lib/kubelet/kubeadm-flags.env"
	for _, test := range []struct {
		flag, env, want string
		isGuess         bool
	}{
		{want: "host.example", env: "# --hostname-override=old", isGuess: true},
		{want: "other", env: `KUBELET_KUBEADM_ARGS="--v=2 --hostname-override=Other"`},
		{want: "given", env: "--hostname-override=other", flag: "given"},
	} {
		root := tree{etc + "kubelet.conf": "x", "/etc/hostname": "# comment\r\nHost.Example\r\n", flags: test.env}.write(t)
		if p, _ := planHost(t, root, NodeOptions{Name: test.flag}, ""); !slices.Equal(p.Nodes, []string{test.want}) || p.NodeNameIsGuess != test.isGuess {
			t.Errorf("got %v (guess: %t), want %+v", p.Nodes, p.NodeNameIsGuess, test)
		}
	}
}

func TestUserEntriesOnAHost(t *testing.T) {
	p, _ := planHost(t, tree{etc + "kubelet.conf": "x", etc + "admin.conf": "x"}.write(t), NodeOptions{}, `
disable: [admin]
components:
  - {name: kubelet, fix: Ours., identity: {user: shared}, rules: &rules [{nonResourceURLs: [/healthz], verbs: [get]}]}
  - {name: kube-scheduler, identity: {user: custom}}
  - {name: deployment-controller, rules: *rules}
  - {name: kube-apiserver, required: [{file: /needed}]}
  - {name: own, when: node-scope, identity: {user: own}, rules: *rules}
`)
	var names []string
	for _, c := range p.Components {
		names = append(names, c.Name)
	}
	if diff := cmp.Diff([]string{kubelet, "kube-apiserver", "own"}, names); diff != "" {
		t.Fatal(diff)
	}
	c := p.Components[0]
	if c.Renewal.String() != "Ours." || c.Identity.Kubeconfig == "" || c.Permissions[len(c.Permissions)-1].Request.Resource != "/healthz" {
		t.Errorf("the kubelet is %+v", c)
	}
	if got := p.Components[1].Certificates; len(got) > 0 {
		t.Errorf("the cluster scope's sources came along: %+v", got)
	}
}

func TestOpenShiftRevisionIsFollowedAndNeverNamed(t *testing.T) {
	const pod, client = etc + "static-pod-resources/kube-apiserver-pod-", "/secrets/etcd-client/tls.crt"
	ca := pkitest.NewCA(t, "etcd")
	root := tree{
		etc + "manifests/kube-apiserver-pod.yaml": `{metadata: {labels: {revision: "10"}}, spec: {containers: [{}]}}`,
		pod + "10" + client:                       string(ca.Issue(t, "running").PEM()),
		pod + "11" + client:                       string(ca.Issue(t, "next").PEM()),
	}.write(t)
	p, _ := planHost(t, root, NodeOptions{}, "")
	found := certificate.New(host.New(root), nil, time.Now).Run(t.Context(), p)
	if c := found.Certificates; len(c) != 1 || c[0].SubjectCN != "running" || c[0].Source != pod+"current"+client {
		t.Errorf("got %+v", c)
	}
	for _, result := range found.Results {
		if strings.Contains(result.Target, "-pod-1") {
			t.Errorf("%s names a revision", result.Key)
		}
	}
}

// FuzzPlan replaces one file of a control-plane node. Planning connects to nothing.
func FuzzPlan(f *testing.F) {
	host := tree{
		etc + "kubelet.conf":                           kubeconfigFor("https://127.0.0.1:6443", store),
		etc + "manifests/kube-apiserver.yaml":          podWith("--client-ca-file=/certs/ca.crt, --tls-cert-file, /certs/a.crt, --secure-port=1, --bind-address=0.0.0.0"),
		etc + "manifests/kube-controller-manager.yaml": podWith("--kubeconfig=/certs/../c.conf, --cluster-signing-cert-file=/certs/ca.crt"),
		"/var/lib/kubelet/kubeadm-flags.env":           `KUBELET_KUBEADM_ARGS="--hostname-override=n --v 2"`,
		"/etc/hostname":                                "N\n",
	}
	paths := slices.Sorted(maps.Keys(host))
	for i, path := range paths {
		f.Add(uint8(i), host[path])
	}
	planOf := hostPlanner(f, NodeOptions{}, "")
	f.Fuzz(func(t *testing.T, which uint8, content string) {
		files := maps.Clone(host)
		files[paths[int(which)%len(paths)]] = content
		p, results := planOf(t.Context(), files.write(t))
		componentOf(t, p, "kubelet")
		for _, r := range results {
			if r.Status.IsProblem() && (r.Reason == "" || r.Message == "" || r.Fix.String() == "") {
				t.Errorf("incomplete: %+v", r)
			}
		}
	})
}
