//go:build e2e

package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	kubeadmDir = "/etc/kubernetes/"
	// kubeadmAddress stands for the node's own, since kubeadm takes no loopback one. Nothing dials it.
	kubeadmAddress = "203.0.113.10"
	kubeadmAll     = "etcd kube-apiserver kube-controller-manager kube-scheduler"
)

// kubeadmFile is a certificate under pki, or a kubeconfig, with its CA and what must restart for it.
type kubeadmFile struct{ name, ca, restarts string }

var kubeadmFiles = []kubeadmFile{
	{"apiserver", "ca", "kube-apiserver"},
	{"apiserver-kubelet-client", "ca", "kube-apiserver"},
	{"apiserver-etcd-client", "etcd/ca", "kube-apiserver"},
	{"front-proxy-client", "front-proxy-ca", "kube-apiserver"},
	{"etcd/server", "etcd/ca", "etcd"},
	{"etcd/peer", "etcd/ca", "etcd"},
	{"etcd/healthcheck-client", "etcd/ca", ""},
	{"controller-manager.conf", "ca", "kube-controller-manager"},
	{"scheduler.conf", "ca", "kube-scheduler"},
	{"admin.conf", "ca", ""},
	{"super-admin.conf", "ca", ""},
}

func (f kubeadmFile) isKubeconfig() bool { return strings.HasSuffix(f.name, ".conf") }

func (f kubeadmFile) path() string {
	if f.isKubeconfig() {
		return kubeadmDir + f.name
	}
	return certDir + f.name + ".crt"
}

// TestKubeadmFixes breaks a node's files, and runs each fix as it is printed.
func TestKubeadmFixes(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	c.eachFileIsMended(t)
	t.Run("processes", c.nodeFitsItsProcesses)
}

func (c cluster) eachFileIsMended(t *testing.T) {
	h := certHost{c.copyHost(t), c}
	defer certHost{c.copyHost(t), c}.installServing(t)
	files := map[string]kubeadmFile{"kubelet.conf": {"kubelet.conf", "ca", "kubelet"}}
	for _, f := range kubeadmFiles {
		if _, err := os.Stat(h.path(f.path())); err == nil { // super-admin.conf came with 1.29.
			files[f.name] = f
		}
	}

	type damage func(*testing.T, kubeadmFile)
	signed := func(options ...pkitest.Option) damage {
		return func(t *testing.T, f kubeadmFile) { h.resign(t, f, h.pair(t, f.ca), options...) }
	}
	named := func(name string, groups ...string) damage {
		return signed(func(c *x509.Certificate) {
			c.RawSubject, c.Subject.CommonName, c.Subject.Organization = nil, name, groups
		})
	}
	holding := func(text string) damage {
		return func(t *testing.T, f kubeadmFile) { h.write(t, f.path(), []byte(text)) }
	}
	gone := func(t *testing.T, f kubeadmFile) { h.remove(t, f.path()) }
	keyGone := func(t *testing.T, f kubeadmFile) { h.remove(t, certDir+f.name+".key") }
	otherKey := func(t *testing.T, f kubeadmFile) {
		h.write(t, certDir+f.name+".key", pkitest.SelfSigned(t, "other").KeyPEM(t))
	}
	foreign := func(t *testing.T, f kubeadmFile) { h.resign(t, f, pkitest.NewCA(t, "old-signer").TLS()) }
	expired, expiring := signed(pkitest.Life(-certYear, -certDay)), signed(pkitest.Life(-certYear, 20*certDay))

	for _, test := range []struct {
		file, fault string
		damage      damage
		reason      report.Reason
	}{
		{"apiserver", "expiring", expiring, report.ReasonExpiring},
		{"apiserver-kubelet-client", "expired", expired, report.ReasonExpired},
		{"apiserver-etcd-client", "from another CA", foreign, report.ReasonUnknownAuthority},
		{"front-proxy-client", "without its key", keyGone, report.ReasonMissing},
		{"etcd/server", "expiring", expiring, report.ReasonExpiring},
		{"etcd/peer", "expired", expired, report.ReasonExpired},
		{"etcd/healthcheck-client", "expired", expired, report.ReasonExpired},
		{"controller-manager.conf", "expired", expired, report.ReasonExpired},
		{"scheduler.conf", "from another CA", foreign, report.ReasonUnknownAuthority},
		{"admin.conf", "expired", expired, report.ReasonExpired},
		{"super-admin.conf", "expired", expired, report.ReasonExpired},
		{"kubelet.conf", "expired", func(t *testing.T, _ kubeadmFile) {
			h.rotateKubelet(t, h.pair(t, "ca"), "2001", pkitest.Life(-certYear, -certDay))
		}, report.ReasonExpired},
		{"apiserver", "for clients", signed(pkitest.Usage(x509.ExtKeyUsageClientAuth)), report.ReasonWrongUsage},
		{"apiserver-kubelet-client", "for servers", signed(pkitest.Usage(x509.ExtKeyUsageServerAuth)), report.ReasonWrongUsage},
		{"apiserver-etcd-client", "empty", holding(""), report.ReasonEmpty},
		{"front-proxy-client", "of another name", named("aggregator"), report.ReasonNameMismatch},
		{"etcd/server", "gone", gone, report.ReasonMissing},
		{"etcd/peer", "with another key", otherKey, report.ReasonKeyMismatch},
		{"etcd/healthcheck-client", "damaged", holding("damaged"), report.ReasonMalformed},
		{"controller-manager.conf", "gone", gone, report.ReasonMissing},
		{"scheduler.conf", "of another user", named("someone"), report.ReasonWrongIdentity},
		{"admin.conf", "damaged", holding("{"), report.ReasonMalformed},
		{"super-admin.conf", "empty", holding(""), report.ReasonEmpty},
		{"kubelet.conf", "gone", gone, report.ReasonMissing},
		{"apiserver", "without names", signed(func(c *x509.Certificate) { c.DNSNames = nil }), report.ReasonNameMismatch},
		{"apiserver-kubelet-client", "in no group", named("someone"), report.ReasonWrongIdentity},
	} {
		f, exists := files[test.file]
		if !exists {
			continue
		}
		// Each starts from what the last one mended, which was another file: a fix that fails leaves a second problem.
		if !t.Run(strings.ReplaceAll(test.file, "/", "-")+" "+test.fault, func(t *testing.T) {
			test.damage(t, f)
			h.installServing(t)
			got := h.check(t)
			got.requireProblems(t, want{reason: test.reason})
			h.runFix(t, got.root(t, want{}).Fix, f.restarts)
			h.installServing(t)
			h.requireWorks(t, f)
		}) {
			return
		}
	}
	h.check(t).requireSilent(t)

	t.Run("a year has passed", func(t *testing.T) {
		delete(files, "kubelet.conf")
		age := func(how damage) {
			for _, f := range files {
				how(t, f)
			}
			h.installServing(t)
		}
		one := want{component: "control-plane", status: report.Warning, reason: report.ReasonExpiring, says: []string{"kubeadm certs renew all"}}
		age(expiring)
		h.check(t).requireProblems(t, one)

		age(expired)
		one.status, one.reason = report.Failing, report.ReasonExpired
		got := h.check(t)
		got.requireProblems(t, one)
		h.runFix(t, got.root(t, one).Fix, kubeadmAll)
		h.installServing(t)
		for _, f := range files {
			h.requireWorks(t, f)
		}
		h.check(t).requireSilent(t)
	})
}

// credential returns the certificate and key of f, as its user would load them.
func (h certHost) credential(t *testing.T, f kubeadmFile) (pair tls.Certificate, certificate []byte) {
	t.Helper()
	if !f.isKubeconfig() {
		return h.pair(t, f.name), h.read(t, f.path())
	}
	config, err := clientcmd.Load(h.read(t, f.path()))
	must(t, err)
	user := config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
	if user.ClientCertificate == certKubelet && user.ClientKey == certKubelet {
		target, err := os.Readlink(h.path(certKubelet))
		must(t, err)
		user.ClientCertificateData, user.ClientKeyData = h.read(t, target), h.read(t, target)
	} else if f.name == "kubelet.conf" {
		t.Fatal("the kubelet's certificate is not in its store, so it will not rotate")
	}
	pair, err = tls.X509KeyPair(user.ClientCertificateData, user.ClientKeyData)
	must(t, err)
	return pair, user.ClientCertificateData
}

func (h certHost) resign(t *testing.T, f kubeadmFile, ca tls.Certificate, options ...pkitest.Option) {
	t.Helper()
	pair, old := h.credential(t, f)
	content := reissued(t, pair, ca, options...)
	if encode := base64.StdEncoding.EncodeToString; f.isKubeconfig() {
		content = bytes.Replace(h.read(t, f.path()), []byte(encode(old)), []byte(encode(content)), 1)
	}
	h.write(t, f.path(), content)
}

// requireWorks makes a real request that only the right credential gets through.
func (h certHost) requireWorks(t *testing.T, f kubeadmFile) {
	t.Helper()
	pair, _ := h.credential(t, f)
	if f.name == "apiserver" || f.name == "etcd/server" || f.name == "etcd/peer" {
		must(t, pair.Leaf.VerifyHostname(lab.NodeName))
	}
	etcd := func(flag string) string {
		return string(regexp.MustCompile(flag + `=(\S+)`).FindSubmatch(h.read(t, kubeadmDir+"manifests/etcd.yaml"))[1]) + "/version"
	}
	url, ca := h.c.API.URL+"/api/v1/nodes/"+lab.NodeName, certCA
	switch {
	case f.name == "etcd/peer":
		url, ca = etcd("--listen-peer-urls"), certDir+"etcd/ca.crt"
	case f.ca == "etcd/ca":
		url, ca = etcd("--listen-client-urls"), certDir+"etcd/ca.crt"
	case f.name == "front-proxy-client":
		url = h.c.API.URL + "/api"
	case f.name == "controller-manager.conf":
		url = h.c.API.URL + "/api/v1/nodes"
	case f.name == "apiserver":
		pair, _ = h.credential(t, kubeadmFile{name: "admin.conf"})
	}
	must(t, h.ask(t, url, ca, pair))
}

// kubeadmShell makes the host tree the shell's own /etc and /var/lib, and hides
// the machine's sockets. sleep says which static pods a kubelet would have stopped.
const kubeadmShell = `set -e
mount --bind "$1/etc" /etc
mount --bind "$1/var/lib" /var/lib
mount -t tmpfs none /run
exec sh`

var kubeadmStandIns = map[string]string{
	"systemctl": `[ "$1" = restart ] && echo "$2" >> "$HOME/restarted"`,
	"sleep":     `for pod in ` + kubeadmAll + `; do [ -e /etc/kubernetes/manifests/$pod.yaml ] || echo $pod >> "$HOME/restarted"; done`,
}

// runFix pastes fix into a shell on h, and requires it to restart just these.
func (h certHost) runFix(t *testing.T, fix fmt.Stringer, restarts string) {
	t.Helper()
	text := fix.String()
	start := regexp.MustCompile(`(?m)^(kubectl|kubeadm|for|grep|mv|\(f=)`).FindStringIndex(text)
	if start == nil {
		t.Fatalf("the fix has no command: %s", text)
	}
	script := text[start[0]:]
	// The kubelet's has a step for a control-plane node, which this host is too.
	if step := regexp.MustCompile("run `([^`]+)`.* save it here as (\\S+)\\. ").FindStringSubmatch(text); step != nil {
		if h.c.Minor() < 22 {
			step[1] = strings.Replace(step[1], "kubeadm kubeconfig", "kubeadm alpha kubeconfig", 1)
		}
		script = fmt.Sprintf("%s > %s &&\n%s", step[1], step[2], script)
	}

	home := t.TempDir()
	for name, body := range kubeadmStandIns {
		must(t, os.WriteFile(filepath.Join(home, name), []byte("#!/bin/sh\n"+body+"\n"), 0o700))
	}
	kubectl, err := lab.Tool("kubectl")
	must(t, err)
	tools := filepath.Dir(kubectl)
	// Go sends all but loopback through the proxy, which forwards nothing.
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the fix tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer outside.Close()

	const manifest = kubeadmDir + "manifests/kube-apiserver.yaml"
	flags := h.read(t, manifest)
	h.write(t, manifest, bytes.Replace(flags, []byte("--advertise-address=127.0.0.1"), []byte("--advertise-address="+kubeadmAddress), 1))
	shell := exec.CommandContext(t.Context(), "unshare", "--user", "--map-root-user", "--mount", "sh", "-c", kubeadmShell, "sh", h.root)
	shell.Stdin = strings.NewReader(script + "\n")
	shell.Env = []string{
		"PATH=" + strings.Join([]string{home, tools, filepath.Join(tools, "../kubernetes", h.c.Version), "/usr/bin", "/bin"}, ":"),
		"HOME=" + home, "HTTPS_PROXY=" + outside.URL, "HTTP_PROXY=" + outside.URL,
	}
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%s\n%v\n%s", text, err, output)
	}

	restarted, _ := os.ReadFile(filepath.Join(home, "restarted"))
	if got := strings.Join(strings.Fields(string(restarted)), " "); got != restarts {
		t.Errorf("the fix restarted %q, want %q", got, restarts)
	}
	for pod := range strings.FieldsSeq(kubeadmAll) {
		h.read(t, kubeadmDir+"manifests/"+pod+".yaml")
	}
	h.write(t, manifest, flags)
	// As the lab does with kubeadm's first kubeconfigs. Any other server fails here, before it is dialled.
	for _, name := range []string{"controller-manager", "scheduler", "admin", "super-admin", "kubelet"} {
		if content, err := os.ReadFile(h.path(kubeadmDir + name + ".conf")); err == nil {
			content = bytes.Replace(content, []byte("https://"+kubeadmAddress+":"), []byte("https://127.0.0.1:"), 1)
			if !bytes.Contains(content, []byte("server: "+h.c.API.URL+"\n")) {
				t.Fatalf("%s.conf names another server", name)
			}
			h.write(t, kubeadmDir+name+".conf", content)
		}
	}
}
