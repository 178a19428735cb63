//go:build e2e

package lab

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
)

// The programs of this file start without a wait for readiness, since a
// scenario may have made that impossible. The caller kills them.

// StartScheduler starts kube-scheduler with kubeadm's flags and credential.
func (c *Cluster) StartScheduler(ctx context.Context, overrides ...string) (*Process, error) {
	const name = "kube-scheduler"
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	flags := append(c.leaderFlags("scheduler.conf"), "--secure-port="+strconv.Itoa(port))
	if c.Minor() < 23 {
		flags = append(flags, "--port=0") // The plain HTTP port, since removed.
	}
	return c.startLeader(ctx, name, override(flags, overrides))
}

// LaunchControllerManager is StartControllerManager without the wait.
func (c *Cluster) LaunchControllerManager(ctx context.Context) (*Process, error) {
	c.StopControllerManager()
	process, err := c.startLeader(ctx, "kube-controller-manager", c.controllerManagerFlags())
	c.ControllerManager = process
	return process, err
}

func (c *Cluster) startLeader(ctx context.Context, name string, flags []string) (*Process, error) {
	// Otherwise the new process waits 15 seconds for the old one's lease.
	err := c.request(ctx, http.MethodDelete, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/"+name, nil, nil)
	if err != nil && !hasStatus(err, http.StatusNotFound) {
		return nil, err
	}
	return c.startComponent(name, flags, filepath.Join(c.Dir, name+".log"))
}

// The kubernetes plugin is set as kubeadm sets it. Nothing is forwarded.
const corefile = `cluster.local:%d {
	bind 127.0.0.1
	errors
	kubernetes cluster.local {
		kubeconfig %s lab
		pods insecure
	}
}
`

// StartCoreDNS serves cluster.local on a loopback port, given a file from WriteKubeconfig.
func (c *Cluster) StartCoreDNS(kubeconfig string, port int) (*Process, error) {
	path := filepath.Join(c.Dir, "Corefile")
	if err := writeFile(path, fmt.Appendf(nil, corefile, port, kubeconfig), 0o600); err != nil {
		return nil, err
	}
	return c.startTool("coredns", "-conf="+path)
}

// StartMetricsServer serves the metrics API on a loopback port, with a
// self-signed certificate. It scrapes each Node's address at kubeletPort.
func (c *Cluster) StartMetricsServer(kubeconfig string, port, kubeletPort int) (*Process, error) {
	return c.startTool("metrics-server",
		"--kubeconfig="+kubeconfig,
		"--authentication-kubeconfig="+kubeconfig,
		"--authorization-kubeconfig="+kubeconfig,
		"--bind-address=127.0.0.1",
		"--secure-port="+strconv.Itoa(port),
		"--cert-dir="+filepath.Join(c.Dir, "metrics-server"),
		"--kubelet-preferred-address-types=InternalIP",
		"--kubelet-port="+strconv.Itoa(kubeletPort),
		"--kubelet-insecure-tls",
		"--metric-resolution=15s",
	)
}

func (c *Cluster) startTool(name string, args ...string) (*Process, error) {
	path, err := Tool(name)
	if err != nil {
		return nil, err
	}
	return StartProcess(Command{Path: path, Args: args, Env: Thrift(), LogPath: filepath.Join(c.Dir, name+".log")})
}
