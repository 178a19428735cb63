//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func (c cluster) nodeGuards(t *testing.T, auditLog string) {
	t.Run("an exec plugin is never run", c.execPluginIsNeverRun)
	t.Run("a symlink cannot leave the host root", c.symlinksStayInside)
	t.Run("a FIFO or a huge file cannot hang it", c.oddFilesAreRefused)
	t.Run("signing keys and the admin's credential are left alone", func(t *testing.T) { c.powerIsLeftAlone(t, auditLog) })
	t.Run("no key or token is in any output", c.secretsStayOut)
	t.Run("a directory that may not be read says so", c.closedDirectoriesAreTold)
}

// calicoControlPlane returns a healthy host with every kind of file on it.
func (c cluster) calicoControlPlane(t *testing.T) host {
	t.Helper()
	h := c.copyHost(t)
	c.installCalico(t, h, "cni", calicoIPAM)
	return h
}

func (c cluster) execPluginIsNeverRun(t *testing.T) {
	h := c.calicoControlPlane(t)
	trace := filepath.Join(t.TempDir(), "ran")
	script := fmt.Sprintf("#!/bin/sh\n: > '%s'\n", trace)
	plugin := writeFile(t, "plugin", script)
	h.write(t, plugin, []byte(script))
	must(t, errors.Join(os.Chmod(plugin, 0o700), os.Chmod(h.path(plugin), 0o700)))
	for _, path := range []string{hostKubeletConf, hostCNIKubeconfig, "/etc/kubernetes/admin.conf"} {
		h.editUser(t, path, func(user *clientcmdapi.AuthInfo) { *user = execUser(plugin) })
	}
	h.editUser(t, "/etc/kubernetes/scheduler.conf", func(user *clientcmdapi.AuthInfo) { user.Exec = execUser(plugin).Exec })

	got := h.check(t)
	got.require(t, want{check: report.CheckCredential, component: "kubelet", reason: report.ReasonExecPlugin})
	got.require(t, want{check: report.CheckCredential, component: "calico-cni", reason: report.ReasonExecPlugin})
	got.require(t, want{check: report.CheckCredential, component: "kube-scheduler", status: report.OK})
	if _, err := os.Stat(trace); err == nil {
		t.Fatal("the plugin was run")
	}

	c.requireRefused(t, h.path(hostKubeletConf), "/api", "getting credentials")
	_, err := os.Stat(trace)
	must(t, err) // kubectl does run it.
}

func (c cluster) symlinksStayInside(t *testing.T) {
	for name, prefix := range map[string]string{"absolute": "", "relative": strings.Repeat("../", 32)} {
		t.Run(name, func(t *testing.T) {
			h := c.calicoControlPlane(t)
			moved := map[string][]byte{}
			var watches []func() bool
			for _, path := range []string{hostCNIKubeconfig, "/etc/kubernetes/pki/apiserver.crt"} {
				content := h.read(t, path)
				outside := writeFile(t, "outside", string(content))
				moved[outside] = content
				h.remove(t, path)
				must(t, os.Symlink(prefix+outside, h.path(path)))
				h.read(t, path) // To anyone else, the link leads there.
				watches = append(watches, watchOpens(t, outside))
			}
			got := h.check(t)
			got.require(t, want{component: "calico-cni", status: report.Failing, reason: report.ReasonMissing})
			got.require(t, want{target: "apiserver.crt", status: report.Failing, reason: report.ReasonMissing})

			for path, content := range moved {
				h.write(t, path, content)
			}
			h.check(t).requireSilent(t)
			for _, wasOpened := range watches {
				if wasOpened() {
					t.Error("a file outside the host root was opened")
				}
			}
		})
	}
}

func (c cluster) oddFilesAreRefused(t *testing.T) {
	for reason, create := range map[report.Reason]func(path string) error{
		report.ReasonUnreadable: func(path string) error { return syscall.Mkfifo(path, 0o600) },
		report.ReasonTooLarge: func(path string) error {
			return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 64<<30)) // Sparse.
		},
	} {
		// A file that cannot be read hides those that it leads to, so they take turns.
		for kind, paths := range map[string][]string{
			"settings":    {hostKubeletConf, hostCNIConf, "/etc/kubernetes/manifests/kube-apiserver.yaml"},
			"credentials": {hostKubeletPEM, hostCNIKubeconfig},
			"CA":          {hostClusterCA},
		} {
			t.Run(fmt.Sprint(reason, " ", kind), func(t *testing.T) {
				h := c.calicoControlPlane(t)
				for _, path := range paths {
					h.remove(t, path)
					must(t, create(h.path(path)))
				}
				got := h.checkAs(t, nil)
				for _, path := range paths {
					got.require(t, want{status: report.Unknown, reason: reason, says: []string{path}})
				}
				got.requireExit(t, 3)
			})
		}
	}
}

func (c cluster) powerIsLeftAlone(t *testing.T, auditLog string) {
	const adminConf, adminKey = "/etc/kubernetes/admin.conf", "/etc/kubernetes/admin.key"
	h := c.calicoControlPlane(t)
	usableAdmin := writeFile(t, "admin.conf", string(h.read(t, adminConf)))
	h.editUser(t, adminConf, func(user *clientcmdapi.AuthInfo) {
		h.write(t, adminKey, user.ClientKeyData)
		user.ClientKey, user.ClientKeyData = adminKey, nil
	})
	watches := map[string]func() bool{adminKey: watchOpens(t, h.path(adminKey))}
	for _, name := range []string{"ca.key", "front-proxy-ca.key", "etcd/ca.key", "sa.key"} {
		watches[name] = watchOpens(t, h.path("/etc/kubernetes/pki/"+name))
	}
	caWasOpened := watchOpens(t, h.path(hostClusterCA))

	got := h.check(t)
	got.requireSilent(t)
	got.require(t, want{check: report.CheckCertificate, target: adminConf, status: report.OK})
	// With no other credential left, the admin's is at its most tempting.
	h.write(t, adminConf, []byte(readText(t, usableAdmin)))
	for _, path := range []string{hostKubeletPEM, hostCNIKubeconfig, "/etc/kubernetes/scheduler.conf", "/etc/kubernetes/controller-manager.conf"} {
		h.remove(t, path)
	}
	h.check(t).requireExit(t, 2)

	for name, wasOpened := range watches {
		if wasOpened() {
			t.Errorf("%s was opened", name)
		}
	}
	if !caWasOpened() {
		t.Error("the watch missed the opening of the CA's certificate")
	}
	adminRequests := func() []string {
		return regexp.MustCompile(`"username":"kubernetes-(super-)?admin".*`).FindAllString(readText(t, auditLog), -1)
	}
	if requests := adminRequests(); len(requests) > 0 {
		t.Errorf("an admin's credential was used:\n%s", requests)
	}
	c.requireServed(t, usableAdmin, "/api")
	eventually(t, "the audit log has the admin's request", func() error {
		if len(adminRequests()) == 0 {
			return errors.New("it has none")
		}
		return nil
	})
}

func (c cluster) secretsStayOut(t *testing.T) {
	const scheduler = "/etc/kubernetes/scheduler.conf"
	replace := func(t *testing.T, h host, path, old, replacement string) {
		content := string(h.read(t, path))
		if !strings.Contains(content, old) {
			t.Fatalf("%s has no %q", path, old)
		}
		h.write(t, path, []byte(strings.Replace(content, old, replacement, 1)))
	}
	for name, damage := range map[string]func(*testing.T, host){
		"healthy": func(*testing.T, host) {},
		"bad syntax": func(t *testing.T, h host) {
			replace(t, h, hostCNIKubeconfig, "token: ", "token: *")
			replace(t, h, scheduler, "client-key-data: ", "client-key-data: !!int ")
			replace(t, h, "/etc/kubernetes/controller-manager.conf", "client-key-data: ", "client-key-data: $")
		},
		"keys in place of other files": func(t *testing.T, h host) {
			key := h.read(t, "/etc/kubernetes/pki/apiserver.key")
			for _, path := range []string{hostKubeletPEM, hostCNIConf, scheduler, "/etc/kubernetes/pki/apiserver.crt", "/etc/kubernetes/manifests/etcd.yaml"} {
				h.write(t, path, key)
			}
		},
		"secrets in place of paths": func(t *testing.T, h host) {
			replace(t, h, hostCNIKubeconfig, "token: ", "tokenFile: ")
			replace(t, h, scheduler, "client-key-data: ", "client-key: ")
		},
		"refused": func(t *testing.T, h host) {
			h.editUser(t, hostCNIKubeconfig, func(user *clientcmdapi.AuthInfo) { user.Token += "AAAA" })
			h.write(t, "/etc/kubernetes/pki/apiserver.key", h.read(t, "/etc/kubernetes/pki/front-proxy-client.key"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := c.calicoControlPlane(t)
			secrets := h.secretPieces(t)
			leaks := func(text string) bool {
				return slices.ContainsFunc(secrets, func(piece string) bool { return strings.Contains(text, piece) })
			}
			for _, path := range []string{hostCNIKubeconfig, scheduler, "/etc/kubernetes/pki/ca.key"} {
				if !leaks(string(h.read(t, path))) {
					t.Fatalf("a leak of %s would go unseen", path)
				}
			}
			damage(t, h)

			got := h.check(t, "--log.level=debug")
			if healthy := got.exitCode == 0; healthy != (name == "healthy") {
				t.Fatalf("unexpected outcome:\n%s", got)
			}
			text := run(t, append([]string{"check"}, h.flags("--log.level=debug", "--verbose")...)...)
			if text.exitCode != got.exitCode || text.stdout == "" {
				t.Fatalf("the text report exited %d: %s", text.exitCode, text.stderr)
			}
			e := h.serve(t, "--log.level=debug")
			for output, content := range map[string]string{
				"JSON": got.stdout, "text": text.stdout, "log of check": got.stderr + text.stderr,
				"metrics": e.get(t, "/metrics"), "page": e.get(t, "/"), "log of serve": e.Log(),
			} {
				if leaks(content) {
					t.Errorf("a secret is in the %s", output)
				}
			}
		})
	}
}

func (c cluster) closedDirectoriesAreTold(t *testing.T) {
	h := c.calicoControlPlane(t)
	user := h.handToUnprivilegedUser(t)
	h.checkAs(t, user).requireSilent(t)
	for _, dir := range []string{"/etc/kubernetes", "/etc/kubernetes/pki", "/var/lib/kubelet", "/etc/cni/net.d"} {
		t.Run(dir, func(t *testing.T) {
			must(t, os.Chmod(h.path(dir), 0))
			t.Cleanup(func() { must(t, os.Chmod(h.path(dir), 0o755)) })
			got := h.checkAs(t, user)
			got.require(t, want{status: report.Unknown, reason: report.ReasonUnreadable, says: []string{dir, "permission denied"}})
			got.requireExit(t, 3)
		})
	}
}

// handToUnprivilegedUser returns a user that owns h and may run the binary,
// but is not root, which no file mode stops.
func (h host) handToUnprivilegedUser(t *testing.T) *syscall.Credential {
	t.Helper()
	if os.Geteuid() != 0 {
		return nil
	}
	const nobody = 65534
	must(t, os.Chmod(filepath.Dir(h.root), 0o711))
	must(t, os.Chmod(filepath.Dir(binary), 0o711))
	must(t, filepath.WalkDir(h.root, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, nobody, nobody))
	}))
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

// checkAs is check for another user, or ours if nil, and fails instead of hanging.
func (h host) checkAs(t *testing.T, user *syscall.Credential) outcome {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, binary, append([]string{"check", "--output=json"}, h.flags()...)...)
	command.Env, command.Dir, command.SysProcAttr = []string{}, h.root, &syscall.SysProcAttr{Credential: user}
	stdout, runErr := command.Output()
	var document struct{ Results []report.Result }
	if err := json.Unmarshal(stdout, &document); err != nil {
		t.Fatalf("check gave no JSON: %v", errors.Join(ctx.Err(), runErr, err))
	}
	pinRun(t, command.Args[1:], invocation{exitCode: command.ProcessState.ExitCode(), stdout: string(stdout)})
	return outcome{invocation: invocation{exitCode: command.ProcessState.ExitCode()}, results: document.Results}
}

// secretPieces returns short runs of each key and token on h, as the files
// hold them and decoded, so that even a shortened quotation is seen.
func (h host) secretPieces(t *testing.T) []string {
	t.Helper()
	secret := regexp.MustCompile(`(?s)PRIVATE KEY-----\n(.*?)-----END|client-key-data: (\S+)|token: \S+\.\S+\.(\S+)`)
	var pieces []string
	var collect func(text string)
	collect = func(text string) {
		for _, match := range secret.FindAllStringSubmatch(text, -1) {
			pieces = append(pieces, regexp.MustCompile(`\S{24}`).FindAllString(strings.Join(match[1:], ""), -1)...)
			if decoded, err := base64.StdEncoding.DecodeString(match[2]); err == nil {
				collect(string(decoded))
			}
		}
	}
	must(t, filepath.WalkDir(h.root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			collect(readText(t, path))
		}
		return err
	}))
	return pieces
}

// watchOpens returns a function that says whether anyone has opened path since.
func watchOpens(t *testing.T, path string) func() bool {
	t.Helper()
	fd, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { must(t, syscall.Close(fd)) })
	_, err = syscall.InotifyAddWatch(fd, path, syscall.IN_OPEN)
	must(t, err)
	return func() bool {
		n, err := syscall.Read(fd, make([]byte, 4096))
		if !errors.Is(err, syscall.EAGAIN) {
			must(t, err)
		}
		return n > 0
	}
}

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}
