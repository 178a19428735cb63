package profile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

// Distribution says where one way of installing Kubernetes keeps its files.
// Wherever a path must exist, it may be a glob.
type Distribution struct {
	Name string `yaml:"-"`
	// Detect holds when every file of any one list exists, and none of Unless.
	Detect [][]string `yaml:"detect"`
	Unless []string   `yaml:"unless"`
	// AlsoUnder is a directory that some hosts put before /etc/kubernetes. It
	// makes a second Distribution of the same name.
	AlsoUnder string `yaml:"alsoUnder"`
	// Bootstrap is the kubeconfig with which a kubelet joins. It is never opened.
	Bootstrap string `yaml:"bootstrap"`
	// KubeletFlags are files that may hold the kubelet's --hostname-override.
	KubeletFlags []string `yaml:"kubeletFlags"`
	// CNI are the directories of network configuration.
	CNI []string `yaml:"cni"`
	// ControlPlaneDir, when set, must be visible for a control-plane component to
	// count. A worker agent's mounts show the manifests too, but not their files.
	ControlPlaneDir string `yaml:"controlPlaneDir"`
	// WorkerMark is a file that only a worker has. Where it exists, any
	// control-plane files are leftovers.
	WorkerMark string `yaml:"workerMark"`
	// Balancer is the port of a local load balancer in front of the API servers.
	Balancer string `yaml:"balancer"`
	// RenewedBy is what renews the control plane's leaf certificates automatically. RenewedWith is how a
	// person renews a leaf certificate.
	RenewedBy   string `yaml:"renewedBy"`
	RenewedWith string `yaml:"renewedWith"`
	// Reads is what [Distribution.Mounts] lists. A directory ends in a slash.
	Reads struct {
		Worker       []string `yaml:"worker"`
		ControlPlane []string `yaml:"controlPlane"`
		// Certificates is set where any user can read the control plane's certificates, and none of its keys.
		Certificates []string `yaml:"certificates"`
	} `yaml:"reads"`
	// Keys are the signing keys and administrators' credentials, which no default agent may be able to read.
	Keys       []string        `yaml:"keys"`
	Components []HostComponent `yaml:"components"`
	// Cluster is for the cluster scope.
	Cluster Traits `yaml:"cluster"`
}

// Traits say how to recognize a distribution in the API, and how it differs there.
type Traits struct {
	// Any one of these identifies it: a part of the API server's version, or a key on a Node.
	Version         string   `yaml:"version"`
	NodeLabels      []string `yaml:"nodeLabels"`
	NodeAnnotations []string `yaml:"nodeAnnotations"`
	// Provider is the managed service that runs the control plane, if any.
	Provider string `yaml:"provider"`
	// OwnRenewal is set where kubelets need no binding to get new certificates.
	OwnRenewal bool `yaml:"ownRenewal"`
	// KubeletUser is set where all kubelets log in as the same user.
	KubeletUser string `yaml:"kubeletUser"`
	// HostDecides lists the name resolvers that do not work on this distribution, because only a host's files
	// have the name.
	HostDecides []config.NameResolver `yaml:"hostDecides"`
}

// HostComponent is a component as a host holds it. Its rules are those of the
// built-in component of its name.
type HostComponent struct {
	config.Component `yaml:",inline"`
	// FoundBy are files that show that the component is on a host. Any one of them is enough, and so is Manifest.
	FoundBy      []string `yaml:"foundBy"`
	ControlPlane bool     `yaml:"controlPlane"`
	// Manifest is its static pod, whose flags override the paths given here.
	Manifest string `yaml:"manifest"`
	// Revision is the manifest of an OpenShift static pod, which says what
	// [CurrentRevision] stands for in the paths given here.
	Revision     string            `yaml:"revision"`
	Certificates []HostCertificate `yaml:"certificates"`
	// Named are certificates that have no default path.
	Named []NamedFile `yaml:"named"`
	// Config are the places of a kubelet's configuration file. The first valid one is used.
	Config []string `yaml:"config"`
	// ReadsOnce is set when only a restart loads what its kubeconfig embeds.
	ReadsOnce *ReadsOnce `yaml:"readsOnce"`
}

// ReadsOnce describes a static pod that does not reload its kubeconfig.
type ReadsOnce struct {
	// Lease is the name of its leader election Lease, in kube-system.
	Lease string `yaml:"lease"`
}

// NamedFile is a certificate that is in use only where a flag names it.
type NamedFile struct {
	// Flag and Key are the component's own flags, without dashes.
	Flag      string       `yaml:"flag"`
	Key       string       `yaml:"key"`
	TrustedBy Flag         `yaml:"trustedBy"`
	Usage     config.Usage `yaml:"usage"`
	// Signer is set for a CA that must be alone in its file. Its key is never opened.
	Signer bool   `yaml:"signer"`
	Impact string `yaml:"impact"`
}

// CurrentRevision stands for the number of an OpenShift revision in a path.
const CurrentRevision = "-pod-current/"

// HostCertificate is a certificate at its default path. An optional one that is missing is left out, unless
// a manifest names it.
type HostCertificate struct {
	config.Certificate `yaml:",inline"`
	// Purpose names an entry of purposes.yaml, which fills in what is not set here.
	Purpose string `yaml:"purpose"`
	// Unless is a file that is used instead wherever it exists.
	Unless string `yaml:"unless"`
	Flags  Flags  `yaml:"-"`
}

// Flags are those that decide a certificate's fields.
type Flags struct {
	Source      Flag `yaml:"source"`
	Key         Flag `yaml:"key"`
	TrustedBy   Flag `yaml:"trustedBy"`
	CommonNames Flag `yaml:"commonNames"`
	// Names hold addresses, URLs or Service ranges that it must be valid for.
	Names []Flag `yaml:"names"`
	// Port is the flag with the port at which the certificate is served.
	Port Flag `yaml:"port"`
}

// Flag is "--name" for a component's own flag, or "component --name".
type Flag string

// Split returns whose flag f is, and its name without dashes.
func (f Flag) Split(own string) (component, name string) {
	component, name, _ = strings.Cut(string(f), "--")
	return cmp.Or(strings.TrimSpace(component), own), name
}

// purpose is what a kind of certificate has in common on all distributions.
type purpose struct {
	Name   string       `yaml:"name"`
	Usage  config.Usage `yaml:"usage"`
	Names  []string     `yaml:"names"`
	Impact string       `yaml:"impact"`
	Flags  Flags        `yaml:"flags"`
}

// DistributionNames lists the distributions, the most specific first. If two fit
// a host equally well, the earlier one is chosen.
func DistributionNames() []string {
	return []string{
		"openshift", "talos", "aks", "gke", "bottlerocket", "eks", "rke2", "k3s", "k0s", "microk8s", "rke1",
		"kubeadm", "generic",
	}
}

// Distributions returns every layout, in the order of DistributionNames.
func Distributions() ([]Distribution, error) {
	purposes, err := load[[]purpose]("purposes.yaml")
	if err != nil {
		return nil, err
	}
	var all []Distribution
	for _, name := range DistributionNames() {
		data, err := files.ReadFile(distributionFile(name))
		if err != nil {
			return nil, fmt.Errorf("read built-in distributions: %w", err)
		}
		d, err := parseDistribution(name, data, purposes)
		if err != nil {
			return nil, err
		}
		all = append(all, d)
		if prefix := d.AlsoUnder; prefix != "" {
			moved := bytes.ReplaceAll(data, []byte("/etc/kubernetes"), []byte(prefix+"/etc/kubernetes"))
			if d, err = parseDistribution(name, moved, purposes); err != nil {
				return nil, err
			}
			all = append(all, d)
		}
	}
	return all, nil
}

func parseDistribution(name string, data []byte, purposes []purpose) (Distribution, error) {
	d := Distribution{Name: name}
	if err := decode(distributionFile(name), data, &d); err != nil {
		return d, err
	}
	for _, component := range d.Components {
		for i := range component.Certificates {
			c := &component.Certificates[i]
			if c.Purpose == "" {
				continue
			}
			j := slices.IndexFunc(purposes, func(p purpose) bool { return p.Name == c.Purpose })
			if j < 0 {
				return d, fmt.Errorf("%s: unknown purpose %q", component.Origin, c.Purpose)
			}
			p := purposes[j]
			c.Usage, c.Impact, c.Flags = cmp.Or(c.Usage, p.Usage), cmp.Or(c.Impact, p.Impact), p.Flags
			c.Names = slices.Concat(p.Names, c.Names)
		}
	}
	return d, nil
}

// HostComponentNames lists the components of all distributions, with repeats.
// It decodes only the names, which costs far less than Distributions.
func HostComponentNames() ([]string, error) {
	var names []string
	for _, name := range DistributionNames() {
		var d struct{ Components []struct{ Name string } }
		data, err := files.ReadFile(distributionFile(name))
		if err = errors.Join(err, yaml.Unmarshal(data, &d)); err != nil {
			return nil, fmt.Errorf("read built-in distributions: %w", err)
		}
		for _, component := range d.Components {
			names = append(names, component.Name)
		}
	}
	return names, nil
}

func distributionFile(name string) string { return "distributions/" + name + ".yaml" }

// HostnameFile is the last source of the node's name.
const HostnameFile = "/etc/hostname"

// Mount is a host path that the node scope reads. Not every host has it.
type Mount struct {
	Path string
	// IsFile marks a file whose directory holds too much to be mounted.
	IsFile bool
}

// Mounts lists what an agent must see to detect d and to check a worker or a
// control-plane node. It leaves out HostnameFile, since a pod is given its node's name.
func (d Distribution) Mounts(controlPlane bool) []Mount {
	paths := slices.Clone(d.Reads.Worker)
	if controlPlane {
		paths = append(paths, d.Reads.ControlPlane...)
	}
	for _, dir := range d.CNI {
		paths = append(paths, dir+"/")
	}
	// A directory sorts just before all that it holds.
	slices.Sort(paths)
	var mounts []Mount
	for _, path := range paths {
		if last := len(mounts) - 1; last < 0 || !strings.HasPrefix(path, mounts[last].Path+"/") {
			path, isDir := strings.CutSuffix(path, "/")
			mounts = append(mounts, Mount{Path: path, IsFile: !isDir})
		}
	}
	return mounts
}
