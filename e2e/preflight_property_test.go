//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// requireLossesAre holds predictions to what the API server says an account of kube-system has lost.
func (c cluster) requireLossesAre(t *testing.T, account string, had []string, predictions ...outcome) {
	t.Helper()
	has := c.grantsOf(t, systemAccount(account))
	lost := slices.DeleteFunc(slices.Clone(had), func(grant string) bool { return slices.Contains(has, grant) })
	t.Logf("%s loses %d of %d requests", account, len(lost), len(had))
	for _, got := range predictions {
		var predicted []string
		for _, r := range got.matching(want{check: report.CheckGrant, component: "service account kube-system/" + account}) {
			if !strings.HasPrefix(r.Message, "Gained") {
				predicted = append(predicted, r.Target)
			}
		}
		if diff := cmp.Diff(lost, predicted, cmpopts.EquateEmpty(), cmpopts.SortSlices(strings.Compare)); diff != "" {
			t.Errorf("%s (-lost +predicted):\n%s", account, diff)
		}
	}
}

// randomRelease is random roles and bindings, as JSON, by kind, namespace and name.
type randomRelease map[[3]string]string

func (r randomRelease) String() string {
	return strings.Join(slices.Sorted(maps.Values(r)), "\n")
}

// changeTo deletes and makes the objects that differ, and returns how many roleRefs the server would not change in place.
// Aggregated roles are always made anew, so that they keep no earlier rule.
func (r randomRelease) changeTo(t *testing.T, admin directClient, next randomRelease) (refused int) {
	t.Helper()
	differs := func(id [3]string) bool { return r[id] != next[id] || strings.Contains(r[id], "aggregationRule") }
	collection := func(id [3]string) string { return rbacPath(strings.ToLower(id[0])+"s", id[1]) }
	for id := range r {
		if !differs(id) {
			continue
		}
		path := collection(id) + "/" + id[2]
		if next[id] != "" && strings.HasSuffix(id[0], "Binding") {
			err := admin.call(t.Context(), http.MethodPut, path, json.RawMessage(next[id]), nil)
			if strings.Contains(fmt.Sprint(err), "cannot change roleRef") {
				refused++
			} else {
				must(t, err)
			}
		}
		must(t, admin.call(t.Context(), http.MethodDelete, path, nil, nil))
	}
	for id, object := range next {
		if differs(id) {
			must(t, admin.call(t.Context(), http.MethodPost, collection(id), json.RawMessage(object), nil))
		}
	}
	return refused
}

// rbacPath takes an empty namespace for the whole cluster.
func rbacPath(resource, namespace string) string {
	if namespace != "" {
		resource = "namespaces/" + namespace + "/" + resource
	}
	return "/apis/rbac.authorization.k8s.io/v1/" + resource
}

// next keeps, drops or draws anew each object.
func (d rbacDice) next(t *testing.T, old randomRelease) randomRelease {
	r := randomRelease{}
	add := func(kind string, meta metav1.ObjectMeta, object any) {
		id := [3]string{kind, meta.Namespace, meta.Name}
		content, err := json.Marshal(object)
		must(t, err)
		if roll := d.IntN(10); roll > 2 && old[id] != "" {
			r[id] = old[id]
		} else if roll > 0 {
			r[id] = string(content)
		}
	}
	for _, scope := range []string{"", "default", "kube-public"} {
		kind := map[bool]string{true: "ClusterRole", false: "Role"}[scope == ""]
		for i := range 5 {
			meta := metav1.ObjectMeta{Namespace: scope, Name: fmt.Sprint("random", i)}
			role := rbacv1.ClusterRole{TypeMeta: metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: kind}, ObjectMeta: meta}
			if role.Labels = map[string]string{"into": d.one("random0", "random1", "none")}; scope == "" && i < 2 {
				// The second may fill the first, and never the other way round.
				role.Labels["into"] = d.one("none", []string{"none", "random0"}[i])
				role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{"into": meta.Name}}}}
			} else {
				role.Rules = []rbacv1.PolicyRule{d.rule(scope == ""), d.rule(scope == "")}
				for j := range role.Rules {
					role.Rules[j].ResourceNames = slices.DeleteFunc(role.Rules[j].ResourceNames, func(name string) bool { return name == "" })
				}
			}
			add(kind, meta, role)
			add(kind+"Binding", meta, rbacv1.RoleBinding{
				TypeMeta: metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: kind + "Binding"}, ObjectMeta: meta,
				RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: d.one(kind, "ClusterRole"), Name: fmt.Sprint("random", d.IntN(5))},
				Subjects: []rbacv1.Subject{d.subject(scope != ""), d.subject(scope != ""), d.subject(scope != "")},
			})
		}
	}
	return r
}

// everyRequest has each one that the dice can put in a rule, by its target.
func everyRequest() map[string]report.Request {
	all := map[string]report.Request{}
	for _, namespace := range []string{"", "default", "kube-public"} {
		for _, names := range [][]string{nil, {"x", "y", "*"}} {
			for request := range rbac.Requests(rbacv1.PolicyRule{
				Verbs: []string{"get", "list", "update", "*"}, APIGroups: []string{"", "apps", "other", "*"}, ResourceNames: names,
				Resources:       []string{"pods", "pods/log", "jobs", "jobs/status", "*/status", "pods/*", "*"},
				NonResourceURLs: []string{"/a", "/a/*", "/a*", "/a/b", "/a/**", "*"},
			}, namespace) {
				all[request.String()] = request
			}
		}
	}
	return all
}

func (c cluster) preflightAgreesWithTheAuthorizer(t *testing.T) {
	unpinned(t)
	const seed, rounds, probes = 1, 6, 300
	c.startControllers(t, "clusterrole-aggregation")
	accounts := map[string]rbac.Subject{}
	for _, path := range []string{"default/s0", "default/s1", "kube-public/s0", "kube-public/s1"} {
		namespace, name, _ := strings.Cut(path, "/")
		_, manifest, _ := strings.Cut(deployment(namespace, name, name, "image: example.org/app"), "}}\n")
		c.apply(t, manifest)
		accounts["service account "+path] = rbac.Subject{User: rbac.AccountUser(namespace, name)}
	}
	client, err := kube.New(c.Config(), 0)
	must(t, err)
	ask := func(questions []access.Question) []access.Answer {
		return access.NewPass(client).AskOnce(t.Context(), questions)
	}
	dice, requests := rbacDice{rand.New(rand.NewPCG(seed, seed))}, everyRequest()

	old, checked := dice.next(t, nil), map[string]int{}
	admin := newDirectClient(t, c.Config())
	randomRelease{}.changeTo(t, admin, old)
	awaitAggregation(t, admin)
	for range rounds {
		next := dice.next(t, old)
		got := c.preflight(t, old.String(), next.String())

		// The questions are every prediction about the accounts, and then random ones.
		var questions []access.Question
		var isGain []bool
		losses := map[string][]report.Request{}
		for _, r := range got.matching(want{check: report.CheckGrant}) {
			if who, ok := accounts[r.Component]; ok {
				request, known := requests[r.Target]
				if !known {
					t.Fatalf("no rule has %s", r.Target)
				}
				questions, isGain = append(questions, access.Question{Method: report.MethodSubject, As: who.LoggedIn(), Request: request}), append(isGain, r.Status == report.OK)
				if r.Status != report.OK {
					losses[who.User] = append(losses[who.User], request)
				}
			}
		}
		for range probes {
			q := dice.question()
			q.As = accounts["service account "+dice.one("default", "kube-public")+"/"+dice.one("s0", "s1")].LoggedIn()
			questions = append(questions, q)
		}
		before := ask(questions)
		// What was refused before cannot be lost.
		for i := len(questions) - 1; i >= len(isGain); i-- {
			if must(t, before[i].Err); !before[i].Allowed {
				questions, before = slices.Delete(questions, i, i+1), slices.Delete(before, i, i+1)
			}
		}

		refused, predicted := old.changeTo(t, admin, next), len(got.matching(want{reason: report.ReasonImmutable}))
		if checked["roleRefs"] += predicted; refused != predicted {
			t.Fatalf("the server refused %d roleRefs, and %d were predicted", refused, predicted)
		}
		awaitAggregation(t, admin)
		old = next

		eventually(t, "the reviews agree with every prediction", func() error {
			for i, after := range ask(questions) {
				q, was := questions[i], before[i].Allowed
				must(t, after.Err)
				isCovered := slices.ContainsFunc(losses[q.As.User], func(lost report.Request) bool { return rbac.Covers(lost, q.Request) })
				if i < len(isGain) && (was == isGain[i] || after.Allowed != isGain[i]) {
					return fmt.Errorf("%s, %s: predicted gain=%t, and it went from %t to %t", q.As.User, q.Request, isGain[i], was, after.Allowed)
				} else if was && !after.Allowed && !isCovered {
					return fmt.Errorf("%s has lost %s, which was not predicted", q.As.User, q.Request)
				}
			}
			return nil
		})
		for _, gain := range isGain {
			checked[map[bool]string{true: "gains", false: "losses"}[gain]]++
		}
	}
	if t.Logf("checked %v", checked); checked["gains"] < 50 || checked["losses"] < 50 || checked["roleRefs"] == 0 {
		t.Error("the draw is too poor to prove anything")
	}
}

// awaitAggregation waits until each aggregated random role has the rules of those that name it.
func awaitAggregation(t *testing.T, admin directClient) {
	t.Helper()
	eventually(t, "the aggregated roles are filled", func() error {
		var roles rbacv1.ClusterRoleList
		must(t, admin.call(t.Context(), http.MethodGet, rbacPath("clusterroles", "")+"?labelSelector=into", nil, &roles))
		for _, whole := range roles.Items {
			for _, part := range roles.Items {
				for _, rule := range part.Rules {
					if part.Labels["into"] == whole.Name && !slices.ContainsFunc(whole.Rules, func(r rbacv1.PolicyRule) bool { return r.String() == rule.String() }) {
						return fmt.Errorf("%s lacks a rule of %s", whole.Name, part.Name)
					}
				}
			}
		}
		return nil
	})
}
