//go:build e2e && measure

package e2e

import (
	"bytes"
	"context"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

// caps are 512 MiB of writable address space, and a minute of CPU.
const caps = `ulimit -d 524288 && ulimit -t 60 && exec "$@"`

// limit is a stated one. Its input returns a command's arguments and standard
// input for a size, which is tried at the limit and past it.
type limit struct {
	name     string
	at, past int
	// refusal is what the command says past the limit, and not at it.
	refusal string
	input   func(t *testing.T, size int) (args []string, stdin string)
}

func tryLimits(t *testing.T, limits ...limit) {
	t.Helper()
	for _, l := range limits {
		t.Run(l.name, func(t *testing.T) {
			var took []time.Duration
			for _, size := range []int{l.at, l.past} {
				args, stdin := l.input(t, size)
				start := time.Now()
				done := runProgram(t, stdin, "sh", append([]string{"-c", caps, "sh", binary}, args...)...)
				took = append(took, time.Since(start).Round(10*time.Millisecond))
				if done.exitCode < 0 || strings.Contains(done.stderr, "goroutine ") || strings.Contains(done.stdout+done.stderr, l.refusal) != (size == l.past) {
					t.Errorf("size %d, exit status %d:\n%.1500s\n%.1500s", size, done.exitCode, done.stdout, done.stderr)
				}
			}
			figure(t, "%s: %v at the limit, %v past it", l.name, took[0], took[1])
		})
	}
}

// repeated numbers format from 0, count times.
func repeated(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// filled is exactly size bytes: head, as many numbered items as fit, blanks, and tail.
func filled(head, item, tail string, size int) string {
	text := head + repeated(item, (size-len(head)-len(tail))/len(fmt.Sprintf(item, 0)))
	return text + strings.Repeat(" ", size-len(text)-len(tail)) + tail
}

func TestBenchLimitsOfFiles(t *testing.T) {
	const mib = 1 << 20
	type input = func(*testing.T, int) ([]string, string)
	config := func(content func(int) string) input {
		return func(t *testing.T, size int) ([]string, string) {
			return []string{"--config.check", "--config.file", writeFile(t, "config.yaml", content(size))}, ""
		}
	}
	// onHost checks a node whose kubelet has no server to ask.
	onHost := func(entry string, build func(*testing.T, host, int)) input {
		return func(t *testing.T, size int) ([]string, string) {
			h := host{root: t.TempDir(), name: lab.NodeName}
			h.write(t, hostKubeletConf, nil)
			build(t, h, size)
			return h.flags("check", "--output=json", "--config.file", writeFile(t, "config.yaml", "components: ["+entry+"]")), ""
		}
	}
	file := func(entry, path string, content func(int) string) input {
		return onHost(entry, func(t *testing.T, h host, size int) { h.write(t, path, []byte(content(size))) })
	}
	log := func(content func(int) string) input {
		return func(_ *testing.T, size int) ([]string, string) {
			return []string{"explain", "--output=json"}, content(size)
		}
	}
	snapshots := func(before func(int) string) input {
		return func(t *testing.T, size int) ([]string, string) {
			return []string{"diff", writeFile(t, "before", before(size)), writeFile(t, "after", snapshotHead+`{"group": "g"}]}`)}, ""
		}
	}
	ca := pkitest.NewCA(t, "ca")
	leaf := ca.Issue(t, "leaf").PEM()
	const bundle, refused = "{name: app, certificates: [{file: /a, trustedBy: {file: /a}}]}", `User "u" cannot get resource "%s" in API group "" in the namespace "%s"` + "\n"

	tryLimits(t,
		limit{"bytes of config", mib, mib + 1, "1 MiB", config(func(n int) string {
			return filled("components:\n", "- {name: c%05[1]d, required: [{file: /etc/%05[1]d}]}\n", "", n)
		})},
		limit{"requests of config", 100, 101, "10000", config(func(n int) string {
			return `components: [{name: a, identity: {user: u}, rules: [{apiGroups: [""], verbs: [get], resources: [` + repeated("r%ds,", 100) + `], resourceNames: [` + repeated("n%d,", n) + "]}]}]"
		})},
		limit{"aliases of config", 190, 100_000, "200000 values", config(func(n int) string {
			return "components:\n- {name: a, required: [&r {secret: {namespace: a, name: b}, keys: [" + repeated("k%d,", 1000) + "]}" + strings.Repeat(", *r", n) + "]}"
		})},
		limit{"bytes of a host file", 16 * mib, 1 << 40, "16 MiB", onHost("{name: app, certificates: [{file: /a}]}", func(t *testing.T, h host, n int) {
			h.write(t, "/a", leaf)
			must(t, os.Truncate(h.path("/a"), int64(n)))
		})},
		limit{"bytes of a bundle", 4 * mib, 4*mib + 1, "too_large", file(bundle, "/a", func(n int) string {
			return filled(string(leaf), "-----BEGIN X-----%07d\n", "", n)
		})},
		limit{"certificates of a bundle", 2000, 2001, "too_large", file(bundle, "/a", func(n int) string {
			var namesakes bytes.Buffer
			for range n {
				namesakes.Write(ca.Intermediate(t, "ca").PEM())
			}
			return namesakes.String()
		})},
		limit{"matches of a glob", 100_000, 100_001, "too_large", onHost("{name: app, certificates: [{file: /a/*}]}", func(t *testing.T, h host, n int) {
			h.write(t, "/leaf", leaf)
			must(t, os.Mkdir(h.path("/a"), 0o700))
			for i := range n {
				must(t, os.Symlink("../leaf", h.path(fmt.Sprint("/a/", i))))
			}
		})},
		limit{"bytes of a kubeconfig", 4 * mib, 4*mib + 1, "too_large", file("", hostKubeletConf, func(n int) string {
			return filled("current-context: c000001\ncontexts:\n", "- {name: c%06d, context: {cluster: a, user: b}}\n", "", n)
		})},
		limit{"bytes of a manifest", mib, mib + 1, "too_large", file("", "/etc/kubernetes/manifests/kube-apiserver.yaml", func(n int) string {
			return filled("spec:\n containers:\n - command:\n", "   - --flag-%06d=x\n", "", n)
		})},
		limit{"bytes of a CNI config", mib, mib + 1, "too_large", file("", "/etc/cni/net.d/10.conflist", func(n int) string {
			return filled(`{"name": "n", "plugins": [`, `{"type": "p%06d"},`, `{"type": "p"}]}`, n)
		})},
		limit{"CNI configs", 100, 101, "too_large", onHost("", func(t *testing.T, h host, n int) {
			for i := range n {
				h.write(t, fmt.Sprintf("/etc/cni/net.d/%d.conf", i), []byte(filled("[", "%06d,", "", mib)))
			}
		})},
		limit{"bytes of a log line", mib - 1, 100 * mib, `"skipped": 1`, log(func(n int) string {
			return filled("", `User \"%07d\" cannot `, fmt.Sprintf(refused, "pods", "a"), n)
		})},
		limit{"refusals in a log", 2000, 500_000, "too_large", log(func(n int) string { return repeated(fmt.Sprintf(refused, "r%d", "a"), n) })},
		limit{"like refusals in a log", 100, 500_000, "too_large", log(func(n int) string { return repeated(fmt.Sprintf(refused, "pods", "n%d"), n) })},
		limit{"bytes of a snapshot", 64 * mib, 64*mib + 1, "64 MiB", snapshots(func(n int) string {
			return filled(snapshotHead, `{"user": "system:u%07d", "memberOf": ["system:authenticated", "system:serviceaccounts"], "missing": true},`, `{"group": "g"}]}`, n)
		})},
		limit{"changes of a diff", 100, 100_000, "limit of 100000", snapshots(func(n int) string {
			return snapshotHead + `{"group": "g", "rules": [{"verbs": ["get"], "apiGroups": [""], "resources": [` + repeated(`"r%d",`, 999) + `"r"], "resourceNames": [` + repeated(`"n%d",`, n-1) + `"n"]}]}]}`
		})},
	)
}

const snapshotHead = `{"kind": "kube-auth-exporter snapshot", "version": 1, "cluster": "c", "results": [], "subjects": [`

func TestBenchLimitsOfObjects(t *testing.T) {
	c := startCluster(t, lab.Options{})
	client, check := c.client(t), []string{"check", "--output=json", "--kubeconfig", c.Kubeconfig}
	request, err := certutil.MakeCSR(pkitest.SelfSigned(t, "key").Key, &pkix.Name{CommonName: "system:node:n", Organization: []string{"system:nodes"}}, nil, nil)
	must(t, err)
	// objects tops a resource up to a size.
	objects := func(resource schema.GroupVersionResource, namespace, format string) func(*testing.T, int) ([]string, string) {
		have := 0
		return func(t *testing.T, size int) ([]string, string) {
			createEach(t, have+1, size, func(ctx context.Context, i int) error {
				return client.Request(http.MethodPost, resource, namespace).SetHeader("Content-Type", "application/json").Body(fmt.Appendf(nil, format, i)).Do(ctx).Error()
			})
			have = size
			return check, ""
		}
	}
	tryLimits(t,
		limit{"API servers", 32, 33, "first 32", func(t *testing.T, n int) ([]string, string) {
			var addresses []string
			for range n {
				proxy := c.behindProxy(t, "", 0).proxy
				addresses = append(addresses, strings.TrimPrefix(proxy.URL(), "https://"))
			}
			return append(check, "--config.file", writeFile(t, "config.yaml", "apiServers: ["+strings.Join(addresses, ", ")+"]")), ""
		}},
		limit{"events", 2000, 2001, "first 2000 FailedMount", objects(schema.GroupVersionResource{Version: "v1", Resource: "events"}, "kube-system",
			`{"metadata": {"name": "e%[1]d"}, "type": "Warning", "reason": "FailedMount", "message": "secret \"s%[1]d\" not found",
			"lastTimestamp": "`+time.Now().Format(time.RFC3339)+`",
			"involvedObject": {"kind": "Pod", "namespace": "kube-system", "name": "p%[1]d"}}`)},
		limit{"webhook configurations", 2000, 2001, "limit of 2000", objects(schema.GroupVersionResource{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations"}, "",
			`{"metadata": {"name": "w%[1]d"}, "webhooks": [{"name": "a.b.example", "sideEffects": "None", "admissionReviewVersions": ["v1"],
			"clientConfig": {"service": {"namespace": "default", "name": "s%[1]d"}}}]}`)},
		limit{"certificate requests", 100_000, 100_001, "limit of 100000", objects(schema.GroupVersionResource{Group: "certificates.k8s.io", Version: "v1", Resource: "certificatesigningrequests"}, "",
			`{"metadata": {"name": "r%d"}, "spec": {"signerName": "kubernetes.io/kube-apiserver-client-kubelet", "usages": ["client auth"],
			"request": "`+base64.StdEncoding.EncodeToString(request)+`"}}`)},
	)
}
