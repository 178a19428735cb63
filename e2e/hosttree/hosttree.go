//go:build e2e

// Package hosttree writes the files that each Kubernetes distribution leaves on
// a node, with credentials that a lab's API server accepts.
//
// The layouts follow the distributions' source and manuals, and share nothing
// with the exporter's profiles, so that each checks the other. They depart from
// a real host in one way: every address is the lab's, and so is the certificate
// of every API server.
package hosttree

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
)

// Distribution names a layout.
type Distribution string

// The layouts. RKE1Opt is RKE1 on Flatcar and its relatives, under /opt/rke.
const (
	Kubeadm      Distribution = "kubeadm"
	Kubespray    Distribution = "kubespray"
	RKE1         Distribution = "rke1"
	RKE1Opt      Distribution = "rke1-opt"
	RKE2         Distribution = "rke2"
	K3s          Distribution = "k3s"
	OpenShift    Distribution = "openshift"
	Talos        Distribution = "talos"
	K0s          Distribution = "k0s"
	MicroK8s     Distribution = "microk8s"
	Bottlerocket Distribution = "bottlerocket"
	EKS          Distribution = "eks"
	GKE          Distribution = "gke"
	AKS          Distribution = "aks"
)

// Role is what a node is for.
type Role string

// The roles. A managed distribution has only workers.
const (
	Worker       Role = "worker"
	ControlPlane Role = "control-plane"
)

type layout struct {
	write   func(*builder)
	grants  []grant
	managed bool
}

func layoutOf(t testing.TB, distribution Distribution) layout {
	t.Helper()
	var (
		renew  = grant{"system:certificates.k8s.io:certificatesigningrequests:selfnodeclient", "Group", "system:nodes"}
		calico = grant{"calico-cni-plugin", "User", "system:serviceaccount:kube-system:calico-cni-plugin"}
		canal  = grant{"canal", "User", "system:serviceaccount:kube-system:canal"}
		rke    = []grant{canal, {"system:node", "Group", "system:nodes"}, {"proxy-clusterrole-kubeapiserver", "User", "kube-apiserver"}}
		// The trees are those of 1.29 and later, whatever the lab's version.
		kubeadm = []grant{renew, calico, {"cluster-admin", "Group", "kubeadm:cluster-admins"}}
	)
	found, ok := map[Distribution]layout{
		Kubeadm:      {write: (*builder).kubeadm, grants: kubeadm},
		Kubespray:    {write: (*builder).kubespray, grants: kubeadm},
		RKE1:         {write: func(b *builder) { b.rke1("") }, grants: rke},
		RKE1Opt:      {write: func(b *builder) { b.rke1("/opt/rke") }, grants: rke},
		RKE2:         {write: (*builder).rke2, grants: []grant{canal}},
		K3s:          {write: (*builder).k3s},
		OpenShift:    {write: (*builder).openShift, grants: []grant{renew, {"system:kubelet-api-admin", "User", "system:kube-apiserver"}}},
		Talos:        {write: (*builder).talos, grants: []grant{renew}},
		K0s:          {write: (*builder).k0s, grants: []grant{renew}},
		MicroK8s:     {write: (*builder).microK8s},
		Bottlerocket: {write: (*builder).bottlerocket, managed: true},
		EKS:          {write: (*builder).eks, managed: true},
		GKE:          {write: (*builder).gke, managed: true},
		AKS:          {write: (*builder).aks, grants: []grant{renew}, managed: true},
	}[distribution]
	if !ok {
		t.Fatalf("no layout for distribution %q", distribution)
	}
	return found
}

// Tree is a host's file system. Its paths are as the host sees them.
type Tree struct {
	// Root is the directory to give as --host.root.
	Root string
	// Logins are the components that log in with a kubeconfig of this host.
	Logins []string
	// Plugins are those that log in through an exec plugin.
	Plugins []string
	// InUse has the certificates on which the node depends, by file.
	InUse map[string]*x509.Certificate
	// Leftovers has expired certificates that nothing reads, by file.
	Leftovers map[string]*x509.Certificate

	leaves map[string]leaf
}

// leaf is what it takes to write a certificate anew.
type leaf struct {
	subject subject
	issuer  *keyPair
	write   func(*keyPair)
}

// Build writes a healthy node's files under dir. Its credentials can do their
// jobs while cluster.Grant holds for the same distribution.
func Build(t testing.TB, dir string, distribution Distribution, role Role, cluster *Cluster) *Tree {
	t.Helper()
	l := layoutOf(t, distribution)
	if l.managed && role != Worker {
		t.Fatalf("%s has no %s nodes", distribution, role)
	}
	b := &builder{t: t, Cluster: cluster, controlPlane: role == ControlPlane, life: year, tree: &Tree{
		Root: dir, InUse: map[string]*x509.Certificate{}, Leftovers: map[string]*x509.Certificate{}, leaves: map[string]leaf{},
	}}
	b.text("/etc/hostname", node+"\n")
	l.write(b)
	return b.tree
}

// Expire replaces the leaf in a file with one that ended yesterday.
func (tree *Tree) Expire(t testing.TB, path string) {
	t.Helper()
	l := tree.leaf(t, path)
	l.write(l.issuer.issue(t, l.subject, ended()))
}

// MakeForeign replaces the leaf in a file with one from a CA that nothing trusts.
func (tree *Tree) MakeForeign(t testing.TB, path string) {
	t.Helper()
	l := tree.leaf(t, path)
	l.write(newCA(t, "another-cluster", 10*year).issue(t, l.subject, aged(year)))
}

// Remove deletes a file, or the link of that name.
func (tree *Tree) Remove(t testing.TB, path string) {
	t.Helper()
	must(t, os.Remove(filepath.Join(tree.Root, path)))
}

func (tree *Tree) leaf(t testing.TB, path string) leaf {
	t.Helper()
	l, ok := tree.leaves[path]
	if !ok {
		t.Fatalf("%s holds no leaf of this tree", path)
	}
	return l
}
