package compare

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

const (
	addOn  = "system:serviceaccount:kube-system:add-on"
	tenant = "system:serviceaccount:shop:app"
)

// grant binds a role of verbs on pods, named after the binding.
type grant struct{ namespace, name, subject, verbs, object string }

func record(accounts []string, grants ...grant) *snapshot.Snapshot {
	var roles []*rbac.Role
	var bindings []*rbac.Binding
	for _, g := range grants {
		ref := rbac.Ref{Namespace: g.namespace, Name: g.name}
		rule := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: strings.Fields(g.verbs), ResourceNames: strings.Fields(g.object)}
		binding := &rbac.Binding{Ref: ref, Role: ref, Users: []string{g.subject}}
		if group, isGroup := strings.CutPrefix(g.subject, "group "); isGroup {
			binding.Users, binding.Groups = nil, []string{group}
		}
		roles, bindings = append(roles, &rbac.Role{Ref: ref, Rules: []rbacv1.PolicyRule{rule}}), append(bindings, binding)
	}
	inventory := &watch.Inventory{Accounts: map[rbac.Ref]*kube.Account{}}
	for _, account := range accounts {
		namespace, name, _ := rbac.Subject{User: account}.ServiceAccount()
		inventory.Accounts[rbac.Ref{Namespace: namespace, Name: name}] = &kube.Account{}
	}
	v := &cluster.View{Objects: cluster.Objects{
		Policy: rbac.NewPolicy(roles, bindings), Inventory: inventory, Namespaces: map[string]watch.Namespace{"kube-system": {UID: "a"}, "shop": {}},
	}}
	return snapshot.OfCluster(needs.PlatformOf(&plan.Plan{}, v), &report.Report{}, nil)
}

func TestAGainInManyNamespacesHidesNoLoss(t *testing.T) {
	rule := rbacv1.PolicyRule{Verbs: strings.Fields("a b c d e f g h i j"), APIGroups: []string{""}, Resources: strings.Fields("a b c d e f g h i j")}
	before := &snapshot.Snapshot{Cluster: "a", Subjects: []snapshot.Subject{{User: "system:kube-proxy", Rules: []snapshot.Rule{{PolicyRule: rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/x"}}}}}}}
	after := &snapshot.Snapshot{Cluster: "a", Subjects: []snapshot.Subject{{User: "system:kube-proxy"}}}
	for i := range 1300 {
		after.Namespaces = append(after.Namespaces, fmt.Sprint(i))
		after.Subjects[0].Rules = append(after.Subjects[0].Rules, snapshot.Rule{Namespace: fmt.Sprint(i), PolicyRule: rule})
	}
	before.Namespaces = after.Namespaces
	if got := problems(t, before, after); !strings.Contains(got, "warning get /x") {
		t.Errorf("got %q", got)
	}
}

// problems returns the status and target of each root problem.
func problems(t *testing.T, before, after *snapshot.Snapshot) string {
	t.Helper()
	changes, err := Diff(before, after, nil, &plan.Plan{}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	var found []string
	for _, result := range changes.Results {
		if result.IsRootProblem() {
			found = append(found, string(result.Status)+" "+result.Target)
		}
	}
	return strings.Join(found, "; ")
}

func TestOnlyWhatIsGrantedCounts(t *testing.T) {
	both := []string{addOn, tenant}
	base := record(both, grant{"", "a", addOn, "get list", ""})
	for name, c := range map[string]struct {
		before, after *snapshot.Snapshot
		want          string
	}{
		"a verb is lost":     {base, record(both, grant{"", "a", addOn, "get", ""}), "warning list pods"},
		"every binding goes": {base, record(both), "warning grants"},
		"narrowed":           {base, record(both, grant{"shop", "a", addOn, "get", ""}, grant{"", "b", addOn, "list", ""}), "warning get pods"},
		"renamed and split":  {base, record(both, grant{"", "b", addOn, "get", ""}, grant{"", "c", addOn, "list watch", ""}), ""},
		"moved to a group":   {base, record(both, grant{"", "b", "group system:serviceaccounts:kube-system", "*", ""}), ""},
		"uninstalled":        {base, record(nil), ""},
		"a wildcard is lost": {record(both, grant{"", "a", addOn, "*", ""}), base, "warning * pods"},
		"a node is replaced": {
			record(nil, grant{"", "a", "system:node:a", "get", "a"}), record(nil, grant{"", "b", "system:node:b", "get", "b"}), "",
		},
		"a namespace is deleted":     {record(both, grant{"gone", "a", addOn, "get", ""}), record(both), ""},
		"an application's own grant": {record(both, grant{"shop", "a", tenant, "get", ""}), record(both), ""},
		"an add-on in its own namespace": {
			record(both, grant{"", "a", tenant, "get", ""}, grant{"shop", "b", tenant, "list", ""}),
			record(both, grant{"shop", "b", tenant, "list", ""}), "warning get pods",
		},
	} {
		if got := problems(t, c.before, c.after); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestResultsAndAuthorities(t *testing.T) {
	now := time.Now()
	result := func(check, target string, status report.Status) report.Result {
		return report.Result{Key: report.Key{Check: check, Component: "c", Target: target}, Status: status}
	}
	ca := func(source, name string, left time.Duration) snapshot.Authority {
		return snapshot.Authority{Source: source, Name: name, NotAfter: now.Add(left)}
	}
	before := &snapshot.Snapshot{
		Results: []report.Result{
			result("a", "old news", report.Failing), result("a", "worsens", report.Warning), result("a", "hidden", report.OK),
			result("a", "old address", report.OK), result("b", "vanishes", report.OK), result("d", "heals", report.Failing),
		},
		Authorities: []snapshot.Authority{ca("s", "kept", time.Hour), ca("s", "dropped", time.Hour), ca("s", "expired", -time.Hour), ca("unread", "x", time.Hour)},
	}
	after := &snapshot.Snapshot{
		Taken:       now,
		Results:     []report.Result{result("a", "old news", report.Failing), result("a", "worsens", report.Failing), result("a", "hidden", report.Skipped)},
		Authorities: []snapshot.Authority{ca("s", "kept", 2*time.Hour), ca("s", "added", time.Hour)},
	}
	if diff := cmp.Diff(`failing worsens; warning "dropped" in s; warning a: hidden; warning b`, problems(t, before, after)); diff != "" {
		t.Error(diff)
	}
}

// The file must never change: it stands for what users have stored.
func TestFormat1StillOpens(t *testing.T) {
	file, err := os.Open("../snapshot/testdata/format-1.json")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	stored, err := snapshot.Read(file)
	if err != nil {
		t.Fatal(err)
	}
	after := &snapshot.Snapshot{Cluster: stored.Cluster, Namespaces: stored.Namespaces, Authorities: []snapshot.Authority{{Component: "kube-apiserver", Source: "connection/ca"}}}
	want := `warning permission; warning get /healthz; warning "kubernetes" (0A:1B) in connection/ca; warning get pods web in shop`
	if diff := cmp.Diff(want, problems(t, stored, after)); diff != "" {
		t.Error(diff)
	}
	if len(stored.Needs) != 1 || !stored.Subjects[1].Missing || len(stored.Subjects[2].MemberOf) != 1 {
		t.Errorf("read in part: %+v", stored)
	}
}

func TestAGroupOfAccountsCounts(t *testing.T) {
	accounts := []string{tenant}
	toGroup := record(accounts, grant{name: "a", subject: "group system:serviceaccounts:shop", verbs: "get"})
	if got := problems(t, toGroup, record(accounts)); got != "warning get pods" {
		t.Errorf("for its loss, got %q", got)
	}
	if got := problems(t, record(accounts, grant{name: "a", subject: tenant, verbs: "get"}), toGroup); got != "" {
		t.Errorf("for a grant that moved to it, got %q", got)
	}
}

func TestALossOfAllNodesIsAskedAsOne(t *testing.T) {
	live := &Live{View: &cluster.View{Objects: cluster.Objects{Policy: rbac.NewPolicy(nil, nil)}}, Plan: &plan.Plan{}}
	var asked rbac.Subject
	live.Ask = func(questions []access.Question) []access.Answer {
		asked = questions[0].As
		return make([]access.Answer, len(questions))
	}
	if _, err := Diff(record(nil, grant{name: "a", subject: "group system:nodes", verbs: "get"}), record(nil), live, nil, time.Now()); err != nil || !asked.IsNode() {
		t.Errorf("the Node authorizer would not answer for %v: %v", asked, err)
	}
}
