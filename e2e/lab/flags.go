//go:build e2e

package lab

import (
	"slices"
	"strconv"
	"strings"
)

// In each list, kubeadm's flags come first, and the lab's own after a comment.

func (c *Cluster) etcdFlags() []string {
	pki := c.HostPath(pkiDir + "/etcd")
	client, peer := "https://"+loopback(c.ports.etcd), "https://"+loopback(c.ports.etcdPeer)
	return []string{
		"--advertise-client-urls=" + client,
		"--cert-file=" + pki + "/server.crt",
		"--client-cert-auth=true",
		"--data-dir=" + c.HostPath("/var/lib/etcd"),
		"--initial-advertise-peer-urls=" + peer,
		"--initial-cluster=" + NodeName + "=" + peer,
		"--key-file=" + pki + "/server.key",
		"--listen-client-urls=" + client,
		"--listen-metrics-urls=http://" + loopback(c.ports.etcdMetrics),
		"--listen-peer-urls=" + peer,
		"--name=" + NodeName,
		"--peer-cert-file=" + pki + "/peer.crt",
		"--peer-client-cert-auth=true",
		"--peer-key-file=" + pki + "/peer.key",
		"--peer-trusted-ca-file=" + pki + "/ca.crt",
		"--trusted-ca-file=" + pki + "/ca.crt",
		// For speed: the data is thrown away, and a lone member has no rival.
		"--unsafe-no-fsync=true",
		"--heartbeat-interval=20",
		"--election-timeout=100",
	}
}

// thriftyEtcdFlags cost a start up to half a second. The ticks of a faster heartbeat are most of an idle etcd's work.
func thriftyEtcdFlags() []string {
	if !Thrifty() {
		return nil
	}
	return []string{"--heartbeat-interval=100", "--election-timeout=500"}
}

func (c *Cluster) apiServerFlags() []string {
	pki := c.HostPath(pkiDir)
	return []string{
		"--advertise-address=127.0.0.1",
		"--allow-privileged=true",
		"--authorization-mode=Node,RBAC",
		"--client-ca-file=" + pki + "/ca.crt",
		"--enable-admission-plugins=NodeRestriction",
		"--enable-bootstrap-token-auth=true",
		"--etcd-cafile=" + pki + "/etcd/ca.crt",
		"--etcd-certfile=" + pki + "/apiserver-etcd-client.crt",
		"--etcd-keyfile=" + pki + "/apiserver-etcd-client.key",
		"--etcd-servers=https://" + loopback(c.ports.etcd),
		"--kubelet-client-certificate=" + pki + "/apiserver-kubelet-client.crt",
		"--kubelet-client-key=" + pki + "/apiserver-kubelet-client.key",
		"--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname",
		"--proxy-client-cert-file=" + pki + "/front-proxy-client.crt",
		"--proxy-client-key-file=" + pki + "/front-proxy-client.key",
		"--requestheader-allowed-names=front-proxy-client",
		"--requestheader-client-ca-file=" + pki + "/front-proxy-ca.crt",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-username-headers=X-Remote-User",
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + pki + "/sa.pub",
		"--service-account-signing-key-file=" + pki + "/sa.key",
		"--service-cluster-ip-range=10.96.0.0/12",
		"--tls-cert-file=" + pki + "/apiserver.crt",
		"--tls-private-key-file=" + pki + "/apiserver.key",
		// Stay on loopback, an address that Endpoints may not hold.
		"--bind-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
	}
}

// bulkyMetrics are two thirds of an API server's /metrics, which each run of the exporter fetches for other series.
var bulkyMetrics = []string{
	"apiserver_request_body_size_bytes",
	"apiserver_request_duration_seconds",
	"apiserver_request_filter_duration_seconds",
	"apiserver_request_sli_duration_seconds",
	"apiserver_response_sizes",
	"apiserver_watch_cache_read_wait_seconds",
	"apiserver_watch_events_sizes",
	"etcd_request_duration_seconds",
}

// thriftyFlags spare an API server work that no scenario looks at. Its manifest does not record them.
func (c *Cluster) thriftyFlags() []string {
	if !Thrifty() || c.Minor() < 21 {
		return nil
	}
	return []string{"--disabled-metrics=" + strings.Join(bulkyMetrics, ","), "--enable-priority-and-fairness=false"}
}

func (c *Cluster) controllerManagerFlags() []string {
	pki := c.HostPath(pkiDir)
	flags := append(c.leaderFlags("controller-manager.conf"),
		"--client-ca-file="+pki+"/ca.crt",
		"--cluster-name=kubernetes",
		"--cluster-signing-cert-file="+pki+"/ca.crt",
		"--cluster-signing-key-file="+pki+"/ca.key",
		"--controllers=*,bootstrapsigner,tokencleaner",
		"--requestheader-client-ca-file="+pki+"/front-proxy-ca.crt",
		"--root-ca-file="+pki+"/ca.crt",
		"--service-account-private-key-file="+pki+"/sa.key",
		"--use-service-account-credentials=true",
		// Keep off the real machine's ports and directories, and start quickly.
		"--secure-port="+strconv.Itoa(c.ports.controllerManager),
		"--flex-volume-plugin-dir="+c.HostPath("/usr/libexec/kubernetes/kubelet-plugins/volume/exec"),
		"--kube-api-qps=200",
		"--kube-api-burst=400",
		// No kubelet sends heartbeats, and the Node should stay ready.
		"--node-monitor-grace-period=24h",
	)
	if c.Minor() < 24 {
		flags = append(flags, "--port=0") // The plain HTTP port, since removed.
	}
	return flags
}

// leaderFlags are those that the controller-manager and the scheduler share.
func (c *Cluster) leaderFlags(kubeconfig string) []string {
	path := c.HostPath(kubernetesDir + "/" + kubeconfig)
	return []string{
		"--authentication-kubeconfig=" + path,
		"--authorization-kubeconfig=" + path,
		"--bind-address=127.0.0.1",
		"--kubeconfig=" + path,
		"--leader-elect=true",
	}
}

// override drops the flags that overrides name. Appending would not do: a
// repeated list flag, such as --authorization-mode, adds to the first. The value "-" only drops one.
func override(flags, overrides []string) []string {
	kept := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return slices.ContainsFunc(overrides, func(o string) bool { return o == name || strings.HasPrefix(o, name+"=") })
	})
	return append(kept, slices.DeleteFunc(slices.Clone(overrides), func(o string) bool { return strings.HasSuffix(o, "=-") })...)
}
