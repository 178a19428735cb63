package profile

import (
	"path"
	"slices"
	"strings"
	"testing"
)

func distributions(t *testing.T) []Distribution {
	t.Helper()
	all, err := Distributions()
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestEveryDistributionFileIsListed(t *testing.T) {
	entries, err := files.ReadDir("distributions")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if !slices.Contains(DistributionNames(), strings.TrimSuffix(entry.Name(), ".yaml")) {
			t.Errorf("%s is not among DistributionNames", entry.Name())
		}
	}
}

func TestProfilesKeepToWhatDiscoveryAssumes(t *testing.T) {
	for _, d := range distributions(t) {
		if first := d.Components[0]; first.Name != "kubelet" || first.Identity == nil || first.Identity.Kubeconfig == "" {
			t.Errorf("%s does not start with a kubelet that has a kubeconfig", d.Name)
		}
		for _, component := range d.Components {
			if component.Identity != nil && strings.Contains(component.Identity.Kubeconfig, "admin") {
				t.Errorf("%s logs in as an administrator", component.Origin)
			}
			for _, c := range component.Certificates {
				if c.Fix == "" && component.Fix == "" {
					t.Errorf("%s: %s%s has no fix", component.Origin, c.File, c.Kubeconfig)
				}
				for _, signer := range []string{"ca.key", "ca-key", "sa.key", "service.", "service-account", "signer"} {
					if strings.Contains(c.Key, signer) {
						t.Errorf("%s opens %s", component.Origin, c.Key)
					}
				}
			}
		}
	}
}

func TestMountsShowEveryFileAndNoPods(t *testing.T) {
	forbidden := []string{
		"/run", "/var/run", "/var/lib/kubelet/pods", "/var/lib/k0s/kubelet/pods",
		"/var/lib/rancher/k3s/agent/containerd", "/var/lib/rancher/rke2/agent/containerd",
	}
	for _, d := range distributions(t) {
		for _, controlPlane := range []bool{false, true} {
			mounts := d.Mounts(controlPlane)
			shows := func(file string) bool {
				return slices.ContainsFunc(mounts, func(m Mount) bool {
					return m.Path == file || (!m.IsFile && strings.HasPrefix(file, m.Path+"/"))
				})
			}
			if i := slices.IndexFunc(forbidden, shows); i >= 0 {
				t.Errorf("%s mounts %s", d.Name, forbidden[i])
			}
			if i := slices.IndexFunc(d.Keys, shows); i >= 0 && !controlPlane {
				t.Errorf("%s shows a worker %s", d.Name, d.Keys[i])
			}
			needed := []string{d.Bootstrap}
			for _, dir := range d.CNI {
				needed = append(needed, path.Join(dir, "10.conf"))
			}
			if controlPlane {
				needed = slices.Concat(needed, d.Unless, slices.Concat(d.Detect...))
			}
			for _, component := range d.Components {
				if !controlPlane && component.ControlPlane {
					continue
				}
				needed = slices.Concat(needed, component.FoundBy, []string{component.Manifest, component.Revision})
				for _, c := range component.Certificates {
					needed = append(needed, c.File, c.Kubeconfig, c.Key)
					// On a worker, only a CA that no absent component decides is read.
					if c.TrustedBy != nil && (controlPlane || c.Flags.TrustedBy == "") {
						needed = append(needed, c.TrustedBy.File)
					}
				}
			}
			for _, file := range needed {
				// A worker may lack these, so they cannot be mounted alone, and their directories hold too much.
				isLeftOut := !controlPlane && (file == "/var/lib/k0s/pki/ca.crt" || strings.HasSuffix(file, "admin.conf") ||
					strings.HasSuffix(file, "/kube-kubelet-*.pem") || strings.HasSuffix(file, "/pod-manifests/kube-proxy.yaml"))
				if file != "" && !isLeftOut && !shows(file) {
					t.Errorf("%s, control plane %t: no mount shows %s", d.Name, controlPlane, file)
				}
			}
		}
	}
}
