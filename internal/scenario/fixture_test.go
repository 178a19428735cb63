// Package scenario tests the product's own reasoning, from a cluster's objects in
// YAML to the report and its fixes, with no server. RBAC objects stand in for the
// authorizer; package e2e shows that a real one agrees with them.
package scenario

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/binding"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/explain"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const minor = 34

// tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// exporter is a configuration, with what discovery keeps between plans.
type exporter struct {
	settings *discover.Settings
	planner  *discover.Cluster
}

// defaultSettings are shared, since most tests use them and the built-in profiles take long to parse.
var defaultSettings = sync.OnceValues(func() (*discover.Settings, error) { return discover.NewSettings(config.Default()) })

func configure(t tester, text string) exporter {
	t.Helper()
	settings, err := defaultSettings()
	must(t, err)
	if text != "" {
		file, _, err := config.Parse("config.yaml", []byte(text))
		must(t, err)
		settings, err = discover.NewSettings(file)
		must(t, err)
	}
	planner := discover.NewCluster(nil, nil, nil, func() *discover.Settings { return settings })
	_, err = planner.Stock(minor)
	must(t, err)
	return exporter{settings, planner}
}

// fixture is a cluster in memory, and an exporter that has watched it since its start.
type fixture struct {
	t tester
	exporter
	minor config.Minor

	roles     map[rbac.Ref]*rbac.Role
	bindings  map[rbac.Ref]*rbac.Binding
	accounts  map[rbac.Ref]*kube.Account
	workloads []*kube.Workload
	// events are the messages of Warning events, by namespace.
	events map[string][]string
	// filled is the policy of the roles and bindings, or nil if they have changed.
	filled *rbac.Policy

	// crashing are the paths of the workloads whose pods restart.
	crashing map[string]bool
	// unserved are the APIs that the cluster lacks.
	unserved []rbacv1.PolicyRule
	// stored is what the history's ConfigMap holds.
	stored []byte

	now time.Time
	replica
	// accept is added to the configuration's.
	accept []config.Acceptance
	// cannotList is set while roles cannot be listed.
	cannotList bool
	// listsGrants is set for explain.
	listsGrants bool
}

// replica is what one process has in memory.
type replica struct {
	history cluster.History
	tracker lifecycle.Tracker
	// read is what it last knew to be stored, and faults the keys that it last reported.
	read   []byte
	faults []report.Key
}

var usualStock = sync.OnceValues(func() (profile.Stock, error) { return profile.StockOf(minor) })

// controllers are the built-in ones that run.
var controllers = []string{"job-controller", "cronjob-controller", "ttl-controller", "replicaset-controller", "statefulset-controller"}

// newFixture starts as kubeadm leaves a cluster.
func newFixture(t tester, e exporter) *fixture {
	t.Helper()
	recorded, err := usualStock()
	must(t, err)
	return fixtureOf(t, e, recorded)
}

// newFixtureAt is newFixture for another version.
func newFixtureAt(t tester, e exporter, minor int) *fixture {
	t.Helper()
	recorded, err := profile.StockOf(minor)
	must(t, err)
	f := fixtureOf(t, e, recorded)
	f.minor = config.Minor(minor)
	return f
}

func fixtureOf(t tester, e exporter, recorded profile.Stock) *fixture {
	f := &fixture{
		t: t, exporter: e, minor: minor, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), events: map[string][]string{},
		roles: map[rbac.Ref]*rbac.Role{}, bindings: map[rbac.Ref]*rbac.Binding{}, accounts: map[rbac.Ref]*kube.Account{}, crashing: map[string]bool{},
	}
	for _, r := range recorded.Roles {
		f.putRole(rbac.NewRole(&r, r.Rules, r.AggregationRule))
	}
	for _, b := range recorded.Bindings {
		f.putBinding(rbac.NewBinding(&b, b.RoleRef, b.Subjects))
	}
	for _, name := range controllers {
		f.accounts[rbac.Ref{Namespace: "kube-system", Name: name}] = &kube.Account{}
	}
	return f
}

func (f *fixture) putRole(role *rbac.Role)          { f.roles[role.Ref], f.filled = role, nil }
func (f *fixture) putBinding(binding *rbac.Binding) { f.bindings[binding.Ref], f.filled = binding, nil }

// clone returns a copy that can be changed apart.
func (f *fixture) clone() *fixture {
	c := *f
	c.roles, c.bindings, c.accounts = maps.Clone(f.roles), maps.Clone(f.bindings), maps.Clone(f.accounts)
	c.workloads, c.events, c.crashing = slices.Clone(f.workloads), maps.Clone(f.events), maps.Clone(f.crashing)
	return &c
}

func (f *fixture) parse(namespace, yaml string) []*manifest.Object {
	f.t.Helper()
	set := manifest.NewSet(namespace)
	must(f.t, set.Read("fixture", strings.NewReader(yaml)))
	return set.Sorted()
}

// apply makes or replaces objects. Workloads are ready.
func (f *fixture) apply(yaml ...string) {
	f.t.Helper()
	f.put(f.parse("default", strings.Join(yaml, "\n---\n")))
}

func (f *fixture) put(objects []*manifest.Object) {
	for _, o := range objects {
		switch {
		case o.Role != nil:
			f.putRole(o.Role)
		case o.Binding != nil:
			f.putBinding(o.Binding)
		case o.Kind == manifest.ServiceAccount:
			f.accounts[rbac.Ref{Namespace: o.Namespace, Name: o.Name}] = o.Account
		case o.Workload != nil:
			w := *o.Workload
			w.Settled = true
			f.putWorkload(&w)
			delete(f.crashing, w.Path())
		}
	}
}

func (f *fixture) putWorkload(w *kube.Workload) {
	if i := slices.IndexFunc(f.workloads, func(old *kube.Workload) bool { return old.String() == w.String() }); i >= 0 {
		f.workloads[i] = w
	} else {
		f.workloads = append(f.workloads, w)
	}
}

func refOf(path string) rbac.Ref {
	if namespace, name, found := strings.Cut(path, "/"); found {
		return rbac.Ref{Namespace: namespace, Name: name}
	}
	return rbac.Ref{Name: path}
}

// remove takes objects such as "binding coredns", "role kube-system/x", "account a/b" and "workload a/b".
func (f *fixture) remove(objects ...string) {
	f.filled = nil
	for _, object := range objects {
		switch kind, path, _ := strings.Cut(object, " "); kind {
		case "role":
			delete(f.roles, refOf(path))
		case "binding":
			delete(f.bindings, refOf(path))
		case "account":
			delete(f.accounts, refOf(path))
		case "workload":
			f.workloads = slices.DeleteFunc(f.workloads, func(w *kube.Workload) bool { return w.Path() == path })
		default:
			f.t.Fatalf("no such kind: %s", object)
		}
	}
}

func (f *fixture) setUnready(path string, unready bool) {
	for _, w := range f.workloads {
		if w.Path() == path {
			changed := *w
			changed.Unready, changed.Short, changed.Settled = unready, unready, !unready
			f.putWorkload(&changed)
		}
	}
}

// warn writes an event in which an account tells of its own refusal.
func (f *fixture) warn(account, verb, resource string) {
	ref := refOf(account)
	f.events[ref.Namespace] = append(slices.Clip(f.events[ref.Namespace]), forbidden(userOf(account), verb, "", resource, ""))
}

func forbidden(user, verb, group, resource, namespace string) string {
	scope := "at the cluster scope"
	if namespace != "" {
		scope = fmt.Sprintf("in the namespace %q", namespace)
	}
	return fmt.Sprintf("%s is forbidden: User %q cannot %s resource %q in API group %q %s", resource, user, verb, resource, group, scope)
}

func userOf(account string) string {
	return rbac.AccountUser(refOf(account).Namespace, refOf(account).Name)
}

// policy has its aggregated roles filled, as by the controller-manager.
func (f *fixture) policy() *rbac.Policy {
	if f.filled == nil {
		f.filled = rbac.NewPolicy(slices.Collect(maps.Values(f.roles)), slices.Collect(maps.Values(f.bindings))).Filled()
	}
	return f.filled
}

func (f *fixture) objects() cluster.Objects {
	return cluster.Objects{Policy: f.policy(), Inventory: &watch.Inventory{Workloads: slices.Clone(f.workloads), Accounts: maps.Clone(f.accounts)}}
}

func (f *fixture) observe() *cluster.View {
	objects := f.objects()
	if f.cannotList {
		objects.Policy, objects.PolicyErr = nil, context.DeadlineExceeded
	}
	v := f.history.Observe(f.settings.Watch(), objects, f.now)
	for i, account := range v.Watched {
		v.Watched[i].Restarts = slices.ContainsFunc(account.Workloads, func(w cluster.Workload) bool { return f.crashing[w.Path()] })
		v.Watched[i].Harmed = account.Harmed || v.Watched[i].Restarts
	}
	v.Unserved = f.unserved
	f.history.Judge(v)
	return v
}

// serve returns what a running exporter says now. It reads the ConfigMap before, and writes it after.
func (f *fixture) serve() outcome {
	f.t.Helper()
	var stored []lifecycle.Episode
	if f.stored != nil {
		m, err := cluster.Decode(bytes.NewReader(f.stored), "uid")
		must(f.t, err)
		if stored = m.Episodes; !bytes.Equal(f.stored, f.read) {
			f.history.Merge(m.History)
		}
	}
	f.tracker.Restore(stored)
	found := f.look()
	if !f.cannotList {
		m := cluster.State{History: f.history, Episodes: lifecycle.Merge(f.tracker.Episodes(), stored)}
		f.stored, _ = m.Encode("uid", func(plain []byte) ([]byte, bool) { return plain, true })
	}
	f.read = f.stored
	return found
}

// look is serve without the ConfigMap.
func (f *fixture) look() outcome {
	f.t.Helper()
	return outcome{f.diagnose(func(p *plan.Plan, _ *cluster.View) *plan.Plan { return p }), f.t}
}

// replacePod starts the exporter anew, on an empty disk.
func (f *fixture) replacePod() { f.replica = replica{} }

// restart makes the exporter forget all that it has seen.
func (f *fixture) restart() { f.replica, f.stored = replica{}, nil }

// pass lets time go by, and returns what is said then.
func (f *fixture) pass(d time.Duration) outcome {
	f.t.Helper()
	f.now = f.now.Add(d)
	return f.serve()
}

// check returns what a single check says, which has no history.
func (f *fixture) check() outcome {
	f.t.Helper()
	fresh := f.clone()
	fresh.restart()
	return fresh.look()
}

// explain returns what explain says of a log.
func (f *fixture) explain(lines ...string) outcome {
	f.t.Helper()
	var tally refusal.Tally
	must(f.t, tally.Scan(strings.NewReader(strings.Join(lines, "\n"))))
	inquiry, fresh := explain.New(&tally), f.clone()
	fresh.restart()
	fresh.listsGrants = true
	return outcome{inquiry.Answer(fresh.diagnose(inquiry.Extend)), f.t}
}

// diagnose goes the way of the checks permission, binding and refusal.
func (f *fixture) diagnose(amend func(*plan.Plan, *cluster.View) *plan.Plan) *report.Report {
	f.t.Helper()
	v := f.observe()
	if f.cannotList {
		facts := diagnose.Case{Now: f.now}
		for _, key := range append(slices.Clip(f.faults), report.ExporterKey()) {
			facts.Results = append(facts.Results, kube.RequestFailed(key, v.PolicyErr))
		}
		return f.conclude(facts)
	}
	p, err := f.planner.Predict(context.Background(), v, f.minor)
	must(f.t, err)
	p.Nodes, p.Accept = []string{"node-1"}, slices.Concat(p.Accept, f.accept)
	p = amend(p, v)
	ask := func(questions []access.Question) (answers []access.Answer) {
		for _, q := range questions {
			answers = append(answers, access.ByPolicy(v.Policy, q))
		}
		return answers
	}
	known := slices.DeleteFunc(slices.Clone(p.Components), func(c plan.Component) bool { return !c.Identity.Who().IsKnown() })
	needed := needs.Of(v, p, known)
	facts := diagnose.Case{
		Findings: needed.Findings, Policy: needed.Policy, Components: p.Components, Accept: p.Accept,
		Earlier: f.tracker.OpenKeys(), ListsGrants: f.listsGrants, Now: f.now,
	}
	facts.Add(binding.Find(v, p, known))
	for _, component := range needed.Components {
		facts.Add(access.NewReview(component, p.Nodes).Run(ask))
	}
	platform := needs.PlatformOf(p, v)
	for _, account := range platform.Accounts {
		for _, r := range refusal.Find(strings.Join(f.events[account.Workloads[0].Namespace], "\n")) {
			if r.User == account.User && r.Counts(platform) {
				reported := refusal.Reported{Who: r.Subject(), Request: r.Request, Source: "an event", Harm: account.Harmed}
				facts.Results = append(facts.Results, reported.Confirm(platform, report.CheckRefusal, ask)...)
			}
		}
	}
	f.faults = nil
	for _, result := range facts.Results {
		if result.Status.IsFault() {
			f.faults = append(f.faults, result.Key)
		}
	}
	return f.conclude(facts)
}

// conclude does as the engine does.
func (f *fixture) conclude(facts diagnose.Case) *report.Report {
	f.t.Helper()
	facts.Results = append(facts.Results, f.tracker.OfRemovedWorkloads(facts.Findings, f.now)...)
	found := facts.Report()
	f.tracker.Observe(found, func(string) bool { return f.cannotList })
	for _, result := range found.Results {
		if panicked, ok := report.FaultOf[report.Panicked](result); ok {
			f.t.Fatalf("%s\n%s", result.Message, panicked.Stack)
		}
	}
	return found
}

// paste runs a fix's commands as they are printed, as kubectl would.
func (f *fixture) paste(fix report.Fix) {
	f.t.Helper()
	script := fix.Script()
	if script == "" {
		f.t.Fatalf("the fix has no command: %s", fix)
	}
	for script != "" {
		var line, input string
		if line, script, _ = strings.Cut(script, "\n"); strings.HasSuffix(line, "<<'EOF'") {
			input, script, _ = strings.Cut(script+"\n", "\nEOF\n")
			script = strings.TrimSpace(script)
		}
		words := strings.Fields(line)
		switch {
		case words[1] == "apply":
			f.applyAsKubectl(f.parse("", input))
		case words[1] == "auth":
			f.reconcile(f.parse("", input))
		case words[1] == "delete":
			f.deleteAsKubectl(line)
		case words[2] == "create":
			f.accounts[rbac.Ref{Namespace: strings.TrimPrefix(words[1], "--namespace="), Name: words[4]}] = &kube.Account{}
		case words[2] != "rollout":
			f.t.Fatalf("unknown command: %s", line)
		}
	}
}

func (f *fixture) deleteAsKubectl(line string) {
	for ref := range f.bindings {
		command := report.NewCommand("kubectl", "delete", "clusterrolebinding/"+ref.Name)
		if ref.Namespace != "" {
			command = report.NewCommand("kubectl", "delete", "rolebinding/"+ref.Name, "--namespace="+ref.Namespace)
		}
		if command.Line == line {
			delete(f.bindings, ref)
			f.filled = nil
			return
		}
	}
	f.t.Fatalf("not found: %s", line)
}

func (f *fixture) applyAsKubectl(objects []*manifest.Object) {
	for _, o := range objects {
		if b := o.Binding; b != nil && f.bindings[b.Ref] != nil && f.bindings[b.Ref].Role != b.Role {
			f.t.Fatalf("cannot change the roleRef of %s", b)
		}
	}
	f.put(objects)
}

func (f *fixture) reconcile(objects []*manifest.Object) {
	isFrozen := func(m rbac.Meta) bool {
		return m.Annotations.Map()["rbac.authorization.kubernetes.io/autoupdate"] == "false"
	}
	for _, o := range objects {
		if o.Role != nil {
			merged := *cmp.Or(f.roles[o.Role.Ref], o.Role)
			if f.roles[o.Role.Ref] != nil && !isFrozen(merged.Meta) {
				merged.Rules, merged.Aggregation = slices.Concat(merged.Rules, o.Role.Rules), o.Role.Aggregation
				merged.Labels += "&" + o.Role.Labels
			}
			f.putRole(&merged)
			continue
		}
		switch live := f.bindings[o.Binding.Ref]; {
		case live != nil && isFrozen(live.Meta):
		case live == nil || live.Role != o.Binding.Role: // It is deleted, and made anew.
			f.putBinding(o.Binding)
		default:
			merged := *live
			merged.Users, merged.Groups = slices.Concat(live.Users, o.Binding.Users), slices.Concat(live.Groups, o.Binding.Groups)
			f.putBinding(&merged)
		}
	}
}
