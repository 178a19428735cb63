//go:build e2e

// Package lab runs a real Kubernetes control plane on loopback, set up as
// kubeadm sets it up, for the scenarios, the demo and the benchmarks.
//
// Clusters of one version share their CAs and keys, which take seconds to
// make. A scenario that needs a foreign CA must make its own.
package lab

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"
)

const (
	// DefaultVersion is the Kubernetes version that runs unless another is asked for.
	DefaultVersion = "1.34.3"
	// NodeName names the one Node, whose files are under Cluster.HostRoot.
	NodeName = "node-1"
)

// Options choose what Start starts.
type Options struct {
	// Version defaults to $LAB_KUBERNETES_VERSION, then to DefaultVersion.
	Version string
	// ControllerManager also starts kube-controller-manager.
	ControllerManager bool
	// APIServerFlags, as --name=value, replace kubeadm's flags of the same name.
	APIServerFlags []string
}

// Cluster is a running control plane. Methods that start or stop its
// processes must not be called concurrently.
type Cluster struct {
	Version string
	// Dir holds all of the cluster's files, and is removed by Close.
	Dir string
	// HostRoot mirrors the file system of a kubeadm control-plane node. The
	// servers read their files from it.
	HostRoot string
	// Kubeconfig is the file of an admin in system:masters, outside HostRoot.
	Kubeconfig string

	API  *APIServer
	Etcd *Process
	// ControllerManager is nil until it is first started.
	ControllerManager *Process

	admin      *rest.Config
	apiServers []*APIServer
	ports      ports
}

type ports struct {
	api, etcd, etcdPeer, etcdMetrics, controllerManager int
}

// Start returns a cluster that is ready for use. The context bounds only the
// start: the cluster runs until Close, or until this process ends.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	c := &Cluster{Version: cmp.Or(opts.Version, os.Getenv("LAB_KUBERNETES_VERSION"), DefaultVersion)}
	if err := checkInstalled(c.Version); err != nil {
		return nil, err
	}
	var err error
	if c.Dir, err = newDir(); err != nil {
		return nil, err
	}
	c.HostRoot = filepath.Join(c.Dir, "host")
	if err := c.start(ctx, opts); err != nil {
		c.Close()
		return nil, fmt.Errorf("start Kubernetes %s: %w", c.Version, err)
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, opts Options) (err error) {
	p := &c.ports
	for _, port := range []*int{&p.api, &p.etcd, &p.etcdPeer, &p.etcdMetrics, &p.controllerManager} {
		if *port, err = FreePort(); err != nil {
			return err
		}
	}
	c.API = c.newAPIServer(p.api, c.apiServerFlags())
	if err := c.writeHost(ctx); err != nil {
		return err
	}
	if err := c.createAdmin(); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	if err := c.API.Restart(ctx, opts.APIServerFlags...); err != nil {
		return err
	}
	if err := c.bootstrap(ctx); err != nil {
		return err
	}
	if opts.ControllerManager {
		return c.StartControllerManager(ctx)
	}
	return nil
}

// Close kills the cluster's processes and removes its files.
func (c *Cluster) Close() error {
	c.StopControllerManager()
	for _, server := range c.apiServers {
		server.Kill()
	}
	if c.Etcd != nil {
		c.Etcd.Kill()
	}
	return os.RemoveAll(c.Dir)
}

// Minor returns the 34 of 1.34.3.
func (c *Cluster) Minor() int {
	return int(version.MustParseSemantic(c.Version).Minor())
}

// HostPath returns where a path on the node, such as /etc/kubernetes, really is.
func (c *Cluster) HostPath(path string) string {
	return filepath.Join(c.HostRoot, path)
}

// Upgrade restarts the running API servers and controller-manager at another
// version, on the same etcd, ports and certificates.
func (c *Cluster) Upgrade(ctx context.Context, version string) error {
	if err := checkInstalled(version); err != nil {
		return err
	}
	hadControllerManager := c.ControllerManager.running()
	c.StopControllerManager()
	c.Version = version
	for _, server := range c.apiServers {
		if server != c.API && !server.process.running() {
			continue
		}
		if err := server.Restart(ctx); err != nil {
			return err
		}
	}
	if err := c.writeManifests(); err != nil {
		return err
	}
	if err := c.configure(ctx); err != nil {
		return err
	}
	if hadControllerManager {
		return c.StartControllerManager(ctx)
	}
	return nil
}

func loopback(port int) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
}
