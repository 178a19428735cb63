//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// operator is a workload that no profile knows, with an account, a ClusterRole and a binding, all of its name.
type operator struct {
	cluster
	namespace, name string
}

func (o operator) user() string      { return "system:serviceaccount:" + o.namespace + ":" + o.name }
func (o operator) component() string { return o.namespace + "/" + o.name }

func deployment(namespace, name, account, container string) string {
	return fmt.Sprintf(`---
{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[3]s, namespace: %[1]s}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[2]s, namespace: %[1]s}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec: {serviceAccountName: %[3]s, containers: [{name: main, %[4]s}]}
`, namespace, name, account, container)
}

func clusterGrant(name, namespace, account, rules string) string {
	return fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: %[4]s}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{kind: ServiceAccount, namespace: %[2]s, name: %[3]s}]
`, name, namespace, account, rules)
}

const operatorRules = `[{apiGroups: [""], resources: [pods, services], verbs: [list, watch]}, {apiGroups: [""], resources: [configmaps], verbs: [get, update]}]`

// installOperator leaves a ready operator in a namespace of its own, until the test ends.
func (c cluster) installOperator(t *testing.T, name string) operator {
	t.Helper()
	o := operator{c, name + "-ns", name}
	c.apply(t, clusterGrant(name, o.namespace, name, operatorRules)+deployment(o.namespace, name, name, "image: example.org/widgets:1"))
	o.setReady(t, 1)
	return o
}

func (o operator) uninstall(t *testing.T) {
	t.Helper()
	o.kubectl(t, "delete", "--ignore-not-found", "--namespace="+o.namespace, "deployment/"+o.name, "clusterrolebinding/"+o.name, "clusterrole/"+o.name)
}

// setReady says what the Deployment controller would of its one pod.
func (o operator) setReady(t *testing.T, ready int) {
	t.Helper()
	path := "/apis/apps/v1/namespaces/" + o.namespace + "/deployments/" + o.name
	var d appsv1.Deployment
	must(t, json.Unmarshal([]byte(o.kubectl(t, "get", "--raw", path)), &d))
	d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: int32(ready), AvailableReplicas: int32(ready)}
	admin := newDirectClient(t, o.Config())
	must(t, admin.call(t.Context(), http.MethodPut, path+"/status?fieldManager=kubectl", d, nil))
}

// results returns what the status page shows now.
func (e exporter) results(t *testing.T) outcome {
	t.Helper()
	var document struct{ Results []report.Result }
	must(t, json.Unmarshal([]byte(e.get(t, "/status.json")), &document))
	return outcome{results: document.Results}
}

// awaitProblem waits until the one root problem is like w, and returns it.
func (e exporter) awaitProblem(t *testing.T, w want) report.Result {
	t.Helper()
	var roots []report.Result
	eventually(t, fmt.Sprintf("the one problem is like %+v", w), func() error {
		got := e.results(t)
		roots = slices.DeleteFunc(slices.Clone(got.results), func(r report.Result) bool { return !r.IsRootProblem() })
		if len(roots) != 1 || !w.matches(roots[0]) {
			return fmt.Errorf("got:\n%s", got)
		}
		return nil
	})
	return roots[0]
}

// awaitWatched waits until the exporter has seen a workload, and so its grants.
func (e exporter) awaitWatched(t *testing.T, component string) {
	t.Helper()
	eventually(t, component+" is watched", func() error {
		if !strings.Contains(e.get(t, "/status.json"), `"workload": "Deployment `+component+`"`) {
			return errors.New("it is not")
		}
		return nil
	})
}

// requireQuiet waits for longer than the exporter takes to react, and for silence.
func (e exporter) requireQuiet(t *testing.T) {
	t.Helper()
	time.Sleep(1500 * time.Millisecond)
	e.awaitSilence(t)
}
