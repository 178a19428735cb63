package cni

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
)

const (
	netDir  = "/etc/cni/net.d"
	flannel = `{"name": "cbr0", "plugins": [{"type": "flannel"}, {"type": "portmap"}]}`

	// Contents that stand for what is not a regular file.
	fifo     = "<fifo>"
	dangling = "<dangling>"
)

func calicoPlugin(kubeconfig, settings string) string {
	return fmt.Sprintf("{\n\"type\": \"calico\", %s,\n\"kubernetes\": {\"kubeconfig\": %q}}", settings, kubeconfig)
}

func list(plugins ...string) string {
	return `{"name": "k8s-pod-network", "plugins": [` + strings.Join(plugins, ",") + "]}\n"
}

func calicoList(kubeconfig string) string {
	return list(calicoPlugin(kubeconfig, `"datastore_type": "kubernetes"`), `{"type": "portmap"}`)
}

func multusWith(settings string) string {
	return `{"name": "multus", "type": "multus", "kubeconfig": "/multus", ` + settings + "}"
}

// tree maps paths, absolute or under netDir, to their content.
type tree map[string]string

func (files tree) write(t *testing.T) *host.FS {
	t.Helper()
	root := t.TempDir()
	for path, content := range files {
		if !filepath.IsAbs(path) {
			path = filepath.Join(netDir, path)
		}
		path = filepath.Join(root, path)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		switch {
		case err != nil:
		case content == fifo:
			err = syscall.Mkfifo(path, 0o600)
		case content == dangling:
			err = os.Symlink("/nowhere", path)
		default:
			err = os.WriteFile(path, []byte(content), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return host.New(root)
}

func TestFindFollowsTheActiveConfiguration(t *testing.T) {
	crowd := tree{"zz.conflist": calicoList("/a")}
	for i := range maxFiles {
		crowd[fmt.Sprintf("/etc/cni/multus/net.d/%d.conflist", i)] = flannel
	}
	crowd["00.conf"] = multusWith(`"clusterNetwork": "x", "defaultNetworks": ["/etc/cni/net.d/zz.conflist"]`)

	for name, test := range map[string]struct {
		files tree
		want  []string
	}{
		"no directory":         {tree{}, nil},
		"a kubeconfig alone":   {tree{"calico-kubeconfig": "x"}, nil},
		"a list":               {tree{"10-calico.conflist": calicoList("/a")}, []string{"calico-cni /a"}},
		"a single plugin":      {tree{"10-calico.conf": calicoPlugin("/a", `"name": "n"`)}, []string{"calico-cni /a"}},
		"chained after a peer": {tree{"10.conflist": list(`{"type": "azure-vnet"}`, calicoPlugin("/a", `"mtu": 0`))}, []string{"calico-cni /a"}},
		"CRLF and a BOM":       {tree{"10.conflist": "\ufeff" + strings.ReplaceAll(calicoList("/a"), "\n", "\r\n")}, []string{"calico-cni /a"}},
		"no kubeconfig":        {tree{"10.conflist": calicoList("")}, nil},
		"Flannel comes first":  {tree{"10-flannel.conflist": flannel, "20.conflist": calicoList("/a")}, nil},
		"name before extension": {
			tree{"05.json": calicoPlugin("/a", `"mtu": 0`), "10.conf": calicoPlugin("/b", `"mtu": 0`)}, []string{"calico-cni /a"},
		},
		"a hidden file counts":        {tree{".old.conflist": calicoList("/a"), "10.conflist": calicoList("/b")}, []string{"calico-cni /a"}},
		"disabled by Cilium":          {tree{"00.conflist.cilium_bak": calicoList("/a"), "05.conflist": list(`{"type": "cilium-cni"}`)}, nil},
		"another plugin's own fields": {tree{"10.conflist": list(`{"type": "x", "kubernetes": 1, "delegates": {}, "kubeconfig": "/a"}`)}, nil},
		"a directory is no file":      {tree{"00.conf/x": "", "10.conflist": calicoList("/a")}, []string{"calico-cni /a"}},
		"the second directory":        {tree{"README": "", "/k3s[1]/10.conflist": calicoList("/a")}, []string{"calico-cni /a"}},
		"the first directory wins":    {tree{"10.conflist": flannel, "/k3s[1]/00.conflist": calicoList("/a")}, nil},

		"faults after the active file": {tree{"10.conflist": calicoList("/a"), "20.conf": "{", "30.conf": fifo}, []string{"calico-cni /a"}},
		"faults before it": {
			tree{"01.conf": "{", "02.conf": " ", "03.conf": flannel, "04.conflist": `{"type": "x"}`, "05.conf": dangling, "10.conflist": calicoList("/a")},
			[]string{"calico-cni /a", "skipped malformed 01.conf", "skipped empty 02.conf", "skipped malformed 03.conf", "skipped malformed 04.conflist", "skipped missing 05.conf"},
		},
		"nothing valid":       {tree{"10.conflist": calicoList("/a")[:40]}, []string{"failing malformed 10.conflist"}},
		"a mistyped setting":  {tree{"10.conflist": list(`{"type": "calico", "kubernetes": []}`)}, []string{"failing malformed 10.conflist"}},
		"a FIFO may be first": {tree{"00.conf": "{", "01.conf": fifo, "10.conflist": calicoList("/a")}, []string{"skipped malformed 00.conf", "unknown unreadable 01.conf"}},
		"a huge file":         {tree{"10.conflist": calicoList("/a") + strings.Repeat(" ", maxFileSize)}, []string{"unknown too_large 10.conflist"}},
		"too many files":      {crowd, []string{"multus-cni /multus", "skipped not_visible 00.conf#delegates", "unknown too_large zz.conflist"}},

		"Multus with a list inline": {
			tree{"00.conf": multusWith(`"delegates": [` + calicoList("/a") + "]"), "10.conflist": calicoList("/b")}, []string{"multus-cni /multus", "calico-cni /a"},
		},
		"Multus with plugins inline": {
			tree{"00.conflist": list(multusWith(`"delegates": [` + calicoPlugin("/a", `"mtu": 0`) + "," + calicoPlugin("/b", `"mtu": 0`) + "]"))},
			[]string{"multus-cni /multus", "calico-cni /a"},
		},
		"Multus by file": {
			tree{"00.conf": multusWith(`"clusterNetwork": "/opt/c.conflist", "delegates": [` + calicoList("/b") + "]"), "/opt/c.conflist": calicoList("/a")},
			[]string{"multus-cni /multus", "calico-cni /a"},
		},
		"Multus by directory": {
			tree{"00.conf": multusWith(`"clusterNetwork": "/opt/"`), "/opt/c.conflist": calicoList("/a")}, []string{"multus-cni /multus", "calico-cni /a"},
		},
		"Multus by name": {
			tree{"00.conf": multusWith(`"clusterNetwork": "k8s-pod-network", "confDir": "/opt"`), "/opt/a.conflist": flannel, "/opt/c.conflist": calicoList("/a")},
			[]string{"multus-cni /multus", "calico-cni /a"},
		},
		"the Multus shim": {
			tree{"00.conf": `{"type": "multus-shim", "clusterNetwork": "/host/etc/cni/net.d/10.conflist"}`, "10.conflist": calicoList("/a")}, []string{"calico-cni /a"},
		},
		"a delegate that is gone": {tree{"00.conf": multusWith(`"clusterNetwork": "/etc/cni/net.d/10.conf"`)}, []string{"multus-cni /multus", "failing missing 10.conf"}},
		"a delegate that is not visible": {
			tree{"00.conf": `{"type": "multus-shim", "clusterNetwork": "/host/run/multus/10-ovn.conf"}`}, []string{"skipped not_visible 00.conf#delegates"},
		},
		"Multus delegates to itself": {tree{"00.conf": multusWith(`"clusterNetwork": "/etc/cni/net.d"`)}, []string{"multus-cni /multus"}},
		"too many delegates": {
			tree{"00.conf": multusWith(`"clusterNetwork": "/f.conflist", "defaultNetworks": [` + strings.Repeat(`"/f.conflist",`, maxLookups) + `""]`), "/f.conflist": flannel},
			[]string{"multus-cni /multus", "unknown too_large 00.conf"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			components, results := Find(test.files.write(t), builtInRules(t), netDir, "/k3s[1]")
			var got []string
			for _, c := range components {
				got = append(got, c.Name+" "+c.Identity.Kubeconfig)
				if !strings.Contains(c.Impact, "pod networking is down") || !strings.HasPrefix(c.Fix, "Restart") {
					t.Errorf("%s has impact %q and fix %q", c.Name, c.Impact, c.Fix)
				}
			}
			for _, r := range results {
				got = append(got, fmt.Sprint(r.Status, " ", r.Reason, " ", filepath.Base(r.Target)))
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Error(diff)
			}
			if _, err := config.Merge(components, nil); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestCalicoRulesFollowItsSettings(t *testing.T) {
	const (
		policy = `"policy": {"type": "k8s"}, `
		kdd    = `"datastore_type": "kubernetes", `
		etcd   = `"etcd_endpoints": "https://etcd:2379", `
		ipam   = `"ipam": {"type": "calico-ipam"}`
		node   = "get nodes $(NODE_NAME)"
	)
	canal := []string{"get clusterinformations.crd.projectcalico.org default", "get namespaces", "get pods", "patch pods/status"}
	for name, test := range map[string]struct {
		settings string
		want     []string
	}{
		"Calico": {policy + kdd + ipam, append([]string{
			node, "list ippools.crd.projectcalico.org", "list blockaffinities.crd.projectcalico.org", "update ipamblocks.crd.projectcalico.org",
			"create ipamhandles.crd.projectcalico.org", "get ipamhandles.crd.projectcalico.org",
		}, canal...)},
		"Canal":               {policy + kdd + `"ipam": {"type": "host-local", "subnet": "usePodCidr"}`, append([]string{node}, canal...)},
		"Canal with ranges":   {policy + kdd + `"ipam": {"type": "host-local", "ranges": [[{"subnet": "usePodCidrIPv6"}]]}`, append([]string{node}, canal...)},
		"a fixed subnet":      {policy + `"ipam": {"type": "host-local", "subnet": "10.0.0.0/24"}`, canal},
		"etcd":                {policy + etcd + ipam, []string{"get namespaces", "get pods"}},
		"etcd without policy": {etcd + ipam, nil},
		"the v3 resources":    {kdd + `"calico_api_group": "projectcalico.org/v3"`, []string{"get clusterinformations.projectcalico.org default", "get pods", "patch pods/status"}},
	} {
		t.Run(name, func(t *testing.T) {
			components, _ := Find(tree{"10.conflist": list(calicoPlugin("/a", test.settings))}.write(t), builtInRules(t), netDir)
			if test.want == nil && components != nil {
				t.Errorf("a kubeconfig that is never used is checked: %v", components)
			}
			var got []string
			for _, c := range components {
				for _, rule := range c.Rules {
					for _, request := range rule.Requests() {
						got = append(got, request.String())
					}
				}
			}
			slices.Sort(got)
			if diff := cmp.Diff(slices.Sorted(slices.Values(test.want)), slices.Compact(got)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestErrorsGiveALineAndNoContent(t *testing.T) {
	for content, want := range map[string]string{
		"{\n\"k8s_auth_token\":\nsecret}": "/n.conf is malformed: invalid JSON near line 3",
		`{"type": 123456}`:                `/n.conf is malformed: field "type" has the wrong type`,
		`"secret"`:                        "/n.conf is malformed: expected a JSON object",
	} {
		if _, err := parseFile("/n.conf", []byte(content)); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func builtInRules(t *testing.T) []config.Component {
	t.Helper()
	rules, err := Rules()
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func FuzzFind(f *testing.F) {
	for _, seed := range []string{
		flannel, calicoList("a"), calicoPlugin("/a", `"ipam": {"type": "calico-ipam"}`), "null",
		multusWith(`"delegates": [null, ` + calicoList("/a") + "]"), multusWith(`"clusterNetwork": "../..", "defaultNetworks": ["x"]`),
	} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, content string, isList bool) {
		name := "10.conf"
		if isList {
			name += "list"
		}
		components, results := Find(tree{name: content}.write(t), builtInRules(t), netDir)
		seen := map[string]bool{}
		for _, c := range components {
			if seen[c.Name] || !filepath.IsAbs(c.Identity.Kubeconfig) || len(c.Rules) == 0 {
				t.Errorf("repeated or incomplete: %+v", c)
			}
			seen[c.Name] = true
		}
		for _, r := range results {
			if seen[r.Target] || r.Reason == "" || r.Message == "" {
				t.Errorf("repeated or incomplete: %+v", r)
			}
			seen[r.Target] = true
		}
	})
}
