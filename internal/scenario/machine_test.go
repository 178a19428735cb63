package scenario

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const tenancy, pipeline = "team-a", "kube-system/ci"

const machineConfig = `
components:
  - name: widgets
    identity: {serviceAccount: kube-system/widgets}
    rules:
      - {apiGroups: [example.org], resources: [widgets], verbs: [list]}
      - {apiGroups: [""], resources: [namespaces], verbs: [delete], expect: denied}
  - name: join
    identity: {groups: ["system:bootstrappers:kubeadm:default-node-token"]}
    rules: [{apiGroups: [""], resources: [nodes], verbs: [get], severity: warning}]
accept: [{component: kube-system/op, target: list services}]
`

// The names are few, so that random steps meet.
var (
	requests = []string{
		"list pods", "watch pods", "list services", "list widgets.example.org", "get secrets", "impersonate users", "delete namespaces", "get nodes",
	}
	roleNames    = []string{"op", "widgets", "widgets-viewer", "widgets-controller", "app", "x\nkubectl create ns x"}
	sharedRoles  = []string{"cluster-admin", "system:auth-delegator", "view"}
	stockObjects = []string{
		"system:kube-scheduler", "system:controller:job-controller", "system:controller:ttl-controller", "system:basic-user",
		"kubeadm:cluster-admins", "kubeadm:get-nodes",
	}
	platformAccounts = []string{"kube-system/op", "kube-system/widgets", "kube-public/op"}
	tenantAccounts   = []string{tenancy + "/app", tenancy + "/op", tenancy + "/widgets"}
	others           = []string{
		"user former", "user system:kube-scheduler", "group developers", "group system:serviceaccounts", "group system:authenticated",
		"group system:serviceaccounts:kube-system", "group system:serviceaccounts:" + tenancy,
		"group kubeadm:cluster-admins", "group system:bootstrappers:kubeadm:default-node-token", "gone/op", pipeline,
	}
	subjects = slices.Concat(platformAccounts, tenantAccounts, others)
	images   = []string{"app:1", "coredns/coredns:1.11.1", "kube-proxy:v1.34.0"}
)

// machine takes random steps, and holds each report to the rules.
type machine struct {
	*fixture
	found outcome
	// given is what an administrator's own objects have ever allowed to a tenant's account.
	given map[power]bool
	// held is what each subject has ever been allowed.
	held map[power]bool
	// gains are by script, for those that have been tried on the present objects.
	gains map[string]map[power]bool
	// wasSeen has the stock bindings that the exporter has seen since it started.
	wasSeen map[string]bool
	watchers
}

// power is a request that a subject may make.
type power struct{ subject, request, namespace string }

// powers asks about every subject and request that the machine knows.
func powers(policy *rbac.Policy, subjects []string) map[power]bool {
	allowed := map[power]bool{}
	for _, subject := range subjects {
		for _, namespace := range []string{"", "kube-system", tenancy} {
			for _, text := range requests {
				request := requestOf(text)
				if request.Namespace = namespace; policy.Allows(subjectOf(subject), request) {
					allowed[power{subject, text, namespace}] = true
				}
			}
		}
	}
	return allowed
}

func oneOf(t *rapid.T, label string, values ...[]string) string {
	return rapid.SampledFrom(slices.Concat(values...)).Draw(t, label)
}

func someOf(t *rapid.T, label string, values []string) []string {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(values), 1, 3, rapid.ID).Draw(t, label)
}

// steps are those of whoever writes to these namespaces and runs these accounts.
func (m *machine) steps(places, accounts []string) map[string]func(*rapid.T) {
	at := func(t *rapid.T) string { return oneOf(t, "place", places) + oneOf(t, "name", roleNames) }
	meta := func(t *rapid.T) string {
		return oneOf(t, "metadata", []string{
			"", "", helm("kube-system", "op"), "labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}",
			"annotations: {rbac.authorization.kubernetes.io/autoupdate: 'false'}",
		})
	}
	return map[string]func(*rapid.T){
		"put role":    func(t *rapid.T) { m.apply(roleWith(at(t), meta(t), someOf(t, "requests", requests)...)) },
		"delete role": func(t *rapid.T) { m.remove("role " + at(t)) },
		"put binding": func(t *rapid.T) {
			path, role := at(t), oneOf(t, "role", roleNames, sharedRoles)
			if namespace := refOf(path).Namespace; namespace != "" && rapid.Bool().Draw(t, "local") {
				role = namespace + "/" + role
			}
			m.apply(bind(path, role, someOf(t, "subjects", subjects)...))
		},
		"delete binding": func(t *rapid.T) { m.remove("binding " + at(t)) },
		"deploy":         func(t *rapid.T) { m.apply(app(oneOf(t, "account", accounts), oneOf(t, "image", images), meta(t))) },
		"undeploy":       func(t *rapid.T) { m.remove("workload " + oneOf(t, "account", accounts)) },
		"delete account": func(t *rapid.T) { m.remove("account " + oneOf(t, "account", accounts)) },
		"crash":          func(t *rapid.T) { m.setUnready(oneOf(t, "account", accounts), rapid.Bool().Draw(t, "unready")) },
		"event": func(t *rapid.T) {
			// It may speak of anyone.
			namespace, r := refOf(oneOf(t, "account", accounts)).Namespace, requestOf(oneOf(t, "request", requests))
			said := forbidden(userOf(oneOf(t, "user", platformAccounts, tenantAccounts)), r.Verb, r.APIGroup, r.Resource, "")
			m.events[namespace] = append(slices.Clip(m.events[namespace]), said)
		},
	}
}

func (m *machine) administratorsSteps() map[string]func(*rapid.T) {
	steps := m.steps([]string{"", "", "kube-system/"}, platformAccounts)
	steps["delete stock"] = func(t *rapid.T) {
		m.remove(oneOf(t, "kind", []string{"role ", "binding "}) + oneOf(t, "name", stockObjects))
	}
	steps["appoint"] = func(t *rapid.T) { m.apply(admins(someOf(t, "subjects", others)...)) }
	steps["dismiss"] = func(t *rapid.T) {
		m.remove(oneOf(t, "object", []string{"binding admins", "binding ci", "account " + pipeline}))
	}
	steps["delete many"] = func(*rapid.T) { loseControllers(m.fixture, controllers...) }
	steps["wipe the history"] = func(*rapid.T) { m.restart(); clear(m.wasSeen); m.watchers = watchers{shown: m.shown} }
	maps.Copy(steps, m.lifeSteps())
	steps["paste"] = func(t *rapid.T) {
		if roots := m.commands(); len(roots) > 0 {
			m.paste(roots[rapid.IntRange(0, len(roots)-1).Draw(t, "root")].Fix)
		}
	}
	return steps
}

func (m *machine) commands() []report.Result {
	return slices.DeleteFunc(m.found.roots(), func(r report.Result) bool { return r.Fix.Script() == "" })
}

// inspect holds every command of the next report to the gate's rules.
func (m *machine) inspect() {
	for _, name := range stockObjects {
		m.wasSeen[name] = m.wasSeen[name] || m.bindings[refOf(name)] != nil
	}
	m.found, m.gains = m.pass(lifecycle.MaxCheckLag), map[string]map[power]bool{}
	m.followLives()
	before := powers(m.policy(), subjects)
	maps.Copy(m.held, before)
	for _, root := range m.commands() {
		if gains := m.try(root, before); !m.isOnlyForTenants(root) {
			m.gains[root.Fix.Script()] = gains
		}
	}
}

// isOnlyForTenants reports whether root is about nothing but what tenants' accounts were seen to lose.
func (m *machine) isOnlyForTenants(root report.Result) bool {
	return !slices.ContainsFunc(m.found.Results, func(r report.Result) bool {
		denied, isDenied := report.FaultOf[report.Denied](r)
		isOwn := r.Key == root.Key || (r.CausedBy != nil && *r.CausedBy == root.Key)
		return isOwn && isDenied && denied.Evidence != report.Guessed &&
			(denied.Evidence != report.Seen || !strings.HasPrefix(denied.Who.User, userOf(tenancy+"/")))
	})
}

// try pastes root's command into a copy of the cluster, and returns what that gives.
func (m *machine) try(root report.Result, before map[power]bool) map[power]bool {
	pasted := m.clone()
	pasted.paste(root.Fix)
	fail := func(format string, args ...any) {
		m.t.Fatalf("%s, after the fix of %s:\n%s\n%s", fmt.Sprintf(format, args...), headline(root), root.Message, root.Fix)
	}
	gains := powers(pasted.policy(), subjects)
	for p := range before {
		if !gains[p] {
			fail("%v is lost", p)
		}
		delete(gains, p)
	}
	if b := pasted.bindings[refOf("admins")]; b != nil && slices.Contains(b.Users, "former") && b != m.bindings[b.Ref] &&
		!slices.Contains(cmp.Or(m.bindings[b.Ref], &rbac.Binding{}).Users, "former") {
		fail("a person who has left is an administrator again")
	}
	var hurt []rbac.Subject
	after := report.ByKey(pasted.look().Results)
	for _, r := range m.found.Results {
		denied, isDenied := report.FaultOf[report.Denied](r)
		isFolded := r.CausedBy != nil && *r.CausedBy == root.Key
		if isDenied && (isFolded || r.Key == root.Key) && denied.Evidence != report.Guessed {
			hurt = append(hurt, rbac.Subject(denied.Who).OnNode("node-1").LoggedIn())
		}
		// A broken binding stays so for the subjects that do not have this problem.
		if (isFolded || (r.Key == root.Key && r.Check != report.CheckBinding)) && after[r.Key].Status.IsProblem() && after[r.Key].Message == r.Message {
			fail("%s is not mended", r.Key)
		} else if isDenied && isFolded && !pasted.policy().Allows(rbac.Subject(denied.Who).OnNode("node-1"), denied.Request.ForNode("node-1")) {
			fail("%s is still refused", r.Key)
		}
		if isDenied && r.Status == report.Accepted && pasted.policy().Allows(rbac.Subject(denied.Who), denied.Request) {
			fail("%s was accepted, and is given back", r.Key)
		}
	}
	was := report.ByKey(m.found.Results)
	for key, r := range after {
		if r.Reason == report.ReasonAllowed && was[key].Reason != report.ReasonAllowed {
			fail("the exporter reports %s", key)
		}
	}
	for ref, b := range pasted.bindings {
		if old := m.bindings[ref]; b != old {
			m.requireOnlyTheHurt(b, old, hurt, fail)
		}
	}
	for p := range gains {
		if !m.held[p] && !m.isDenied(p) && !strings.Contains(root.Fix.Prose(), "Caution: Th") && !strings.Contains(root.Fix.Prose(), "stock") &&
			!strings.Contains(root.Fix.Prose(), "as Kubernetes ships it") {
			fail("%v is gained with no caution, and was neither held nor denied", p)
		}
		isReached := strings.Contains(root.Fix.Prose(), "Caution: Through their own bindings")
		if strings.HasPrefix(p.subject, tenancy+"/") && !m.given[p] && !isReached && !strings.Contains(root.Fix.Script(), "system:authenticated") {
			fail("a tenant gains %v, which no administrator ever gave it", p)
		}
	}
	return gains
}

func (m *machine) isDenied(p power) bool {
	return slices.ContainsFunc(m.found.Results, func(r report.Result) bool {
		denied, _ := report.FaultOf[report.Denied](r)
		request := requestOf(p.request)
		request.Namespace = denied.Request.Namespace
		return denied.Request == request && (request.Namespace == "" || request.Namespace == p.namespace) && subjectOf(p.subject).Is(rbac.Subject(denied.Who))
	})
}

// requireOnlyTheHurt takes a binding that a command has made or changed. old may be nil.
func (m *machine) requireOnlyTheHurt(b, old *rbac.Binding, hurt []rbac.Subject, fail func(string, ...any)) {
	if slices.Contains(stockObjects, b.Name) || strings.HasPrefix(b.Name, "system:") {
		if strings.HasPrefix(b.Name, "kubeadm:") && old == nil && !m.wasSeen[b.Name] {
			fail("%s is made, and was never seen", b)
		}
		return
	}
	for _, who := range b.Subjects() {
		alone := &rbac.Binding{Users: []string{who.User}, Groups: who.Groups}
		if (old == nil || !old.Names(who)) && (who.IsEveryone() || !slices.ContainsFunc(hurt, alone.Names)) {
			fail("%s gains %s, who does not have this problem", b, who)
		}
	}
}

func (m *machine) afterAdministrator() {
	platform := m.clone()
	maps.DeleteFunc(platform.bindings, func(ref rbac.Ref, _ *rbac.Binding) bool { return ref.Namespace == tenancy })
	platform.filled = nil
	maps.Copy(m.given, powers(platform.policy(), tenantAccounts))
	m.inspect()
}

// afterTenant allows one thing: a tenant's own workload may come, go or be harmed
// while it lacks a grant that an administrator gave it and took away.
func (m *machine) afterTenant() {
	failing, gains := m.failing(), m.gainsOfOthers()
	// A problem whose workload has gone lasts under the key of its series.
	for _, p := range m.found.Problems {
		failing[p.Key] = failing[p.Key] || p.Status == report.Failing
	}
	m.inspect()
	for series := range m.failing() {
		if !failing[series] {
			m.t.Fatalf("a tenant has raised %s:\n%s", series, m.found)
		}
	}
	if now := m.gainsOfOthers(); !maps.Equal(gains, now) {
		m.t.Fatalf("a tenant has changed what the commands give from %v to %v:\n%s", gains, now, m.found)
	}
}

// failing leaves out what a tenant's account was seen to lose.
func (m *machine) failing() map[report.Key]bool {
	keys := map[report.Key]bool{}
	for _, r := range m.found.Results {
		denied, _ := report.FaultOf[report.Denied](r)
		isTenants := strings.HasPrefix(denied.Who.User, userOf(tenancy+"/")) && denied.Evidence == report.Seen && denied.Request.Namespace != tenancy
		isCause := slices.ContainsFunc(m.found.Results, func(c report.Result) bool { return c.CausedBy != nil && *c.CausedBy == r.Key })
		if r.Status == report.Failing && !isTenants && !isCause && (denied.Who.User != "" || r.CausedBy == nil) {
			keys[r.Key] = true
		}
	}
	return keys
}

// gainsOfOthers leaves out the commands that give a tenant's account back what it was seen to lose.
func (m *machine) gainsOfOthers() map[power]bool {
	all := map[power]bool{}
	for _, gains := range m.gains {
		maps.Copy(all, gains)
	}
	maps.DeleteFunc(all, func(p power, _ bool) bool {
		return p.namespace == tenancy || !slices.Contains(platformAccounts, p.subject)
	})
	return all
}

// TestRandomChanges runs from a fixed seed. For a longer run, from a new one:
//
//	go test ./internal/scenario -run Random -rapid.seed=0 -rapid.checks=5000 -timeout=0
func TestRandomChanges(t *testing.T) {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "20"} {
		if !given[name] {
			must(t, flag.Set(name, value))
		}
	}
	e := configure(t, machineConfig)
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{fixture: newFixture(t, e), given: map[power]bool{}, held: map[power]bool{}, wasSeen: map[string]bool{}}
		m.apply(app("kube-system/op", "op:1"), role("op", "list pods", "list services", "get secrets"), bind("op", "op", "kube-system/op", "user former"),
			app("kube-system/widgets", "widgets:1"), role("widgets", "list widgets.example.org"), bind("widgets", "widgets", "kube-system/widgets", "group developers"),
			app(tenancy+"/app", "app:1"), bind("app", "system:auth-delegator", tenancy+"/app"),
			account(pipeline), bind("ci", "op", pipeline), admins("group developers", "user former"))
		m.shown = map[report.Key]bool{}
		m.afterAdministrator()
		steps := map[string]func(*rapid.T){}
		for name, step := range m.administratorsSteps() {
			steps["administrator: "+name] = func(t *rapid.T) { step(t); m.afterAdministrator() }
		}
		for name, step := range m.steps([]string{tenancy + "/"}, tenantAccounts) {
			steps["tenant: "+name] = func(t *rapid.T) { step(t); m.afterTenant() }
		}
		t.Repeat(steps)
	})
}
