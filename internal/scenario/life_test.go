package scenario

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	opWarns = "warning kube-system/op: list services"
	opFails = "failing kube-system/op: list services"
)

func (f *fixture) change(path string, change func(*kube.Workload)) {
	for _, w := range f.workloads {
		if w.Path() == path {
			changed := *w
			change(&changed)
			f.putWorkload(&changed)
		}
	}
}

// rollOutRestart leaves new pods, which are ready.
func (f *fixture) rollOutRestart(path string) {
	delete(f.crashing, path)
	f.change(path, func(w *kube.Workload) { w.Template, w.Settled, w.Unready, w.Short = w.Template+1, true, false, false })
}

// acceptAsPrinted adds to the configuration the lines that check -v prints for one root.
func (f *fixture) acceptAsPrinted(o outcome, root report.Key) {
	f.t.Helper()
	own := &report.Report{}
	for _, r := range o.Results {
		if r.Key == root || (r.CausedBy != nil && *r.CausedBy == root) {
			own.Results = append(own.Results, r)
		}
	}
	var text strings.Builder
	must(f.t, render.Text(&text, own, render.TextOptions{Verbose: true}))
	lines := "accept:\n"
	for _, match := range regexp.MustCompile(`(?m)^  Accept: (.*)$`).FindAllStringSubmatch(text.String(), -1) {
		lines += match[1] + "\n"
	}
	file, _, err := config.Parse("config.yaml", []byte(lines))
	must(f.t, err)
	f.accept = slices.Concat(f.accept, file.Accept)
}

// upgraded has an operator that lost a rule together with a new image.
func upgraded(t *testing.T) *fixture {
	f := operator(t, "", "list pods", "list services")
	f.serve()
	f.apply(role("op", "list pods"))
	f.pass(time.Second).require(opWarns)
	f.apply(app("kube-system/op", "op:2"))
	found := f.pass(time.Second)
	found.require()
	requireSays(t, report.ByKey(found.Results)[report.Key{Check: "permission", Component: "kube-system/op", Target: "past losses"}].Message, "list services")
	return f
}

func TestAnUpgradeThatCrashesLaterIsFailing(t *testing.T) {
	f := upgraded(t)
	f.pass(2 * time.Minute).require()
	f.crashing["kube-system/op"] = true
	f.replacePod()
	f.serve().require(opFails)

	// Its new pod is ready until its caches time out.
	f.rollOutRestart("kube-system/op")
	f.pass(time.Minute).require(opFails)
	f.paste(f.pass(time.Hour).require(opWarns)[0].Fix)
	f.serve().require()
}

func TestHarmAfterAHealthyHourNeedsARefusalToFail(t *testing.T) {
	f := upgraded(t)
	f.pass(time.Hour).require()
	f.crashing["kube-system/op"] = true
	f.serve().require(opWarns)
	confirmed := f.clone()
	confirmed.warn("kube-system/op", "list", "services")
	if roots := confirmed.serve().roots(); roots[0].Status != report.Failing {
		t.Errorf("got %v", roots)
	}
	clear(f.crashing)
	f.serve().require()
}

func TestARollBackOfTheImageAloneBringsTheLossBack(t *testing.T) {
	f := upgraded(t)
	f.apply(app("kube-system/op", "op:1"))
	f.pass(time.Minute).require(opWarns)
}

func TestALaterLossIsNotTheUpgrades(t *testing.T) {
	f := upgraded(t)
	f.remove("binding op")
	f.paste(f.pass(time.Second).roots()[0].Fix)
	f.apply(role("op", "list pods", "list nodes"))
	f.serve()
	f.apply(role("op", "list pods"))
	f.paste(f.pass(time.Second).require("warning kube-system/op: list nodes")[0].Fix)
	f.requireAllows(false, "kube-system/op", "list services")
}

func TestARestartIsNoRepair(t *testing.T) {
	f := operator(t, "", "list pods", "list services")
	f.serve()
	f.apply(role("op", "list pods"))
	f.serve().require(opWarns)
	f.rollOutRestart("kube-system/op")
	f.serve().require(opWarns)

	f.remove("workload kube-system/op")
	requireAdviceOnly(t, f.serve().require(opWarns)[0], "Bring the workload back")
	f.cannotList, f.faults = true, nil
	f.serve()
	f.cannotList = false
	f.replacePod()
	f.pass(9 * time.Minute).require(opWarns)
	f.pass(time.Minute).require()
	f.apply(app("kube-system/op", "op:1"))
	f.pass(time.Hour).require(opWarns)

	f.change("kube-system/op", func(w *kube.Workload) { w.Idle = true })
	f.serve().require(opWarns)
}

func TestAnAccountWithNothingLeftNeverGoesQuiet(t *testing.T) {
	f := operator(t, "", "list pods")
	f.serve()
	f.remove("binding op", "role op")
	f.apply(app("kube-system/op", "op:2"))
	f.serve()
	f.pass(48 * time.Hour).require("failing kube-system/op: list pods")
}

func TestARoleWithNoBindingLeftNeverGoesQuiet(t *testing.T) {
	f := operator(t, "", "list services")
	f.apply(role("other", "list nodes"), bind("other", "other", "kube-system/op"))
	f.serve()
	f.remove("binding op")
	f.apply(app("kube-system/op", "op:2"))
	f.serve()
	f.pass(48 * time.Hour).require(opWarns)
	f.remove("role op")
	f.serve().require()
}

func TestAnUninstallIsSilentInEitherOrder(t *testing.T) {
	for _, order := range [][]string{
		{"workload kube-system/op", "binding op", "role op", "account kube-system/op"},
		{"account kube-system/op", "role op", "binding op", "workload kube-system/op"},
	} {
		f := operator(t, "", "list pods")
		found := f.serve()
		for _, object := range order {
			f.remove(object)
			found = f.pass(time.Second)
		}
		found.require()
	}
}

func TestAnAddOnThatLeavesViewTakesNothing(t *testing.T) {
	const part = "labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}"
	for _, leavesCRDs := range []bool{false, true} {
		f := operator(t, "", "list pods")
		f.apply(bind("viewer", "view", "kube-system/op"), roleWith("gadgets", part+", "+helm("gadgets", "gadgets"), "list gadgets.example.org"))
		f.serve()
		if f.remove("role gadgets"); !leavesCRDs {
			f.unserved = []rbacv1.PolicyRule{{Verbs: []string{"*"}, APIGroups: []string{"example.org"}, Resources: []string{"gadgets"}}}
		}
		f.serve().require()
		if f.crashing["kube-system/op"] = true; leavesCRDs {
			f.serve().require("warning kube-system/op: list gadgets.example.org")
		} else {
			f.serve().require()
		}
	}
}

func TestARollOutIsNoHarmUntilItsDeadline(t *testing.T) {
	// With its last pod starting, the counts alone do not show a roll-out.
	for _, isLastPod := range []bool{true, false} {
		f := upgraded(t)
		f.change("kube-system/op", func(w *kube.Workload) {
			w.Template, w.Settled, w.Short, w.Unready = w.Template+1, false, true, isLastPod
		})
		f.serve().require()
		f.replacePod()
		f.pass(9 * time.Minute).require()
		f.change("kube-system/op", func(w *kube.Workload) { w.Updated++ })
		f.serve()
		f.change("kube-system/op", func(w *kube.Workload) { w.Wanted++ })
		f.pass(9 * time.Minute).require()
		f.pass(2 * time.Minute).require(opFails)
	}
}

func TestHarmEndsThoughARollOutNeverDoes(t *testing.T) {
	f := upgraded(t)
	f.change("kube-system/op", func(w *kube.Workload) { w.Settled = false })
	f.crashing["kube-system/op"] = true
	f.serve().require(opFails)
	clear(f.crashing)
	f.serve()
	f.pass(time.Hour).require(opWarns)
}

func TestLosingTheRoleThatVouchesEndsNothing(t *testing.T) {
	f, release := newFixture(t, configure(t, "")), helm("ops", "op")
	f.apply(app("ops/op", "op:1", release), roleWith("op", release, "list pods"), bind("ops/op", "op", "ops/op"))
	f.serve()
	f.remove("role op")
	f.serve()
	f.paste(f.pass(time.Hour).require("failing ops/op: RoleBinding ops/op")[0].Fix)
	f.serve().require()
}

func TestATenantCannotCrowdOutThePlatform(t *testing.T) {
	f := operator(t, "", "list pods", "list services")
	f.apply(app("team-a/app", "app:1"), bind("delegate", "system:auth-delegator", "team-a/app"),
		role("team-a/big", "get "+strings.Repeat("x", 20_000)), bind("team-a/big", "team-a/big", "team-a/app"))
	f.serve()
	f.remove("binding team-a/big")
	f.serve()
	m := cluster.State{History: f.history, Episodes: f.tracker.Episodes()}
	f.stored, _ = m.Encode("uid", func(plain []byte) ([]byte, bool) { return plain, len(plain) < 10_000 })
	f.replacePod()
	f.apply(role("op", "list pods"))
	f.serve().require(opWarns)
}

func TestAnAcceptLineTakesNoLaterLoss(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	drop := func(resource string) {
		scheduler := *f.roles[refOf("system:kube-scheduler")]
		scheduler.Rules = slices.DeleteFunc(slices.Clone(scheduler.Rules), func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, resource) })
		f.putRole(&scheduler)
	}
	drop("poddisruptionbudgets")
	found := f.check()
	f.acceptAsPrinted(found, found.roots()[0].Key)
	f.check().require()
	drop("pods/binding")
	f.check().require("failing kube-scheduler: ClusterRole system:kube-scheduler")
}

func TestAnAcceptedBindingTakesNoLaterDenial(t *testing.T) {
	f := operator(t, "", "list pods")
	f.apply(bind("spare", "spare", "kube-system/op"))
	found := f.serve()
	f.acceptAsPrinted(found, found.roots()[0].Key)
	f.serve().require()
	f.apply(role("spare", "list nodes"))
	f.serve()
	f.remove("role spare")
	f.serve().require("warning kube-system/op: ClusterRoleBinding spare")
}

func TestAcceptedLossesKeepNoLaterOneWaiting(t *testing.T) {
	f := operator(t, "accept: [{component: kube-system/op, target: get r*}]", "list pods", "list services")
	for i := range 5 {
		name := fmt.Sprint("r", i)
		f.apply(role(name, "get "+name), bind(name, name, "kube-system/op"))
		f.serve()
		f.remove("binding " + name)
	}
	f.serve().require()
	f.apply(role("op", "list pods"))
	f.pass(time.Second).require(opWarns)
}

func TestAWiderCauseChangesNoLabelAndEndsNothing(t *testing.T) {
	f := operator(t, "", "list pods", "list services")
	f.serve()
	f.apply(role("op", "list pods"))
	began := f.serve().Episodes[0].Start
	f.remove("role op")
	f.replacePod()
	found := f.pass(time.Hour)
	root := found.require("failing kube-system/op: ClusterRoleBinding op")[0]
	if got := found.series(); !slices.Equal(got, []string{opFails}) || found.Problems[0].Reason != report.ReasonDenied {
		t.Errorf("got %q", got)
	}
	if got := found.Episodes; len(got) != 1 || got[0].Start != began || !got[0].End.IsZero() || got[0].CausedBy != root.Key {
		t.Errorf("got %+v", got)
	}
}

func TestAReplicaLearnsWhatOnlyTheOtherSaw(t *testing.T) {
	f := operator(t, "", "list pods")
	f.serve()
	late := f.replica
	f.apply(role("op", "list pods", "list services"))
	f.serve()
	f.apply(role("op", "list pods"))
	f.serve().require(opWarns)
	f.replica = late
	f.serve().require(opWarns)
	f.replacePod()
	f.serve().require(opWarns)
}

// crowd has so many accounts in one binding, which is then deleted.
func crowd(t *testing.T, accounts int) *fixture {
	f := newFixture(t, configure(t, ""))
	var names, apps []string
	for i := range accounts {
		names = append(names, fmt.Sprintf("kube-system/a%04d", i))
		apps = append(apps, app(names[i], fmt.Sprint("a:", i)))
	}
	f.apply(append(apps, role("x", "list pods"), bind("x", "x", names...))...)
	f.observe()
	f.remove("binding x")
	f.observe()
	return f
}

func TestTheHistoryGrowsLinearly(t *testing.T) {
	size := func(accounts int) int {
		data, _ := cluster.State{History: crowd(t, accounts).history}.Encode("uid", func(plain []byte) ([]byte, bool) { return plain, true })
		if n := bytes.Count(data, []byte(`"name":"x"`)); n != 2 {
			t.Errorf("the role and the binding stand %d times", n)
		}
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(data)
		must(t, w.Close())
		t.Logf("%d accounts: %d bytes, %d compressed", accounts, len(data), packed.Len())
		return len(data)
	}
	if small, large := size(100), size(1000); large > 10*small {
		t.Errorf("from %d to %d bytes", small, large)
	}
}

func TestItsMemoryGrowsLinearly(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	held := func(accounts int) int {
		f := crowd(t, accounts)
		with := heap()
		f.history = cluster.History{}
		size := with - heap()
		runtime.KeepAlive(f)
		t.Logf("%d accounts: %d bytes of heap", accounts, size)
		return size
	}
	if small, large := held(100), held(1000); large > 15*small {
		t.Errorf("from %d to %d bytes", small, large)
	}
}

func TestAFullHistoryKeepsOpenProblemsFirst(t *testing.T) {
	f := operator(t, "", "list pods", "list services")
	for i := range 50 {
		f.apply(app(fmt.Sprint("kube-system/a", i), "a:1"))
	}
	f.serve()
	f.apply(role("op", "list pods"))
	f.serve()
	var leftOut []string
	f.stored, leftOut = cluster.State{History: f.history}.Encode("uid", func(plain []byte) ([]byte, bool) { return plain, len(plain) < 4000 })
	requireSays(t, strings.Join(leftOut, ", "), "grants of service account kube-system/a49")
	f.replacePod()
	f.serve().require(opWarns)
}

func TestTheWidestCauseOutlastsAFailedList(t *testing.T) {
	f := newFixture(t, configure(t, ""))
	loseControllers(f, controllers...)
	root := f.serve().require("failing rbac: stock policy")[0]
	if f.cannotList = true; !slices.Contains(f.serve().Unconfirmed, root.Key) {
		t.Error("it has ended")
	}
}

func TestAnAcceptLineHidesNothingOfALargeLoss(t *testing.T) {
	var requests []string
	for i := range 12 {
		requests = append(requests, fmt.Sprintf("get r%02d", i))
	}
	f := operator(t, "", append(requests, "list pods")...)
	f.serve()
	f.apply(role("op", "list pods"))
	found := f.serve()
	f.acceptAsPrinted(found, found.roots()[0].Key)
	found = f.serve()
	requireSays(t, found.require("warning kube-system/op: ClusterRole op")[0].Message, "get r10, get r11")
	f.acceptAsPrinted(found, found.roots()[0].Key)
	f.serve().require()
}

// Many keep their RBAC in a release of its own, which never had a workload.
func TestALostPartOfAnOperatorsOwnRoleIsNoUninstall(t *testing.T) {
	f := operator(t, "", "list pods")
	f.apply(roleWith("part", "labels: {into: sum}, "+helm("rbac", "rbac"), "list services"), bind("sum", "sum", "kube-system/op"),
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: sum},
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {into: sum}}]}}`)
	f.serve()
	f.remove("role part")
	f.serve().require(opWarns)
	f.crashing["kube-system/op"] = true
	f.serve().require(opFails)
}

// With a volume, the chart has both a file and a ConfigMap.
func TestTwoStoresAreBothRecalled(t *testing.T) {
	f := operator(t, "", "list pods", "list services")
	f.serve()
	stores := [][]byte{f.stored}
	f.remove("workload kube-system/op")
	f.apply(app("kube-system/b", "b:1"), role("b", "list nodes", "get nodes"), bind("b", "b", "kube-system/b"))
	f.restart()
	f.serve()
	stores = append(stores, f.stored)
	f.restart()
	f.apply(app("kube-system/op", "op:1"), role("op", "list pods"), role("b", "get nodes"))
	for _, data := range stores {
		m, err := cluster.Decode(bytes.NewReader(data), "uid")
		must(t, err)
		f.history.Merge(m.History)
	}
	f.serve().require(opWarns, "warning kube-system/b: list nodes")
}
