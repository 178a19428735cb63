//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/hosttree"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// quickly spares the tests the agents' waits.
const quickly = "node.extraArgs={--interval=500ms},cluster.extraArgs={--interval=1s}"

func TestTheChartsPodsRun(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{ControllerManager: true})
	must(t, c.InstallAddons(t.Context()))
	c.withChartRole(t)
	t.Run("the Deployment leaves nothing unknown", c.deploymentSeesEverything)
	t.Run("helm test", c.helmTestTellsTheVerdict)
	t.Run("no default pod reads a key", c.noPodReadsAKey)
	t.Run("the control plane's certificates are watched", c.certificatesAreWatched)
	t.Run("the node's address tells little", c.nodeAddressTellsLittle)
	t.Run("a replaced file is not taken for the new one", c.replacedFileIsNoticed)
	t.Run("agents find their credentials in their mounts", c.mountsSuffice)
}

func (c cluster) deploymentSeesEverything(t *testing.T) {
	got := c.schedule(t, c.render(t), "cluster", "").check(t)
	got.requireSilent(t)
	got.require(t, want{component: "kube-proxy", check: report.CheckPermission, status: report.OK})
	got.require(t, want{target: "exporter's token", status: report.OK})

	chart := c.render(t, quickly, "rbac.impersonate.serviceAccounts={kube-system/kube-proxy}")
	c.apply(t, string(chart))
	e := c.schedule(t, chart, "cluster", "").start(t)
	e.await(t, 1, "kubeauth_identity_info", "component", "kube-proxy", "method", "impersonate")
	e.await(t, 1, "kubeauth_identity_info", "component", "kube-scheduler", "method", "subject")
	e.awaitSilence(t)
}

func (c cluster) helmTestTellsTheVerdict(t *testing.T) {
	const impossible = "cluster.config.components[0].name=gone,cluster.config.components[0].required[0].file=/gone"
	var charts []string
	for setting, exitCode := range map[string]int{"clusterName=lab": 0, impossible: 2} {
		chart, err := helmTemplate(t, release, chartDir, "--namespace", release, "--set", setting)
		must(t, err)
		charts = append(charts, chart)
		if done := c.schedule(t, rendered(chart), "test", "").run(t); done.exitCode != exitCode || !strings.Contains(done.stdout, "Verdict: ") {
			t.Errorf("with %s it exits %d:\n%s", setting, done.exitCode, done.stdout)
		}
	}
	c.requireAdmitted(t, charts...)
}

// The tree is the real kubeadm's. The worker's agent gets there if the node lacks its label.
func (c cluster) noPodReadsAKey(t *testing.T) {
	unpinned(t)
	keys := []string{"/etc/kubernetes/pki/ca.key", "/etc/kubernetes/pki/sa.key", "/etc/kubernetes/admin.conf"}
	chart := c.render(t)
	for component := range chart.specs() {
		p := c.schedule(t, chart, component, c.copyHost(t).root)
		if i := slices.IndexFunc(keys, func(key string) bool { return p.canRead(t, key) }); i >= 0 {
			t.Errorf("the %s pod reads %s", component, keys[i])
		}
	}
	root := c.schedule(t, c.render(t, "node.controlPlane.enabled=true"), "control-plane", c.copyHost(t).root)
	if slices.ContainsFunc(keys, func(key string) bool { return !root.canRead(t, key) }) {
		t.Error("the opt-in agent cannot read them either, so the test proves nothing")
	}

	exposed := want{target: "signing keys", status: report.Warning, says: []string{".key"}}
	h := c.copyHost(t)
	c.schedule(t, chart, "worker", h.root).check(t).requireSilent(t)
	c.schedule(t, c.render(t, "node.extraHostPaths={/etc/kubernetes/pki}"), "worker", h.root).check(t).require(t, exposed)
	must(t, os.Rename(h.path("/etc/kubernetes/pki"), h.path("/etc/kubernetes/ssl")))
	must(t, os.Symlink("ssl", h.path("/etc/kubernetes/pki"))) // As kubespray has it.
	c.schedule(t, c.render(t, "node.extraHostPaths={/etc/kubernetes/ssl}"), "worker", h.root).check(t).
		require(t, want{target: "signing keys", status: report.Warning, says: []string{"/ssl/"}})

	h = c.copyHost(t)
	must(t, os.Chmod(h.path(keys[0]), 0o644))
	c.schedule(t, chart, "certificates", h.root).check(t).requireProblems(t, exposed)
}

func (c cluster) certificatesAreWatched(t *testing.T) {
	unpinned(t)
	// What is meant for the root agents changes nothing.
	chart := c.render(t, quickly, "node.config.mustExist={kubelet},node.containerSecurityContext.runAsUser=0")
	h := certHost{c.copyHost(t), c}
	got := c.schedule(t, chart, "certificates", h.root).check(t)
	got.requireSilent(t)
	if skipped := got.matching(want{status: report.Skipped}); len(skipped) != 1 || !strings.Contains(skipped[0].Message, "node.controlPlane.enabled") {
		t.Errorf("want one skipped result, with the value that allows more:\n%s", got)
	}

	h = certHost{c.copyHost(t), c}
	h.renew(t, "apiserver", "ca", pkitest.Life(-certYear, certDay))
	must(t, os.Chmod(h.path(certDir+"apiserver.crt"), 0o644))
	must(t, os.Chmod(h.path(certDir+"front-proxy-client.crt"), 0o600))
	must(t, os.Chmod(h.path(certDir+"etcd"), 0o700))
	p := c.schedule(t, chart, "certificates", h.root)
	p.start(t).await(t, 1, "kubeauth_problem", "target", certDir+"apiserver.crt", "reason", "expiring", "status", "failing")
	got = p.check(t)
	got.requireProblems(t, want{target: "apiserver.crt", says: []string{"kubeadm certs renew apiserver"}})
	got.require(t, want{status: report.Skipped, says: []string{"front-proxy-client.crt"}})

	h.link(t, certDir+"apiserver.crt", "/elsewhere/apiserver.crt")
	p.check(t).require(t, want{status: report.Skipped, says: []string{"/apiserver.crt"}})
}

func (c cluster) nodeAddressTellsLittle(t *testing.T) {
	unpinned(t)
	h := certHost{c.copyHost(t), c}
	h.rotateKubelet(t, h.pair(t, "ca"), "2001", pkitest.Life(-certYear, certDay))
	p := c.schedule(t, c.render(t, quickly), "worker", h.root)
	outside := p.start(t)
	inside := exporter{outside.Process, fmt.Sprint("127.0.0.1:", p.Port)}
	for _, route := range []string{
		"GET /", "GET /status", "GET /status.json", "GET /status.txt", "GET /status.txt?component=kubelet", "GET /any/status", "POST /-/reload", "PUT /-/reload",
	} {
		method, path, _ := strings.Cut(route, " ")
		if body, err := outside.request(t.Context(), method, path); err == nil {
			t.Errorf("%s is answered on the node's address: %.200s", route, body)
		}
		_, err := inside.request(t.Context(), method, path)
		must(t, err)
	}
	id := outside.await(t, 1, "kubeauth_problem_info", "component", "kubelet").series("kubeauth_problem_info")[0].Metric["id"]
	requireSays(t, outside.get(t, "/status.txt?id="+string(id)), "Fix:")
	for _, query := range []string{"id=", "id=0", "id=0&component=kubelet"} {
		if text, _ := outside.request(t.Context(), http.MethodGet, "/status.txt?"+query); strings.Contains(text, "kubelet") {
			t.Errorf("%s tells of another problem:\n%s", query, text)
		}
	}
	outside.get(t, "/runbooks/KubeAuthProblem")
}

func (c cluster) replacedFileIsNoticed(t *testing.T) {
	unpinned(t)
	for _, aside := range []string{"", "~"} {
		h := c.copyHost(t).asWorker(t)
		p := c.schedule(t, c.render(t, quickly), "worker", h.root)
		e := p.start(t)
		e.await(t, 1, "kubeauth_credential_accepted", "component", "kubelet")
		e.awaitSilence(t)

		h.write(t, hostKubeletConf+".new", []byte("broken"))
		must(t, os.Rename(h.path(hostKubeletConf), h.path(hostKubeletConf+aside)))
		must(t, os.Rename(h.path(hostKubeletConf+".new"), h.path(hostKubeletConf)))
		inside := exporter{e.Process, fmt.Sprint("127.0.0.1:", p.Port)}
		inside.awaitProblem(t, want{target: hostKubeletConf, status: report.Unknown, says: []string{"delete the agent's pod"}})
		eventually(t, "the former file no longer counts", func() error {
			if accepted := e.scrape(t).series("kubeauth_credential_accepted"); len(accepted) > 0 {
				return fmt.Errorf("got %v", accepted)
			}
			return nil
		})
		p.check(t).require(t, want{target: hostKubeletConf, status: report.Failing, reason: report.ReasonMalformed})
	}
}

func (c cluster) mountsSuffice(t *testing.T) {
	trees := hosttree.Prepare(t, c.Cluster)
	for _, d := range distributionCases() {
		value := d.detected
		if d.layout == hosttree.RKE1Opt {
			value = "rke1-opt"
		}
		chart := c.render(t, "node.controlPlane.enabled=true,distribution="+value)
		t.Run(string(d.layout), func(t *testing.T) {
			trees.Grant(t, d.layout)
			for _, node := range d.nodes {
				dir := t.TempDir()
				if d.layout == hosttree.K0s && node.role == hosttree.ControlPlane {
					// Only a controller that is also a worker runs pods.
					hosttree.Build(t, dir, d.layout, hosttree.Worker, trees)
				}
				tree := hosttree.Build(t, dir, d.layout, node.role, trees)
				got := c.schedule(t, chart, string(node.role), tree.Root).check(t)
				got.requireSilent(t)
				requireReviewed(t, got, tree, node.role)
				if node.role == hosttree.ControlPlane { // As if it lacked its label.
					c.schedule(t, chart, "worker", tree.Root).check(t).requireSilent(t)
				}
			}
		})
	}
}

// The first table of the page has a row for each pod. What stands in code there is held against the chart.
func TestTheSecurityTableIsTrue(t *testing.T) {
	t.Parallel()
	c := cluster{&lab.Cluster{Version: lab.DefaultVersion}}
	withTest, err := helmTemplate(t, release, chartDir)
	must(t, err)
	pods, optIn := rendered(withTest).specs(), c.render(t, "node.controlPlane.enabled=true").specs()["control-plane"]
	rows := regexp.MustCompile("(?m)^\\| `([a-z-]+)`(.*)\\|$").FindAllStringSubmatch(strings.Split(readFile(t, "../docs/security.md"), "\n## ")[0], -1)
	for _, row := range rows {
		cells, name := strings.Split(row[2], "|"), row[1]
		spec, isDefault := pods[name]
		if delete(pods, name); !isDefault {
			spec = optIn
		}
		claims := map[string][2]string{
			"default": {fmt.Sprint(isDefault), fmt.Sprint(!strings.Contains(cells[0], "off by default"))},
			"user":    {identityOf(spec), inCode(cells[1])},
			"files":   {hostPathsOf(t, spec), inCode(cells[2])},
			"token":   {fmt.Sprint(ptr.Deref(spec.AutomountServiceAccountToken, true)), fmt.Sprint(strings.Contains(cells[2], "role"))},
			"writes":  {fmt.Sprint(ptr.Deref(spec.AutomountServiceAccountToken, true)), fmt.Sprint(!strings.Contains(cells[3], "Nothing"))},
			"network": {fmt.Sprint(spec.HostNetwork), fmt.Sprint(strings.Contains(cells[4], "host's network"))},
		}
		for what, claim := range claims {
			if claim[0] != claim[1] {
				t.Errorf("%s, %s: the chart has %q, and the table %q", name, what, claim[0], claim[1])
			}
		}
	}
	if len(pods) > 0 || len(rows) == 0 {
		t.Errorf("the table has %d rows, and lacks %v", len(rows), pods)
	}
	requireOnlyHistoryIsWritten(t, rendered(withTest))
}

func inCode(cell string) string {
	words := regexp.MustCompile("`[^`]+`").FindAllString(cell, -1)
	return strings.ReplaceAll(strings.Join(slices.Sorted(slices.Values(words)), " "), "`", "")
}

// identityOf returns the user and the capabilities of a pod that has no other power.
func identityOf(spec corev1.PodSpec) string {
	own := spec.Containers[0].SecurityContext
	if spec.HostPID || spec.HostIPC || own.Privileged != nil || *own.AllowPrivilegeEscalation || !*own.ReadOnlyRootFilesystem || own.Capabilities.Drop[0] != "ALL" {
		return "more than a user's"
	}
	identity := fmt.Sprint(*spec.SecurityContext.RunAsUser)
	for _, capability := range own.Capabilities.Add {
		identity += " " + string(capability)
	}
	return identity
}

func hostPathsOf(t *testing.T, spec corev1.PodSpec) string {
	var paths []string
	for _, volume := range spec.Volumes {
		if volume.HostPath != nil {
			paths = append(paths, volume.HostPath.Path)
		}
	}
	if slices.ContainsFunc(spec.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool { return !m.ReadOnly }) {
		t.Errorf("a mount is writable: %v", spec.Containers[0].VolumeMounts)
	}
	return strings.Join(slices.Sorted(slices.Values(paths)), " ")
}

func requireOnlyHistoryIsWritten(t *testing.T, chart rendered) {
	for document := range strings.SplitSeq(string(chart), "\n---\n") {
		var role rbacv1.Role
		_ = yaml.Unmarshal([]byte(document), &role) // Any other kind has no rules.
		for _, rule := range role.Rules {
			resources := strings.Join(rule.Resources, " ")
			onlyReads := regexp.MustCompile(`^((get|list|watch) ?)+$`).MatchString(strings.Join(rule.Verbs, " "))
			isHistory := resources == "configmaps" && slices.Equal(rule.ResourceNames, []string{historyName})
			isReview := resources == "subjectaccessreviews selfsubjectaccessreviews"
			if (!onlyReads && !isHistory && !isReview) || regexp.MustCompile(`secrets|/|\*`).MatchString(resources) {
				t.Errorf("%s allows more than the table says: %v", role.Name, rule)
			}
		}
	}
}
