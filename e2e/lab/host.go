//go:build e2e

package lab

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
)

// Paths on the node.
const (
	kubernetesDir = "/etc/kubernetes"
	pkiDir        = "/etc/kubernetes/pki"
	kubeletPKIDir = "/var/lib/kubelet/pki"
	kubeletClient = "/var/lib/kubelet/pki/kubelet-client-current.pem"
)

// writeHost fills HostRoot with what kubeadm and the kubelet leave on a node.
func (c *Cluster) writeHost(ctx context.Context) error {
	if err := c.restoreCredentials(ctx); err != nil {
		return err
	}
	kubeconfigs, err := fs.Glob(os.DirFS(c.HostPath(kubernetesDir)), "*.conf")
	if err != nil {
		return err
	}
	for _, name := range kubeconfigs {
		if err := c.localizeKubeconfig(name); err != nil {
			return err
		}
	}
	return errors.Join(c.writeManifests(), writeFile(c.HostPath("/etc/hostname"), []byte(NodeName+"\n"), 0o644))
}

// restoreCredentials copies certificates, keys and kubeconfigs from a per-user
// cache. It is renewed often enough that they always look newly issued.
func (c *Cluster) restoreCredentials(ctx context.Context) error {
	userCache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	cache := filepath.Join(userCache, "kube-auth-exporter", "credentials", c.Version)
	if Thrifty() {
		cache += "-ecdsa"
	}
	if err := os.MkdirAll(filepath.Dir(cache), 0o700); err != nil {
		return err
	}
	lock, err := os.Create(cache + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}

	if info, err := os.Stat(cache); err == nil && time.Since(info.ModTime()).Abs() < 12*time.Hour {
		return copyTree(cache, c.HostRoot)
	}
	if err := c.generateCredentials(ctx); err != nil {
		return err
	}
	// Renamed into place, so that an interrupted copy is never taken for a cache.
	partial := cache + ".partial"
	if err := errors.Join(os.RemoveAll(cache), os.RemoveAll(partial), copyTree(c.HostRoot, partial)); err != nil {
		return err
	}
	return os.Rename(partial, cache)
}

func (c *Cluster) generateCredentials(ctx context.Context) error {
	// An API server opens a connection to etcd for each resource, and with RSA
	// keys those handshakes are much of what a start costs.
	ecdsa := "encryptionAlgorithm: ECDSA-P256\n"
	if c.Minor() < 31 {
		ecdsa = "featureGates: {PublicKeysECDSA: true}\n"
	}
	names := []string{"etcd-ca", "etcd-server", "apiserver-etcd-client"}
	if Thrifty() {
		// Each run of the exporter has a dozen handshakes with the API server. The CA's key is still RSA.
		if err := c.kubeadm(ctx, "certs", "ca"); err != nil {
			return err
		}
		names = append(names, "apiserver")
	}
	for _, name := range names {
		if err := c.kubeadmWith(ctx, ecdsa, "certs", name); err != nil {
			return err
		}
	}
	if err := c.kubeadm(ctx, "certs", "all"); err != nil {
		return err
	}
	if err := c.kubeadm(ctx, "kubeconfig", "all", "--kubeconfig-dir="+c.HostPath(kubernetesDir)); err != nil {
		return err
	}
	// The function with which a kubelet makes its own serving certificate.
	cert, key, err := certutil.GenerateSelfSignedCertKey(NodeName, nil, nil)
	if err != nil {
		return err
	}
	return errors.Join(
		writeFile(c.HostPath(kubeletPKIDir+"/kubelet.crt"), cert, 0o644),
		writeFile(c.HostPath(kubeletPKIDir+"/kubelet.key"), key, 0o600),
	)
}

// localizeKubeconfig points one of kubeadm's kubeconfigs at this cluster's port.
func (c *Cluster) localizeKubeconfig(name string) error {
	path := c.HostPath(kubernetesDir + "/" + name)
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return err
	}
	current := config.Contexts[config.CurrentContext]
	config.Clusters[current.Cluster].Server = c.API.URL
	if name == "kubelet.conf" {
		if err := c.moveToKubeletStore(config.AuthInfos[current.AuthInfo]); err != nil {
			return err
		}
	}
	return clientcmd.WriteToFile(*config, path)
}

// moveToKubeletStore does what a kubelet's first start and kubeadm's
// kubelet-finalize phase do. As on a real node, the link is absolute, so it
// resolves only for a reader that treats HostRoot as the root.
func (c *Cluster) moveToKubeletStore(auth *clientcmdapi.AuthInfo) error {
	dated := kubeletPKIDir + "/kubelet-client-" + time.Now().Format("2006-01-02-15-04-05") + ".pem"
	pem := slices.Concat(auth.ClientCertificateData, auth.ClientKeyData)
	*auth = clientcmdapi.AuthInfo{ClientCertificate: kubeletClient, ClientKey: kubeletClient}
	return errors.Join(writeFile(c.HostPath(dated), pem, 0o600), os.Symlink(dated, c.HostPath(kubeletClient)))
}

func (c *Cluster) writeManifests() error {
	return errors.Join(
		c.writeManifest("etcd", c.etcdFlags()),
		c.writeManifest("kube-apiserver", c.API.flags),
		c.writeManifest("kube-controller-manager", c.controllerManagerFlags()),
		c.writeManifest("kube-scheduler", c.leaderFlags("scheduler.conf")),
	)
}

// writeManifest records a component's flags as a static pod, with paths as the
// node would see them. Nothing runs the pod.
func (c *Cluster) writeManifest(name string, flags []string) error {
	command := []string{name}
	for _, flag := range flags {
		command = append(command, strings.ReplaceAll(flag, c.HostRoot, ""))
	}
	image := name + ":v" + c.Version
	if name == "etcd" {
		image = name
	}
	manifest, err := runtime.Encode(json.NewSerializerWithOptions(json.DefaultMetaFactory, nil, nil, json.SerializerOptions{Yaml: true}), &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: metav1.NamespaceSystem,
			Labels: map[string]string{"component": name, "tier": "control-plane"},
		},
		Spec: corev1.PodSpec{
			HostNetwork: true,
			Containers: []corev1.Container{{
				Name: name, Image: image, Command: command,
				VolumeMounts: []corev1.VolumeMount{{Name: "k8s-certs", MountPath: pkiDir, ReadOnly: true}},
			}},
			Volumes: []corev1.Volume{{
				Name:         "k8s-certs",
				VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: pkiDir}},
			}},
		},
	})
	if err != nil {
		return err
	}
	return writeFile(c.HostPath(kubernetesDir+"/manifests/"+name+".yaml"), manifest, 0o600)
}

// copyTree keeps each file's mode, which os.CopyFS does not.
func copyTree(from, to string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		data, err := os.ReadFile(filepath.Join(from, path))
		if err != nil {
			return err
		}
		return writeFile(filepath.Join(to, path), data, info.Mode())
	})
}

func writeFile(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, mode)
}
