//go:build e2e

package lab

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"

	"k8s.io/client-go/rest"
)

// APIServer is one kube-apiserver. It keeps its port through restarts.
type APIServer struct {
	// Address is host:port.
	Address string
	URL     string
	LogPath string

	cluster *Cluster
	flags   []string
	process *Process
}

func (c *Cluster) newAPIServer(port int, flags []string) *APIServer {
	s := &APIServer{
		Address: loopback(port),
		URL:     "https://" + loopback(port),
		LogPath: filepath.Join(c.Dir, fmt.Sprintf("kube-apiserver-%d.log", port)),
		cluster: c,
		flags:   override(flags, []string{"--secure-port=" + strconv.Itoa(port)}),
	}
	c.apiServers = append(c.apiServers, s)
	return s
}

// AddAPIServer starts another server on the same etcd, with the first one's
// flags and then these.
func (c *Cluster) AddAPIServer(ctx context.Context, flags ...string) (*APIServer, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	s := c.newAPIServer(port, c.API.flags)
	if err := s.Restart(ctx, flags...); err != nil {
		return nil, err
	}
	return s, nil
}

// Process returns the server's process, to pause it or read its CPU time.
// Restart replaces it.
func (s *APIServer) Process() *Process { return s.process }

// Kill ends the server at once, as a crash does.
func (s *APIServer) Kill() {
	if s.process != nil {
		s.process.Kill()
	}
}

// Restart kills the server if it runs, starts it and waits for /readyz. The
// flags, as --name=value, replace those of the same name from now on.
func (s *APIServer) Restart(ctx context.Context, flags ...string) error {
	s.Kill()
	c := s.cluster
	s.flags = override(s.flags, flags)
	if s == c.API {
		if err := c.writeManifest("kube-apiserver", s.flags); err != nil {
			return err
		}
	}
	process, err := c.startComponent("kube-apiserver", override(c.thriftyFlags(), s.flags), s.LogPath)
	if err != nil {
		return err
	}
	s.process = process
	return process.WaitUntil(ctx, s.ready)
}

// ready must work whatever a scenario broke, so it does not verify the serving
// certificate, and asks anonymously if the admin's certificate is refused.
func (s *APIServer) ready(ctx context.Context) error {
	config := s.cluster.Config()
	config.Host, config.CAData, config.Insecure = s.URL, nil, true
	err := request(ctx, config, http.MethodGet, "/readyz", nil, nil)
	if hasStatus(err, http.StatusUnauthorized) {
		return request(ctx, rest.AnonymousClientConfig(config), http.MethodGet, "/readyz", nil, nil)
	}
	return err
}

func (c *Cluster) startComponent(name string, flags []string, logPath string) (*Process, error) {
	path, err := kubernetesTool(c.Version, name)
	if err != nil {
		return nil, err
	}
	return StartProcess(Command{Path: path, Args: flags, Env: Thrift(), LogPath: logPath})
}

func (c *Cluster) startEtcd(ctx context.Context) error {
	path, err := Tool("etcd")
	if err != nil {
		return err
	}
	flags, log := override(c.etcdFlags(), thriftyEtcdFlags()), filepath.Join(c.Dir, "etcd.log")
	c.Etcd, err = StartProcess(Command{Path: path, Args: flags, Env: Thrift(), LogPath: log})
	if err != nil {
		return err
	}
	metrics := &rest.Config{Host: "http://" + loopback(c.ports.etcdMetrics)}
	return c.Etcd.WaitUntil(ctx, func(ctx context.Context) error {
		return request(ctx, metrics, http.MethodGet, "/health", nil, nil)
	})
}

const controllerManagerLease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"

// StartControllerManager starts or restarts kube-controller-manager, with
// flags that replace kubeadm's of the same name, and waits until it leads. If
// it never does, c.ControllerManager still has its log and exit status.
func (c *Cluster) StartControllerManager(ctx context.Context, flags ...string) error {
	c.StopControllerManager()
	// Otherwise the new process waits 15 seconds for the old one's lease.
	if err := c.request(ctx, http.MethodDelete, controllerManagerLease, nil, nil); err != nil && !hasStatus(err, http.StatusNotFound) {
		return err
	}
	const name = "kube-controller-manager"
	flags = override(c.controllerManagerFlags(), flags)
	if err := c.writeManifest(name, flags); err != nil {
		return err
	}
	process, err := c.startComponent(name, flags, filepath.Join(c.Dir, name+".log"))
	if err != nil {
		return err
	}
	c.ControllerManager = process
	// Controllers act only once all of them have started, so on a first start
	// these objects also mean that every controller has its service account.
	return process.WaitUntil(ctx, c.exist(
		controllerManagerLease,
		"/api/v1/namespaces/default/serviceaccounts/default",
		"/api/v1/namespaces/default/configmaps/kube-root-ca.crt",
		"/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt",
		"/api/v1/namespaces/kube-public/configmaps/kube-root-ca.crt",
	))
}

// StopControllerManager kills it, and leaves its lease to go stale.
func (c *Cluster) StopControllerManager() {
	if c.ControllerManager != nil {
		c.ControllerManager.Kill()
	}
}
