//go:build e2e

package e2e

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/faultproxy"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// contexts is a kubeconfig under construction.
type contexts struct{ *clientcmdapi.Config }

func newContexts() contexts { return contexts{clientcmdapi.NewConfig()} }

// add takes over the one context of a lab's kubeconfig.
func (c contexts) add(t *testing.T, name, kubeconfig string) (*clientcmdapi.Cluster, *clientcmdapi.AuthInfo) {
	t.Helper()
	own, err := clientcmd.LoadFromFile(kubeconfig)
	must(t, err)
	c.Clusters[name], c.AuthInfos[name] = own.Clusters["lab"], own.AuthInfos["lab"]
	c.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	return c.Clusters[name], c.AuthInfos[name]
}

// addProxied adds a context that reaches a cluster through a fault.
func (c contexts) addProxied(t *testing.T, name string, to cluster, fault faultproxy.Fault) {
	t.Helper()
	proxy, err := faultproxy.Start(to.Cluster)
	must(t, err)
	t.Cleanup(proxy.Close)
	proxy.Set(fault)
	server, _ := c.add(t, name, to.Kubeconfig)
	server.Server = proxy.URL()
}

func (c contexts) write(t *testing.T) (flag string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fleet config")
	must(t, clientcmd.WriteToFile(*c.Config, path))
	return "--kubeconfig=" + path
}

// fleet has two real clusters of different versions.
type fleet struct{ newer, older cluster }

// quoted is a context's name that a shell would run, and a spreadsheet too.
const quoted = "=old $(false)"

func (f fleet) checkTogether(t *testing.T) {
	t.Run("a fix goes to its own cluster", f.fixGoesToItsCluster)
	t.Run("two files name one cluster", f.twoFilesNameOneCluster)
	t.Run("agents are asked", f.agentsAreAsked)
	t.Run("plugins take turns", f.pluginsTakeTurns)
	t.Run("each context has its line", f.eachHasItsLine)
}

func (f fleet) both(t *testing.T) contexts {
	all := newContexts()
	all.add(t, "new", f.newer.Kubeconfig)
	all.add(t, quoted, f.older.Kubeconfig)
	all.CurrentContext = "new"
	return all
}

func (f fleet) fixGoesToItsCluster(t *testing.T) {
	unpinned(t)
	kubeconfig := f.both(t).write(t)
	isRefused := func(c cluster) {
		c.requireRefused(t, c.userKubeconfig(t, "system:kube-scheduler"), "/api/v1/nodes", "forbidden")
	}
	for _, c := range []cluster{f.newer, f.older} {
		c.kubectl(t, "delete", "clusterrolebinding", "system:kube-scheduler")
		isRefused(c)
	}
	text := run(t, "check", kubeconfig, "--all-contexts").stdout
	if n := strings.Count(text, "FAILING kube-scheduler: "); n != 1 {
		t.Fatalf("the problem stands %d times:\n%s", n, text)
	}
	// The shell's own cluster is the newer one.
	f.newer.paste(t, report.Fix{Printed: regexp.MustCompile(`(?ms)^kubectl '--context==old.*?^EOF$`).FindString(text)})
	f.older.requireServed(t, f.older.userKubeconfig(t, "system:kube-scheduler"), "/api/v1/nodes")
	isRefused(f.newer)

	found := runCheck(t, kubeconfig, "--context=new", "--context", quoted)
	found.requireExit(t, 2)
	if root := found.root(t, want{component: "kube-scheduler"}); root.Context != "new" {
		t.Fatalf("the context is %q", root.Context)
	}
	if alone := runCheck(t, kubeconfig, "--context=new").stdout; strings.Contains(alone, `"context`) || strings.Contains(alone, "--context") {
		t.Errorf("one context's JSON has changed:\n%s", alone)
	}
	f.older.paste(t, report.Fix{Printed: regexp.MustCompile(`(?ms)^kubectl.*?^EOF$`).FindString(run(t, "check", kubeconfig, "--context=new").stdout)})
	eventually(t, "both are healthy", func() error {
		if again := runCheck(t, kubeconfig, "--all-contexts"); again.exitCode != 0 {
			return fmt.Errorf("got %s", again)
		}
		return nil
	})
}

func (f fleet) twoFilesNameOneCluster(t *testing.T) {
	unpinned(t)
	done := runProgram(t, "", "/usr/bin/env", "KUBECONFIG="+f.newer.Kubeconfig+":"+f.older.Kubeconfig, binary, "check", "--all-contexts")
	requireLines(t, done, 3, `\? lab +UNKNOWN`)
	requireSays(t, done.stdout, f.older.Kubeconfig)
}

func (f fleet) pluginsTakeTurns(t *testing.T) {
	unpinned(t)
	f.newer.apply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: person}}")
	f.newer.kubectl(t, "create", "clusterrolebinding", "person", "--clusterrole=cluster-admin", "--serviceaccount=default:person")
	token, err := f.newer.Token(t.Context(), "default", "person")
	must(t, err)
	const plugin = `echo "$0 asks" >&2; /bin/sleep 0.3; echo "$0 is answered" >&2
echo '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "'$1'"}}'`
	all := newContexts()
	for name, token := range map[string]string{"a": token, "b": token, "c": "revoked", "d": "revoked"} {
		_, user := all.add(t, name, f.newer.Kubeconfig)
		*user = clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode,
			Command: "/bin/sh", Args: []string{"-c", plugin, name, token},
		}}
	}
	done := run(t, "check", all.write(t), "--all-contexts")
	requireLines(t, done, 3, `\? c +UNKNOWN .*unauthenticated`, `\? d +UNKNOWN`, `√ a +OK`, `√ b +OK`)
	if !regexp.MustCompile(`^(\w asks\n\w is answered\n){4}$`).MatchString(done.stderr) {
		t.Errorf("want each plugin to run once, and alone:\n%s", done.stderr)
	}

	// With no one to answer them, slow ones hold up no other for long.
	for _, user := range all.AuthInfos {
		user.Exec.Args[1], user.Exec.Args[3] = strings.Replace(plugin, "0.3", "5", 1), "revoked"
	}
	if began := time.Now(); run(t, "check", all.write(t), "--all-contexts").exitCode != 3 || time.Since(began) > 18*time.Second {
		t.Errorf("four plugins of five seconds took %s", time.Since(began))
	}
}

// requireLines holds the first lines of the output against patterns.
func requireLines(t *testing.T, done invocation, exitCode int, patterns ...string) {
	t.Helper()
	if !regexp.MustCompile(`^`+strings.Join(patterns, ".*\n")).MatchString(done.stdout) || done.exitCode != exitCode {
		t.Errorf("want exit status %d and the lines %q, got %d:\n%s%s", exitCode, patterns, done.exitCode, done.stdout, done.stderr)
	}
}

func (f fleet) eachHasItsLine(t *testing.T) {
	unpinned(t)
	all := f.both(t)
	ending, err := f.older.WriteKubeconfig(lab.Identity{User: "jane", Groups: []string{"system:masters"}, Age: 363*24*time.Hour - time.Hour})
	must(t, err)
	all.add(t, quoted, ending)
	_, user := all.add(t, "refused", f.newer.Kubeconfig)
	*user = clientcmdapi.AuthInfo{Token: "revoked"}
	// More hang than are read at once.
	all.addProxied(t, "hangs-0", f.newer, faultproxy.Hang)
	for i := 1; i < 10; i++ {
		all.Contexts[fmt.Sprint("hangs-", i)] = all.Contexts["hangs-0"]
	}
	kubeconfig := all.write(t)
	unknown := append(slices.Repeat([]string{`\? hangs-\d +UNKNOWN .*timeout`}, 10), `\? refused +UNKNOWN .*unauthenticated`)
	const dropsScheduler = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: "system:kube-scheduler"},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}, subjects: []}`

	commands := map[string]func(t *testing.T, all ...string){
		"check": func(t *testing.T, all ...string) {
			requireLines(t, run(t, append(all, "check")...), 3, append(slices.Clone(unknown), `√ =old \S+ +OK`, `√ new +OK`)...)
		},
		"preflight": func(t *testing.T, all ...string) {
			done := runWith(t, dropsScheduler, append(all, "preflight", "-")...)
			requireLines(t, done, 2, append([]string{`× =old \S+ +FAILING`, `× new +FAILING`}, unknown...)...)
		},
		"certificates": func(t *testing.T, all ...string) {
			done := run(t, append(all, "certificates", "--valid-for=90d")...)
			requireLines(t, done, 2, slices.Concat([]string{`× =old \S+ +FAILING`}, unknown,
				[]string{`√ new +OK`, ``, `  ENDS`, `× \S+ +2 days +=old \S+ +caller +kubeconfig#client-certificate +kubernetes`})...)
			requireSays(t, done.stdout, `"jane"`, "Nodes' files were not seen, since the chart is not installed")
		},
		"CSV": func(t *testing.T, all ...string) {
			rows, err := csv.NewReader(strings.NewReader(run(t, append(all, "certificates", "--output=csv")...).stdout)).ReadAll()
			must(t, err)
			isUnreached := func(row []string) bool { return row[0] == "hangs-3" && row[8] == "unknown" }
			if rows[1][0] != "'"+quoted || rows[1][5] != "jane" || !slices.ContainsFunc(rows, isUnreached) {
				t.Errorf("got %q", rows)
			}
		},
	}
	for name, command := range commands {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			unpinned(t)
			began := time.Now()
			if command(t, kubeconfig, "--all-contexts"); time.Since(began) >= 2*kube.RequestTimeout {
				t.Errorf("it took %s, which is more than one time-out", time.Since(began))
			}
		})
	}
}

func (f fleet) agentsAreAsked(t *testing.T) {
	unpinned(t)
	c := f.newer.withChartRole(t)
	agent := c.copyHost(t).serve(t)
	for _, node := range []string{lab.NodeName, "down"} {
		c.apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: agent-%[1]s, namespace: %[2]s,
  labels: {app.kubernetes.io/name: kube-auth-exporter, app.kubernetes.io/component: control-plane},
  ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agents, uid: a, controller: true}]},
  spec: {nodeName: %[1]s, serviceAccountName: %[2]s, automountServiceAccountToken: false,
    containers: [{name: exporter, image: x, ports: [{containerPort: 10078}]}]}}`, node, release))
	}
	// The API server's own pod proxy refuses to dial loopback.
	prefix := fmt.Sprintf("/api/v1/namespaces/%s/pods/http:agent-%s:10078/proxy", release, lab.NodeName)
	toAgent := http.StripPrefix(prefix, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agent.address}))
	all := newContexts()
	all.addProxied(t, "new", f.newer, faultproxy.Fault(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		toAgent.ServeHTTP(w, r)
	}).Only(faultproxy.PathHas(prefix)))

	done := run(t, "certificates", all.write(t), "--context=new", "--valid-for=400d", "--output=json")
	found := outcomeOf(t, done)
	found.require(t, want{check: report.CheckAgents, target: "apiserver.crt", status: report.Failing, says: []string{lab.NodeName, "kubeadm certs renew apiserver"}})
	found.require(t, want{target: "agents", status: report.Unknown, says: []string{"1 node were not seen: down"}})
	var listed struct{ Certificates []report.Expiry }
	must(t, json.Unmarshal([]byte(done.stdout), &listed))
	i := slices.IndexFunc(listed.Certificates, func(e report.Expiry) bool { return e.Source == hostKubeletPEM })
	if i < 0 || listed.Certificates[i].Node != lab.NodeName || !listed.Certificates[i].Automatic || len(found.matching(want{target: hostKubeletPEM})) > 0 {
		t.Errorf("want the kubelet's certificate listed, as one that renews itself:\n%s", done.stdout)
	}

	limited := outcomeOf(t, run(t, append(c.asChart, "certificates", "--output=json")...))
	limited.require(t, want{check: report.CheckAgents, status: report.Skipped, says: []string{"may not get pods/proxy"}})
	c.kubectl(t, "delete", "clusterrole,clusterrolebinding", release)
}
