//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// TestRealPrograms holds each fix to its claim: the program itself works again.
func TestRealPrograms(t *testing.T) {
	t.Parallel()
	s := startStage(t)
	const (
		schedulerUser = "system:kube-scheduler"
		managerUser   = "system:kube-controller-manager"
	)
	scheduler := &realProgram{start: func(ctx context.Context) (*lab.Process, error) { return s.StartScheduler(ctx) }}
	manager := &realProgram{start: s.LaunchControllerManager, process: s.ControllerManager}
	dns, resolvesService := s.coreDNS(t)
	metrics, servesMetrics := s.metricsServer(t)
	for _, program := range []*realProgram{scheduler, manager, dns, metrics} {
		program.keepRunning(t)
		t.Cleanup(func() { program.process.Kill() })
	}

	// The outages of a round do not depend on each other, and each has a component to itself.
	for i, round := range [][]realOutage{
		{
			{component: "kube-scheduler", user: schedulerUser, program: scheduler, work: s.bindsPod, binding: "clusterrolebinding/" + schedulerUser, restart: true},
			{component: "disruption-controller", program: manager, work: s.fillsBudget, role: "system:controller:disruption-controller", resource: "poddisruptionbudgets/status"},
			{component: "coredns", program: dns, work: resolvesService, binding: "clusterrolebinding/system:coredns", restart: true},
			{component: "metrics-server", program: metrics, work: servesMetrics, binding: "clusterrolebinding/metrics-server:system:auth-delegator"},
		},
		{
			{component: "kube-scheduler", user: schedulerUser, program: scheduler, work: s.bindsPod, role: schedulerUser, resource: "pods/binding"},
			{component: "replicaset-controller", program: manager, work: s.makesPods, binding: "clusterrolebinding/system:controller:replicaset-controller"},
			{component: "disruption-controller", program: manager, work: s.fillsBudget, binding: "clusterrolebinding/system:controller:disruption-controller"},
			{component: "metrics-server", program: metrics, work: servesMetrics, binding: "clusterrolebinding/system:metrics-server", restart: true},
		},
		{
			{component: "kube-scheduler", user: schedulerUser, program: scheduler, work: s.bindsPod, role: schedulerUser, resource: "deviceclasses", restart: true},
			{component: "kube-controller-manager", user: managerUser, program: manager, work: s.makesPods, binding: "clusterrolebinding/" + managerUser, restart: true},
			{component: "metrics-server", program: metrics, work: servesMetrics, binding: "rolebinding/metrics-server-auth-reader", restart: true},
		},
	} {
		if !t.Run(fmt.Sprint("round ", i+1), func(t *testing.T) { s.playOut(t, round) }) {
			return // It has left its damage.
		}
	}
	t.Run("profiles know what the programs ask", s.profilesKnowTheRequests)
	for _, program := range []*realProgram{scheduler, manager, dns, metrics} {
		program.process.Kill()
	}
	t.Run("metrics-server under another image name", s.renamedMetricsServer)
}

// realProgram is one that is started again when it exits, as a kubelet would.
type realProgram struct {
	start   func(context.Context) (*lab.Process, error)
	process *lab.Process
}

func (p *realProgram) keepRunning(t *testing.T) {
	t.Helper()
	if p.process != nil {
		select {
		case <-p.process.Done():
		default:
			return
		}
	}
	process, err := p.start(t.Context())
	must(t, err)
	p.process = process
}

// realWork gives a program something new to do. done says why it is not done yet.
type realWork func(t *testing.T, name string) (done func() error)

// realOutage deletes a binding, given as kind/name, or takes a resource from a ClusterRole.
type realOutage struct {
	// user defaults to the account in kube-system that has the component's name.
	component, user         string
	program                 *realProgram
	work                    realWork
	binding, role, resource string
	// restart is for a loss that open watches hide until the program next starts.
	restart bool
}

func (o realOutage) who() principal {
	return principalOf(cmp.Or(o.user, systemAccount(o.component)))
}

func (o realOutage) String() string {
	if o.binding != "" {
		return o.component + " loses the " + strings.ReplaceAll(o.binding, "/", " ")
	}
	return o.component + " loses the rule for " + strings.ReplaceAll(o.resource, "/", " ")
}

// stage is the control plane that the programs share.
type stage struct {
	cluster
	api      authority
	auditLog string
	entries  []auditEntry
	// decoded is how many bytes of the log the entries are from.
	decoded int64
	tasks   int
}

func startStage(t *testing.T) *stage {
	t.Helper()
	log, flags := auditing(t)
	// The add-ons' versions are fixed, and they do not fit every server.
	c := startCluster(t, lab.Options{Version: lab.DefaultVersion, ControllerManager: true, APIServerFlags: flags})
	must(t, c.InstallAddons(t.Context()))
	c.kubectl(t, "patch", "node", lab.NodeName, "--subresource=status", "--type=merge", "-p",
		`{"status": {"allocatable": {"pods": "110", "cpu": "8", "memory": "8Gi"}, "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}`)
	return &stage{cluster: c, api: c.authority(t), auditLog: log}
}

// playOut runs the whole loop, from work through fault, diagnosis and fix to work.
func (s *stage) playOut(t *testing.T, round []realOutage) {
	unpinned(t) // The programs change the cluster as they go.
	done, before, causes := make([]func() error, len(round)), make([][]power, len(round)), make([]want, len(round))
	assignAll := func() {
		for i, o := range round {
			s.tasks++
			done[i] = o.work(t, fmt.Sprintf("task-%d", s.tasks))
		}
	}
	awaitAll := func(what string) {
		t.Helper()
		for i, o := range round {
			eventually(t, fmt.Sprintf("%s, and %s", o, what), func() error {
				o.program.keepRunning(t)
				return done[i]()
			})
		}
	}
	defer func() {
		for _, o := range round {
			if log := o.program.process.Log(); t.Failed() {
				t.Logf("the log of %s ends:\n%s", o.component, log[max(0, len(log)-2000):])
			}
		}
	}()
	assignAll()
	awaitAll("works before that")

	for i, o := range round {
		before[i], causes[i] = s.api.powersOf(t, o.who()), want{component: o.component, status: report.Failing}
		if o.binding != "" {
			s.kubectl(t, "delete", "--namespace=kube-system", o.binding)
		} else {
			s.dropResource(t, o.role, o.resource)
		}
		if s.api.awaitFewer(t, o.who(), before[i]); o.restart {
			o.program.process.Kill()
		}
	}
	broken := time.Now()
	for _, o := range round {
		o.program.keepRunning(t)
	}
	assignAll()
	// A refusal shows that it has tried, so that undone work is not just slow work.
	for i, o := range round {
		eventually(t, "the API server refuses "+o.component, func() error {
			if done[i]() == nil {
				t.Fatalf("%s, and still works", o)
			}
			if !slices.ContainsFunc(s.audited(t), func(e auditEntry) bool {
				return e.User.Username == o.who().user && e.isRefused() && e.StageTimestamp.After(broken)
			}) {
				return errors.New("the audit log has no refusal")
			}
			return nil
		})
	}

	got := s.check(t)
	got.requireProblems(t, causes...)
	for i, o := range round {
		if done[i]() == nil {
			t.Fatalf("%s, and works without its fix", o)
		}
		s.paste(t, got.root(t, causes[i]).Fix)
		s.api.requireSamePowers(t, o.who(), before[i])
	}
	awaitAll("works again")
	s.check(t).requireSilent(t)
}

// idlePod is the spec of a pod that nothing runs.
const idlePod = `containers: [{name: main, image: example.org/idle:1}], tolerations: [{operator: Exists}]`

func (s *stage) bindsPod(t *testing.T, name string) func() error {
	s.apply(t, fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec: {%s}", name, idlePod))
	return func() error {
		var pod corev1.Pod
		must(t, s.api.call(t.Context(), http.MethodGet, "/api/v1/namespaces/default/pods/"+name, nil, &pod))
		if pod.Spec.NodeName == "" {
			return fmt.Errorf("the pod has no node: %+v", pod.Status.Conditions)
		}
		return nil
	}
}

func (s *stage) makesPods(t *testing.T, name string) func() error {
	s.apply(t, fmt.Sprintf(`
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: %[1]s}
spec: {selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {%[2]s}}}`, name, idlePod))
	return func() error {
		var pods corev1.PodList
		must(t, s.api.call(t.Context(), http.MethodGet, "/api/v1/namespaces/default/pods?labelSelector=app%3D"+name, nil, &pods))
		if len(pods.Items) == 0 {
			return errors.New("the ReplicaSet has no pod")
		}
		return nil
	}
}

func (s *stage) fillsBudget(t *testing.T, name string) func() error {
	s.kubectl(t, "create", "poddisruptionbudget", name, "--selector=app="+name, "--min-available=1")
	return func() error {
		var budget policyv1.PodDisruptionBudget
		must(t, s.api.call(t.Context(), http.MethodGet, "/apis/policy/v1/namespaces/default/poddisruptionbudgets/"+name, nil, &budget))
		if budget.Status.DesiredHealthy != 1 {
			return fmt.Errorf("the budget's status is %+v", budget.Status)
		}
		return nil
	}
}

// coreDNS runs under the account and role that kubeadm made.
func (s *stage) coreDNS(t *testing.T) (*realProgram, realWork) {
	t.Helper()
	s.kubectl(t, "--namespace=kube-system", "set", "image", "deployment/coredns", "coredns=registry.k8s.io/coredns/coredns:v"+coreDNSVersion)
	kubeconfig := s.accountKubeconfig(t, "kube-system", "coredns")
	port, err := lab.FreePort()
	must(t, err)
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, fmt.Sprintf("127.0.0.1:%d", port))
	}}
	program := &realProgram{start: func(context.Context) (*lab.Process, error) { return s.StartCoreDNS(kubeconfig, port) }}
	return program, func(t *testing.T, name string) func() error {
		address := s.kubectl(t, "create", "service", "clusterip", name, "--tcp=80", "-o=jsonpath={.spec.clusterIP}")
		return func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			found, err := resolver.LookupNetIP(ctx, "ip4", name+".default.svc.cluster.local.")
			if err == nil && found[0].Unmap().String() != address {
				return fmt.Errorf("want %s, got %v", address, found)
			}
			return err
		}
	}
}

// metricsServer has a role of its own and two stock ones, as when it is installed.
// Callers reach it directly, not through the aggregator.
func (s *stage) metricsServer(t *testing.T) (*realProgram, realWork) {
	t.Helper()
	s.apply(t, deployment("kube-system", "metrics-server", "metrics-server", "image: example.org/metrics-server:v"+metricsServerVersion)+
		clusterGrant("system:metrics-server", "kube-system", "metrics-server", metricsRules)+`---
{apiVersion: v1, kind: Pod, metadata: {name: measured}, spec: {nodeName: `+lab.NodeName+`, `+idlePod+`}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: top}, rules: [{apiGroups: [metrics.k8s.io], resources: [pods], verbs: [get]}]}
`)
	const account = "--serviceaccount=kube-system:metrics-server"
	s.kubectl(t, "create", "clusterrolebinding", "metrics-server:system:auth-delegator", "--clusterrole=system:auth-delegator", account)
	s.kubectl(t, "create", "rolebinding", "metrics-server-auth-reader", "--namespace=kube-system", "--role=extension-apiserver-authentication-reader", account)
	s.kubectl(t, "create", "clusterrolebinding", "top", "--clusterrole=top", "--group=top")
	s.kubectl(t, "patch", "pod", "measured", "--subresource=status", "--type=merge", "-p", `{"status": {"phase": "Running"}}`)
	return s.metricsServerAs(t, s.accountKubeconfig(t, "kube-system", "metrics-server"))
}

// renamedMetricsServer is known to the exporter by its history alone.
func (s *stage) renamedMetricsServer(t *testing.T) {
	unpinned(t)
	o := operator{s.cluster, "kube-system", "usage"}
	s.apply(t, deployment(o.namespace, o.name, o.name, "image: example.org/platform/usage:3")+clusterGrant(o.name, o.namespace, o.name, metricsRules))
	const account = "--serviceaccount=kube-system:usage"
	s.kubectl(t, "create", "clusterrolebinding", "usage-delegator", "--clusterrole=system:auth-delegator", account)
	s.kubectl(t, "create", "rolebinding", "usage-reader", "--namespace=kube-system", "--role=extension-apiserver-authentication-reader", account)
	o.setReady(t, 1)
	e := s.serve(t, "--interval=1h", "--config.file="+writeFile(t, "config.yaml", "workloads: {watch: [kube-system]}"))
	e.awaitWatched(t, o.component())
	who := principalOf(o.user())
	before := s.api.powersOf(t, who)
	for _, loss := range []struct {
		// object is deleted. Without one, a rule is dropped.
		object string
		cause  want
	}{
		{"", want{target: "ClusterRole usage", status: report.Warning, says: []string{" pods", "as of 20"}}},
		{"clusterrolebinding/usage", want{target: "ClusterRoleBinding usage", reason: report.ReasonDenied, says: []string{"is gone"}}},
		{"clusterrole/usage", want{target: "ClusterRoleBinding usage", reason: report.ReasonRoleMissing, says: []string{"as it was seen"}}},
		{"serviceaccount/usage", want{target: "serviceaccount/" + o.component(), status: report.Failing}},
	} {
		if loss.cause.component = o.component(); loss.object == "" {
			s.dropResource(t, o.name, "pods")
		} else {
			s.kubectl(t, "delete", "--namespace=kube-system", loss.object)
		}
		s.paste(t, e.awaitProblem(t, loss.cause).Fix)
		s.api.requireSamePowers(t, who, before)
		e.awaitSilence(t)
		o.setReady(t, 1)
	}
	// It starts only now, as its open watches would have outlasted any loss.
	program, work := s.metricsServerAs(t, s.accountKubeconfig(t, o.namespace, o.name))
	program.keepRunning(t)
	defer program.process.Kill()
	eventually(t, "it serves metrics", work(t, "last-task"))
}

const metricsRules = `[{apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}, {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}]`

func (s *stage) metricsServerAs(t *testing.T, kubeconfig string) (*realProgram, realWork) {
	t.Helper()
	kubelet := httptest.NewTLSServer(http.HandlerFunc(s.serveResourceMetrics))
	t.Cleanup(kubelet.Close)
	port, err := lab.FreePort()
	must(t, err)
	program := &realProgram{start: func(context.Context) (*lab.Process, error) {
		return s.StartMetricsServer(kubeconfig, port, kubelet.Listener.Addr().(*net.TCPAddr).Port)
	}}
	return program, func(t *testing.T, name string) func() error {
		// A new caller each time, since it remembers whom it has authorized.
		config, err := clientcmd.BuildConfigFromFlags(fmt.Sprintf("https://127.0.0.1:%d", port), s.userKubeconfig(t, name, "top"))
		must(t, err)
		config.CAData, config.Insecure = nil, true
		caller := newDirectClient(t, config)
		return func() error {
			// Until its caches fill, it listens and does not answer.
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			var usage struct {
				Containers []struct{ Usage struct{ Memory string } }
			}
			err := caller.call(ctx, http.MethodGet, "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods/measured", nil, &usage)
			if err == nil && (len(usage.Containers) != 1 || usage.Containers[0].Usage.Memory != "1Mi") {
				return fmt.Errorf("got %+v", usage)
			}
			return err
		}
	}
}

// serveResourceMetrics stands in for a kubelet, and authorizes its caller as one does.
func (s *stage) serveResourceMetrics(w http.ResponseWriter, r *http.Request) {
	login := authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")}}
	if err := s.api.call(r.Context(), http.MethodPost, "/apis/authentication.k8s.io/v1/tokenreviews", login, &login); err != nil || !login.Status.Authenticated {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	caller := principal{login.Status.User.Username, login.Status.User.Groups}
	if allowed, err := s.api.allows(r.Context(), caller, power{verb: "get", resource: "nodes/metrics", name: lab.NodeName}); err != nil || !allowed || r.URL.Path != "/metrics/resource" {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	// A container between 10 seconds and one resolution old is reported after a single scrape.
	now := time.Now()
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	fmt.Fprintf(w, `container_cpu_usage_seconds_total%[1]s 1 %[2]d
container_memory_working_set_bytes%[1]s 1048576 %[2]d
container_start_time_seconds%[1]s %[3]d %[2]d
node_cpu_usage_seconds_total 1 %[2]d
node_memory_working_set_bytes 1048576 %[2]d
`, `{container="main",namespace="default",pod="measured"}`, now.UnixMilli(), now.Unix()-12)
}
