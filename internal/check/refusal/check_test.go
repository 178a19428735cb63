package refusal

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// fixture runs the check against an API server that denies all, and serves every group but optional.example.
type fixture struct {
	*testTracker
	t        *testing.T
	check    *Check
	view     cluster.View
	workload *kube.Workload
	pods     []corev1.Pod
	events   []corev1.Event
	// log was written at loggedAt. Logs may be read only if it is set.
	log      string
	loggedAt time.Time
	allows   atomic.Bool
}

func newFixture(t *testing.T) *fixture {
	s := &fixture{testTracker: newTestTracker(), t: t}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL}, 0)
	if err != nil {
		t.Fatal(err)
	}
	s.workload = s.watch("kube-system", "operator", true)
	s.check = NewInCluster(client, fixtureViews{fixture: s}, s.AuditTracker, false, s.now)
	s.run()
	return s
}

type fixtureViews struct {
	cluster.Source
	fixture *fixture
}

func (v fixtureViews) View(context.Context) *cluster.View { return &v.fixture.view }
func (fixtureViews) Subscribe() chan struct{}             { return nil }

func (s *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var answer any
	switch meta := (metav1.ListMeta{ResourceVersion: "1"}); path.Base(r.URL.Path) {
	case "subjectaccessreviews":
		answer = verdict(s.allows.Load())
	case "selfsubjectaccessreviews":
		answer = verdict(s.log != "")
	case "pods":
		list := corev1.PodList{ListMeta: meta}
		if strings.Contains(r.URL.Path, "/kube-system/") {
			list.Items = s.pods
		}
		answer = list
	case "events":
		answer = corev1.EventList{ListMeta: meta, Items: s.events}
	case "log":
		if since, _ := time.ParseDuration(r.FormValue("sinceSeconds") + "s"); s.clock.Sub(s.loggedAt) <= since {
			_, _ = io.WriteString(w, s.log)
		}
		return
	case "readyz":
		_, _ = io.WriteString(w, "ok")
		return
	case "optional.example":
		http.NotFound(w, r)
		return
	default:
		w.WriteHeader(http.StatusForbidden)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

func verdict(allowed bool) json.RawMessage {
	return fmt.Appendf(nil, `{"spec":{"resourceAttributes":{}},"status":{"allowed":%t}}`, allowed)
}

func (s *fixture) watch(namespace, name string, vouched bool) *kube.Workload {
	w := &kube.Workload{
		Kind: "Deployment", Namespace: namespace, Name: name, Account: name, Selector: "a=b", Settled: true,
	}
	s.view.Watched = append(s.view.Watched, cluster.Account{
		User: w.User(), Vouched: vouched, Workloads: []cluster.Workload{{Workload: w, Vouched: vouched}},
	})
	return w
}

func (s *fixture) harm(is bool) {
	s.workload.Unready, s.workload.Settled, s.view.Watched[0].Harmed = is, !is, is
	s.view.Watched[0].Workloads[0].Unready = is
}

// addPod gives the operator a running pod.
func (s *fixture) addPod() *corev1.Pod {
	pod := corev1.Pod{Spec: corev1.PodSpec{NodeName: "n1", ServiceAccountName: "operator"}}
	pod.Namespace, pod.Name = "kube-system", fmt.Sprint("operator-", len(s.pods))
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "main", Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
	s.pods = append(s.pods, pod)
	return &s.pods[len(s.pods)-1]
}

func (s *fixture) crash(pod *corev1.Pod, message string) {
	pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
		ExitCode: 1, FinishedAt: metav1.NewTime(s.clock), Message: message,
	}
}

// run returns a line for each result but the one about the audit log itself.
func (s *fixture) run() (lines []string) {
	for _, r := range s.check.Run(s.t.Context(), testPlatform().Plan).Results {
		if r.Target != "audit log" {
			lines = append(lines, fmt.Sprint(r.Status, " ", r.Component, " ", r.Target))
		}
	}
	return lines
}

// want runs the check, and requires a result that starts with each text, or none if there is none.
func (s *fixture) want(starts ...string) {
	s.t.Helper()
	got := s.run()
	if len(starts) == 0 && len(got) > 0 {
		s.t.Errorf("want nothing, got %q", got)
	}
	for _, start := range starts {
		if !slices.ContainsFunc(got, func(line string) bool { return strings.HasPrefix(line, start) }) {
			s.t.Errorf("want %q, got %d: %q", start, len(got), got[:min(len(got), 15)])
		}
	}
}

func forbiddenIn(user, namespace string) string {
	return strings.Replace(forbidden(user, "secrets", "db"), `"resource"`, `"namespace":"`+namespace+`","resource"`, 1)
}

func quoted(resource, group, namespace string) string {
	return fmt.Sprintf("%s is forbidden: User %q cannot create resource %q in API group %q in the namespace %q\n",
		resource, operator, resource, group, namespace)
}

const (
	failing = "failing kube-system/operator "
	warning = "warning kube-system/operator "
)

func TestWhatATenantChoseIsOnlyAWarning(t *testing.T) {
	for source, refuse := range map[string]func(*fixture){
		"audit log": func(s *fixture) { s.repeat(forbiddenIn(operator, "shop")) },
		"pod":       func(s *fixture) { s.crash(s.addPod(), quoted("secrets", "", "shop")) },
	} {
		t.Run(source, func(t *testing.T) {
			s := newFixture(t)
			s.harm(true)
			refuse(s)
			s.want(warning)
		})
	}
}

func TestOnlyWorkloadsCountInATenantsNamespace(t *testing.T) {
	controller := forbiddenIn(rbac.AccountUser("kube-system", "job-controller"), "shop")
	others := []string{
		controller, forbiddenIn("system:node:n1", "shop"), forbiddenIn("system:kube-scheduler", "shop"),
		strings.Replace(forbiddenIn(operator, "shop"), `"forbid"}`, `"allow"},"responseStatus":{"code":403}`, 1),
	}
	s := newFixture(t)
	s.repeat(others...)
	s.want()

	agent := newTestTracker()
	agent.repeat(others...)
	agent.repeat(strings.Replace(forbiddenIn(operator, "blog"), `"user":{`,
		`"user":{"extra":{"authentication.kubernetes.io/pod-name":["p"]},`, 1))
	if got := agent.requests(); len(got) != 1 || !strings.Contains(got[0], "blog") {
		t.Errorf("want only that of the pod, got %q", got)
	}
}

func TestTenantsUseUpNoLimitOfThePlatform(t *testing.T) {
	s := newFixture(t)
	var flood []string
	for i := range maxEntries/maxPerOwner + 1 {
		user := s.watch("shop", fmt.Sprint("app", i), false).User()
		for j := range maxPerOwner {
			flood = append(flood, forbiddenIn(operator, fmt.Sprint("shop", j)), forbidden(user, fmt.Sprint("things", j), ""))
		}
	}
	s.run()
	s.repeat(flood...)
	s.run()
	s.repeat(forbidden(operator, "nodes", ""))
	s.want(warning + "get nodes")
}

func TestTenantsNamespacesHideNothingInALog(t *testing.T) {
	s := newFixture(t)
	s.harm(true)
	s.addPod()
	for i := range 200 {
		s.log += quoted("secrets", "", fmt.Sprint("shop", i))
	}
	s.log, s.loggedAt = s.log+quoted("secrets", "", "kube-system"), s.clock
	s.want(failing+"create secrets", "skipped exporter pods", "skipped exporter further reviews")
}

func TestTenantsStaleTokensHideNone(t *testing.T) {
	stale := func(user string, pod int) string {
		return fmt.Sprintf(`{"auditID":"1","annotations":{"authentication.k8s.io/stale-token":"x"},`+
			`"user":{"username":%q,"extra":{"authentication.kubernetes.io/pod-name":["p%d"]}}}`, user, pod)
	}
	s := newFixture(t)
	var lines []string
	for i := range maxPerOwner {
		lines = append(lines, stale(rbac.AccountUser("shop", "web"), i))
	}
	s.repeat(append(lines, stale(operator, 0))...)
	s.want(warning+"token", "skipped exporter stale tokens")
}

func TestTenants401sHideNone(t *testing.T) {
	login := func(source, program string) string {
		return fmt.Sprintf(`{"auditID":"1","responseStatus":{"code":401},"sourceIPs":[%q],"userAgent":%q}`, source, program)
	}
	for name, noise := range map[string]func(int) string{
		"many agents":      func(i int) string { return login("10.255.1.1", fmt.Sprint("agent", i)) },
		"many pods":        func(i int) string { return login(fmt.Sprint("10.255.1.", i), "app") },
		"behind the node":  func(i int) string { return login("10.255.0.1", fmt.Sprint("agent", i)) },
		"a borrowed agent": func(i int) string { return login(fmt.Sprint("10.255.1.", i), "kubelet") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			pod := s.addPod()
			pod.Status.HostIP, pod.Status.PodIPs = "10.255.0.1", []corev1.PodIP{{IP: "10.255.0.9"}}
			var lines []string
			for i := range 2 * maxPerOwner {
				lines = append(lines, noise(i))
			}
			lines = append(lines, login("10.255.0.9", "Go-http-client"), login("10.255.0.1", "kubelet"))
			s.repeat(lines...)
			s.want("skipped exporter further refusals")
			s.repeat(lines...)
			s.want(warning+"logins", "warning kubelet logins")
		})
	}
}

func TestAConfirmedRefusalLastsAsLongAsTheHarm(t *testing.T) {
	for source, refuse := range map[string]func(*fixture){
		"audit log": func(s *fixture) { s.repeat(forbiddenIn(operator, "kube-system")) },
		"pod":       func(s *fixture) { s.crash(s.addPod(), quoted("secrets", "", "kube-system")) },
	} {
		for end, resolve := range map[string]func(*fixture){
			"allowed":   func(s *fixture) { s.allows.Store(true); s.want("skipped exporter log of"); s.harm(false) },
			"recovered": func(s *fixture) { s.harm(false); s.want(warning); s.clock = s.clock.Add(11 * time.Minute) },
		} {
			t.Run(source+", "+end, func(t *testing.T) {
				s := newFixture(t)
				s.harm(true)
				refuse(s)
				s.want(failing)
				s.pods, s.clock = nil, s.clock.Add(time.Hour)
				s.want(failing)
				resolve(s)
				s.want()
			})
		}
	}
}

func TestAWorkloadThatHangsAfterOneRefusalIsReported(t *testing.T) {
	s := newFixture(t)
	s.Read(strings.NewReader(forbidden(operator, "nodes", "")))
	s.want()
	s.harm(true)
	s.want(failing + "get nodes")

	s.log, s.loggedAt = quoted("secrets", "", "kube-system"), s.clock
	s.addPod().Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(s.clock)},
	}
	s.clock = s.clock.Add(time.Hour)
	s.want(failing + "create secrets")
}

func TestProbesForOptionalAPIsHideNothing(t *testing.T) {
	s := newFixture(t)
	var message string
	for i := range maxOwnReviews {
		message += quoted(fmt.Sprint("things", i), "optional.example", "kube-system")
	}
	s.crash(s.addPod(), message+quoted("secrets", "", "kube-system"))
	s.want(failing + "create secrets")
}

func TestTheFailingPodMayBeTheLast(t *testing.T) {
	s := newFixture(t)
	for range 3 * maxPods {
		s.addPod()
	}
	s.want()
	s.crash(s.addPod(), quoted("secrets", "", "kube-system"))
	s.harm(true)
	s.want(failing + "create secrets")
}

func TestWhatIsLeftUnreadIsSkipped(t *testing.T) {
	for target, arrange := range map[string]func(*fixture){
		"pods, for events":  func(s *fixture) { s.events = make([]corev1.Event, maxEvents+1) },
		"log of Deployment": func(s *fixture) { s.addPod(); s.harm(true) },
		"audit events":      func(s *fixture) { s.Read(strings.NewReader(forbidden(operator, "pods", "")[:150] + `"forbid`)) },
		"further workloads": func(s *fixture) {
			for i := range maxScans {
				s.watch("shop", fmt.Sprint("app", i), false)
			}
		},
		"sources of logins": func(s *fixture) {
			for i := range maxLookups + 1 {
				s.repeat(fmt.Sprintf(`{"auditID":"1","responseStatus":{"code":401},"sourceIPs":["10.255.1.%d"]}`, i))
			}
		},
	} {
		t.Run(target, func(t *testing.T) {
			s := newFixture(t)
			arrange(s)
			target, _, _ := strings.Cut(target, ",")
			s.want("skipped exporter " + target)
		})
	}
}

func TestTenantsTakeNoRoutineScanOfThePlatform(t *testing.T) {
	s := newFixture(t)
	s.check.pods.continuous = true
	for i := range 2 * maxRoutine {
		s.watch("shop", fmt.Sprint("app", i), false)
	}
	s.crash(s.addPod(), quoted("secrets", "", "kube-system"))
	s.want(failing + "create secrets")
}
