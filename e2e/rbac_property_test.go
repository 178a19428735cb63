//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// rbacDice draws from few enough words that rules and requests often meet.
type rbacDice struct{ *rand.Rand }

func (d rbacDice) one(words ...string) string { return words[d.IntN(len(words))] }

func (d rbacDice) two(words ...string) []string { return []string{d.one(words...), d.one(words...)} }

func (d rbacDice) rule(clusterWide bool) rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{Verbs: d.two("get", "list", "update", "*")}
	if clusterWide && d.IntN(3) == 0 {
		rule.NonResourceURLs = []string{d.one("/a", "/a/*", "/a*", "/a/b", "/a/**", "*")}
		return rule
	}
	rule.APIGroups = d.two("", "apps", "other", "*")
	rule.Resources = d.two("pods", "pods/log", "jobs", "jobs/status", "*/status", "pods/*", "*")
	if d.IntN(3) == 0 {
		rule.ResourceNames = d.two("x", "y", "*", "")
	}
	return rule
}

func (d rbacDice) subject(namespaced bool) rbacv1.Subject {
	switch d.IntN(3) {
	case 0:
		return rbacv1.Subject{Kind: "User", Name: d.one("u0", "u1", "u2", "g0", "system:serviceaccount:default:s0")}
	case 1:
		return rbacv1.Subject{Kind: "Group", Name: d.one("g0", "g1", "u0", "system:serviceaccounts:default")}
	}
	account := rbacv1.Subject{Kind: "ServiceAccount", Name: d.one("s0", "s1")}
	if !namespaced || d.IntN(2) == 0 {
		account.Namespace = d.one("default", "kube-public")
	}
	return account
}

// policy returns a manifest in which some bindings name roles that do not exist.
func (d rbacDice) policy(t *testing.T) string {
	var documents []string
	add := func(document []byte, err error) {
		must(t, err)
		documents = append(documents, string(document))
	}
	for _, scope := range []string{"", "default", "kube-public"} {
		namespaced, kind := scope != "", "ClusterRole"
		if namespaced {
			kind = "Role"
		}
		for i := range 8 {
			meta := metav1.ObjectMeta{Namespace: scope, Name: fmt.Sprint("random", i)}
			add(json.Marshal(rbacv1.Role{
				TypeMeta: metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}, ObjectMeta: meta,
				Rules: []rbacv1.PolicyRule{d.rule(!namespaced), d.rule(!namespaced)},
			}))
			add(json.Marshal(rbacv1.RoleBinding{
				TypeMeta: metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind + "Binding"}, ObjectMeta: meta,
				RoleRef:  rbacv1.RoleRef{Kind: d.one(kind, "ClusterRole"), Name: fmt.Sprint("random", d.IntN(10))},
				Subjects: []rbacv1.Subject{d.subject(namespaced), d.subject(namespaced)},
			}))
		}
	}
	return strings.Join(documents, "\n")
}

func (d rbacDice) question() access.Question {
	who := rbac.Subject{User: d.one("u0", "u1", "u2", "", "system:serviceaccount:"+d.one("default", "kube-public")+":"+d.one("s0", "s1"))}
	if who.User == "" || d.IntN(3) == 0 {
		who.Groups = []string{d.one("g0", "g1")}
	}
	request := report.Request{Verb: d.one("get", "list", "update"), Resource: d.one("/a", "/a/", "/a/b", "/ab", "/b", "/healthz")}
	if d.IntN(4) > 0 {
		request.APIGroup, request.Resource = d.one("", "apps"), d.one("pods", "pods/log", "pods/status", "jobs", "jobs/status")
		request.Namespace, request.Name = d.one("", "default", "kube-public"), d.one("", "x", "z")
		request.FieldSelector = d.one("", "", "metadata.name=x")
	}
	return access.Question{Method: report.MethodSubject, As: who, Request: request}
}

// reasoningAgreesWithTheAuthorizer leaves its random policy on the cluster.
func (c cluster) reasoningAgreesWithTheAuthorizer(t *testing.T) {
	const seed, reviews, repairs = 1, 800, 25
	dice := rbacDice{rand.New(rand.NewPCG(seed, seed))}
	c.apply(t, strings.ReplaceAll(dice.policy(t), "\n", "\n---\n"))
	questions := make([]access.Question, reviews)
	for i := range questions {
		questions[i] = dice.question()
	}
	client, err := kube.New(c.Config(), 0)
	must(t, err)

	// denied returns what the server refuses, once we agree with it on everything.
	denied := func(questions []access.Question) (refused []access.Question) {
		watcher := watch.New(client, func(string) bool { return false }, slog.New(slog.DiscardHandler))
		must(t, watcher.Load(t.Context()))
		policy, err := watcher.Policy(t.Context())
		must(t, err)
		var loggedIn []access.Question
		for _, q := range questions {
			q.As = q.As.LoggedIn()
			loggedIn = append(loggedIn, q)
		}
		eventually(t, "we agree with the authorizer", func() error {
			refused = nil
			for i, answer := range access.NewPass(client).AskOnce(t.Context(), loggedIn) {
				must(t, answer.Err)
				q := questions[i]
				cause := policy.Explain("", q.As, q.Request)
				if policy.Allows(q.As, q.Request) != answer.Allowed || (cause.Kind == rbac.NotRBAC) != answer.Allowed {
					return fmt.Errorf("%s, %s: the server says allowed=%t, and we: %s", q.As, q.Request, answer.Allowed, cause.Why)
				}
				if !answer.Allowed {
					refused = append(refused, q)
				}
			}
			return nil
		})
		return refused
	}

	refused := denied(questions)
	t.Logf("%d of %d reviews were refused", len(refused), reviews)
	if len(refused) < reviews/5 || len(refused) > reviews*4/5 {
		t.Fatal("the draw is too one-sided to prove anything")
	}
	var grants []string
	for _, q := range refused[:repairs] {
		grants = append(grants, report.YAML(rbac.Granting(cmp.Or(q.As.User, "group"), []report.Grant{{User: q.As.User, Groups: q.As.Groups, Request: q.Request}}).Objects()...))
	}
	c.apply(t, strings.Join(grants, "---\n"))
	if still := denied(refused[:repairs]); len(still) > 0 {
		t.Errorf("refused in spite of the suggested grant: %+v", still)
	}
}
