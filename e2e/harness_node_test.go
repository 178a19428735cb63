//go:build e2e

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// host is a node's file tree that a test may break. No server reads from it.
type host struct {
	root string
	// name is passed as --node.name, unless it is empty.
	name string
}

// copyHost returns a fresh copy of the lab's control-plane node, without etcd's data.
func (c cluster) copyHost(t *testing.T) host {
	t.Helper()
	h := host{root: t.TempDir(), name: lab.NodeName}
	must(t, fs.WalkDir(os.DirFS(c.HostRoot), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if path == "var/lib/etcd" {
			return fs.SkipDir
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case info.IsDir():
			return os.MkdirAll(h.path(path), 0o755)
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := os.Readlink(c.HostPath(path))
			if err != nil {
				return err
			}
			return os.Symlink(target, h.path(path))
		}
		content, err := os.ReadFile(c.HostPath(path))
		if err != nil {
			return err
		}
		return os.WriteFile(h.path(path), content, info.Mode())
	}))
	return h
}

// asWorker strips h to what kubeadm join leaves on a worker, and returns it.
func (h host) asWorker(t *testing.T) host {
	t.Helper()
	kept := map[string][]byte{}
	for _, path := range []string{"/etc/kubernetes/kubelet.conf", "/etc/kubernetes/pki/ca.crt"} {
		kept[path] = h.read(t, path)
	}
	h.remove(t, "/etc/kubernetes")
	must(t, os.MkdirAll(h.path("/etc/kubernetes/manifests"), 0o755))
	for path, content := range kept {
		h.write(t, path, content)
	}
	return h
}

// path returns where a path on the node, such as /etc/kubernetes, really is.
func (h host) path(path string) string {
	return filepath.Join(h.root, path)
}

// read does not resolve an absolute symlink as the node would.
func (h host) read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(h.path(path))
	must(t, err)
	return content
}

// write replaces whatever is at path, a symlink included, in one step.
func (h host) write(t *testing.T, path string, content []byte) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(h.path(path)), 0o755))
	must(t, os.WriteFile(h.path(".partial"), content, 0o600))
	must(t, os.Rename(h.path(".partial"), h.path(path)))
}

func (h host) remove(t *testing.T, path string) {
	t.Helper()
	must(t, os.RemoveAll(h.path(path)))
}

// flags returns those of the node scope on h, and then args.
func (h host) flags(args ...string) []string {
	flags := []string{"--scope=node", "--host.root=" + h.root}
	if h.name != "" {
		flags = append(flags, "--node.name="+h.name)
	}
	return append(flags, args...)
}

func (h host) check(t *testing.T, args ...string) outcome {
	t.Helper()
	return runCheck(t, h.flags(args...)...)
}

func (h host) serve(t *testing.T, args ...string) exporter {
	t.Helper()
	return startExporter(t, h.flags(args...)...)
}
