//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/monitoring"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const historyName = release + "-history"

// replicas are the chart's pods, which have its account and its ConfigMap, and no disk.
type replicas struct {
	cluster
	chart rendered
	pod   pod
}

func (r replicas) start(t *testing.T) exporter {
	t.Helper()
	p := r.pod
	var err error
	p.Port, err = lab.FreePort()
	must(t, err)
	return p.start(t)
}

func (r replicas) helm(t *testing.T, args ...string) {
	t.Helper()
	tool, err := lab.Tool("helm")
	must(t, err)
	if done := runProgram(t, "", tool, append(args, "--namespace="+release, "--kubeconfig="+r.Kubeconfig)...); done.exitCode != 0 {
		t.Fatalf("helm %s: %s", args[0], done.stderr)
	}
}

func (r replicas) history(t *testing.T) (object corev1.ConfigMap) {
	t.Helper()
	must(t, newDirectClient(t, r.Config()).call(t.Context(), http.MethodGet, "/api/v1/namespaces/"+release+"/configmaps/"+historyName, nil, &object))
	return object
}

// awaitStored waits until a command on a laptop is held to the history of o.
func (r replicas) awaitStored(t *testing.T, o operator) {
	t.Helper()
	eventually(t, "the history has "+o.component(), func() error {
		packed := writeFile(t, "history.gz", string(r.history(t).BinaryData["history.json.gz"]))
		if !strings.Contains(runProgram(t, "", "/bin/gzip", "-dc", packed).stdout, o.user()) {
			return errors.New("it has not")
		}
		return nil
	})
}

func TestTheHistoryLivesInTheCluster(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	must(t, c.StartControllerManager(t.Context(),
		"--controllers=bootstrapsigner,clusterrole-aggregation,deployment,garbagecollector,replicaset,root-ca-cert-publisher,serviceaccount"))
	r := replicas{cluster: c}
	r.helm(t, "install", release, chartDir, "--create-namespace", "--disable-openapi-validation", "--set=node.workers.enabled=false")
	r.chart = c.render(t, "cluster.extraArgs={--interval=1s}", "cluster.config.disable={"+builtInExcept(t)+"}")
	r.pod = c.schedule(t, r.chart, "cluster", "")
	r.pod.Image.Env = append(r.pod.Image.Env, lab.Thrift()...)
	for _, story := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"an upgrade crashes later", r.upgradeCrashesLater},
		{"an alert outlasts both replicas", r.alertOutlastsBothReplicas},
		{"an add-on leaves view", r.addOnLeavesView},
		{"it may write one object", r.mayWriteOneObject},
		{"what is not its own is left alone", r.leavesForeignContent},
	} {
		t.Run(story.name, func(t *testing.T) { unpinned(t); story.run(t) })
	}
}

// runPods says what a kubelet would of the pods that the controller-manager makes for o, until the roll-out is over.
func (o operator) runPods(t *testing.T, isCrashing bool) {
	t.Helper()
	status, ready := `"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "main", "ready": true}]`, int32(1)
	if isCrashing {
		status, ready = `"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [{"name": "main", "restartCount": 1,
  "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]`, 0
	}
	admin, podsPath := newDirectClient(t, o.Config()), "/api/v1/namespaces/"+o.namespace+"/pods"
	eventually(t, o.component()+" has rolled out", func() error {
		var pods corev1.PodList
		must(t, admin.call(t.Context(), http.MethodGet, podsPath, nil, &pods))
		for _, pod := range pods.Items {
			// An old pod may have gone meanwhile.
			_, _ = admin.exchange(t.Context(), http.Header{"Content-Type": {"application/merge-patch+json"}}, http.MethodPatch,
				podsPath+"/"+pod.Name+"/status", []byte(`{"status": {"phase": "Running", `+status+`}}`))
		}
		var d appsv1.Deployment
		must(t, admin.call(t.Context(), http.MethodGet, "/apis/apps/v1/namespaces/"+o.namespace+"/deployments/"+o.name, nil, &d))
		if s := d.Status; s.ObservedGeneration != d.Generation || s.Replicas != 1 || s.UpdatedReplicas != 1 || s.ReadyReplicas != ready {
			return fmt.Errorf("got %+v at generation %d", s, d.Generation)
		}
		return nil
	})
}

func (r replicas) runOperator(t *testing.T, name string) operator {
	t.Helper()
	o := operator{r.cluster, name + "-ns", name}
	r.apply(t, clusterGrant(name, o.namespace, name, operatorRules)+deployment(o.namespace, name, name, "image: example.org/widgets:1"))
	o.runPods(t, false)
	return o
}

func (r replicas) upgradeCrashesLater(t *testing.T) {
	if r.Minor() < 24 {
		t.Skip("kubectl patches a subresource only on a newer server")
	}
	o := r.runOperator(t, "upgraded")
	e := r.start(t)
	e.awaitWatched(t, o.component())
	r.dropResource(t, o.name, "services")
	upgraded := deployment(o.namespace, o.name, o.name, "image: example.org/widgets:2")
	r.apply(t, upgraded)
	e.requireQuiet(t) // Its new pod is still starting.
	o.runPods(t, false)
	e.requireQuiet(t)

	loss := want{component: o.component(), status: report.Failing, says: []string{"list services"}}
	o.runPods(t, true)
	e.awaitProblem(t, loss)
	stays := func(w want) {
		t.Helper()
		for range 6 {
			time.Sleep(250 * time.Millisecond)
			e.results(t).requireLasts(t, want{component: w.component, status: w.status})
		}
		e.awaitProblem(t, w)
	}
	r.kubectl(t, "rollout", "restart", "deployment", o.name, "-n", o.namespace)
	o.runPods(t, false)
	stays(loss)
	r.kubectl(t, "delete", "deployment", o.name, "-n", o.namespace)
	stays(want{component: o.component(), status: report.Failing, says: []string{"no repair was seen"}})
	r.apply(t, upgraded)
	o.runPods(t, false)
	stays(loss)

	began := e.began(t, o.component())
	e.terminate(t)
	r.helm(t, "upgrade", release, chartDir, "--reuse-values", "--disable-openapi-validation", "--set=clusterName=lab")
	r.helm(t, "rollback", release, "1")
	for document := range strings.SplitSeq(string(r.chart), "\n---\n") {
		if strings.Contains(document, "\n  name: "+historyName) {
			if _, err := r.Kubectl(t.Context(), document, "diff", "--server-side", "-f", "-"); err != nil {
				t.Errorf("the history shows as drift: %v", err)
			}
			r.apply(t, document) // As a GitOps sync does.
		}
	}
	laptop := r.check(t)
	laptop.requireProblems(t, loss)
	requireSays(t, run(t, "check", "--kubeconfig", r.Kubeconfig).stdout, "History: ConfigMap "+release+"/"+historyName)
	e = r.start(t)
	if stays(loss); !e.began(t, o.component()).Equal(began) {
		t.Errorf("it began at %s, and now at %s", began, e.began(t, o.component()))
	}
	r.paste(t, laptop.root(t, loss).Fix)
	e.awaitSilence(t)
}

func (o outcome) requireLasts(t *testing.T, w want) {
	t.Helper()
	if !slices.ContainsFunc(o.matching(w), report.Result.IsRootProblem) {
		t.Fatalf("no problem like %+v among:\n%s", w, o)
	}
}

// began returns the start of component's one episode, which must be open.
func (e exporter) began(t *testing.T, component string) time.Time {
	t.Helper()
	var document struct{ Episodes []report.Episode }
	must(t, json.Unmarshal([]byte(e.get(t, "/status.json")), &document))
	own := slices.DeleteFunc(document.Episodes, func(e report.Episode) bool { return e.Component != component || e.Status != report.Failing })
	if len(own) != 1 || !own[0].End.IsZero() {
		t.Fatalf("got the episodes %+v", own)
	}
	return own[0].Start
}

func (r replicas) alertOutlastsBothReplicas(t *testing.T) {
	const speedup = 30
	o, churned := r.runOperator(t, "paged"), r.runOperator(t, "churned")
	pods := []exporter{r.start(t), r.start(t)}
	stack := monitoring.Start(t, "../deploy/alerts", speedup, monitoring.Target{Address: pods[0].address}, monitoring.Target{Address: pods[1].address})
	r.awaitStored(t, o)
	r.awaitStored(t, churned)
	pages := func(wanted ...string) func() error {
		return func() error {
			var got []string
			for _, sent := range stack.Delivered() {
				for _, alert := range sent.Alerts {
					if sent.Receiver == "pager" && string(alert.Labels["component"]) == o.component() {
						got = append(got, alert.Status)
					}
				}
			}
			if !slices.Equal(got, wanted) {
				return fmt.Errorf("got %q", got)
			}
			return nil
		}
	}
	r.kubectl(t, "delete", "clusterrolebinding", o.name)
	eventually(t, "it pages", pages("firing"))
	for i := range pods {
		pods[i].Kill()
	}
	for _, e := range pods {
		e.replace(t)
	}
	// That is longer than the rules hold an alert whose exporter is away.
	held := time.After(10 * time.Minute / speedup)
	t.Run("meanwhile the replicas write seldom", func(t *testing.T) { r.writeSeldom(t, churned) })
	<-held
	must(t, pages("firing")())
	r.paste(t, pods[1].awaitProblem(t, want{component: o.component(), status: report.Failing}).Fix)
	eventually(t, "it ends", pages("firing", "resolved"))
}

func (r replicas) addOnLeavesView(t *testing.T) {
	o := r.runOperator(t, "viewer")
	const addOn = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.example.org}, spec: {
  group: example.org, scope: Namespaced, names: {kind: Gadget, plural: gadgets},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, rules: [{apiGroups: [example.org], resources: [gadgets], verbs: [list]}],
  metadata: {name: gadgets-view, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}}`
	r.apply(t, addOn)
	r.kubectl(t, "create", "clusterrolebinding", "viewer-view", "--clusterrole=view", "--user="+o.user())
	e := r.start(t)
	e.awaitWatched(t, o.component())
	r.kubectl(t, "delete", "clusterrole", "gadgets-view")
	e.awaitProblem(t, want{component: o.component(), status: report.Warning, says: []string{"list gadgets"}})
	r.kubectl(t, "delete", "crd", "gadgets.example.org")
	e.awaitSilence(t)
	o.runPods(t, true)
	e.requireQuiet(t)
}

func (r replicas) mayWriteOneObject(t *testing.T) {
	as := "--as=system:serviceaccount:" + release + ":" + release
	for _, line := range strings.Split(r.kubectl(t, "auth", "can-i", "--list", "--no-headers", "-n", release, as), "\n") {
		if regexp.MustCompile(`create|update|patch|delete|\[\*\]`).MatchString(line) && !strings.Contains(line, "reviews") &&
			!regexp.MustCompile(`^configmaps +\[\] +\[`+historyName+`\] +\[get update\]`).MatchString(line) {
			t.Errorf("it may also: %s", line)
		}
	}
}

// writeSeldom needs two running replicas that have stored o.
func (r replicas) writeSeldom(t *testing.T, o operator) {
	versionsDuring := func(d time.Duration, step func(i int)) int {
		var versions []string
		for i, end := 0, time.Now().Add(d); time.Now().Before(end); i++ {
			step(i)
			time.Sleep(250 * time.Millisecond)
			versions = append(versions, r.history(t).ResourceVersion)
		}
		return len(slices.Compact(versions)) - 1
	}
	eventually(t, "four intervals pass with no write", func() error {
		if writes := versionsDuring(4*time.Second, func(int) {}); writes > 0 {
			return fmt.Errorf("got %d", writes)
		}
		return nil
	})
	changes, admin, path := 0, newDirectClient(t, r.Config()), "/apis/rbac.authorization.k8s.io/v1/clusterroles/"+o.name
	var role rbacv1.ClusterRole
	must(t, admin.call(t.Context(), http.MethodGet, path, nil, &role))
	writes := versionsDuring(10*time.Second, func(i int) {
		changes++
		role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{fmt.Sprint("r", i)}, Verbs: []string{"get"}})
		must(t, admin.call(t.Context(), http.MethodPut, path, role, &role))
	})
	if t.Logf("two replicas wrote %d times for %d changes in 10 s", writes, changes); writes > 10 {
		t.Error("that is too often")
	}
}

func (r replicas) leavesForeignContent(t *testing.T) {
	packed := func(content string) string {
		path := writeFile(t, "history.json", content)
		runProgram(t, "", "/bin/gzip", path)
		return "--from-file=" + path + ".gz"
	}
	garbage := filepath.Join(t.TempDir(), "history.json.gz")
	must(t, os.WriteFile(garbage, []byte{0xff, 0xfe}, 0o600))
	for says, content := range map[string]string{
		"other data":           "--from-literal=colour=blue",
		"damaged":              "--from-file=" + garbage,
		"upgrade the exporter": packed(`{"kind": "kube-auth-exporter state file", "version": 3}`),
		"another cluster":      packed(`{"kind": "kube-auth-exporter state file", "version": 2, "cluster": "other"}`),
	} {
		r.kubectl(t, "delete", "configmap", historyName, "-n", release)
		r.kubectl(t, "create", "configmap", historyName, "-n", release, content)
		before, e := r.history(t).ResourceVersion, r.start(t)
		e.awaitProblem(t, want{component: "exporter", target: "history", status: report.Warning, says: []string{says}})
		if time.Sleep(time.Second); r.history(t).ResourceVersion != before {
			t.Errorf("what is %s was overwritten", says)
		}
		r.kubectl(t, "patch", "configmap", historyName, "-n", release, "--type=merge", `-p={"data": null, "binaryData": null}`)
		e.awaitSilence(t)
		e.Kill()
	}
	e := r.start(t)
	r.kubectl(t, "delete", "configmap", historyName, "-n", release)
	e.awaitProblem(t, want{component: "exporter", target: "history", status: report.Warning, says: []string{"cannot be written"}})
	r.kubectl(t, "create", "configmap", historyName, "-n", release)
	e.awaitSilence(t)
}
