package scenario

import (
	"maps"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// watchers is what the machine keeps in order to judge the life of each problem.
type watchers struct {
	// last is the latest report that was not blind.
	last outcome
	// other is the replica that is not serving just now.
	other replica
	// had is what each platform account was seen to hold since its workload was deployed.
	had map[power]bool
	// hadWayIn is set if a group could manage access at the last report.
	hadWayIn bool
	// goneSince is by user.
	goneSince map[string]time.Time
	// shown are the results that were in a report when an Accept line was taken from it.
	shown map[report.Key]bool
}

func (m *machine) workloadOf(account string) *kube.Workload {
	if i := slices.IndexFunc(m.workloads, func(w *kube.Workload) bool { return w.Path() == account }); i >= 0 {
		return m.workloads[i]
	}
	return nil
}

func (m *machine) lifeSteps() map[string]func(*rapid.T) {
	withWorkload := func(step func(account string, w *kube.Workload)) func(*rapid.T) {
		return func(t *rapid.T) {
			if account := oneOf(t, "account", platformAccounts); m.workloadOf(account) != nil {
				step(account, m.workloadOf(account))
			}
		}
	}
	return map[string]func(*rapid.T){
		"new image":  withWorkload(func(account string, w *kube.Workload) { m.apply(app(account, w.Images[0]+"1")) }),
		"restart":    withWorkload(func(account string, _ *kube.Workload) { m.rollOutRestart(account) }),
		"crash-loop": withWorkload(func(account string, _ *kube.Workload) { m.crashing[account] = true }),
		"recreate": withWorkload(func(account string, w *kube.Workload) {
			m.remove("workload " + account)
			m.afterAdministrator()
			m.apply(app(account, w.Images[0]))
		}),
		"uninstall": withWorkload(func(account string, w *kube.Workload) {
			m.remove("workload "+account, "account "+account, "binding "+w.Name, "role "+w.Name)
		}),
		"accept": func(t *rapid.T) {
			if roots := slices.DeleteFunc(m.found.roots(), func(r report.Result) bool { return !r.Status.IsFault() }); len(roots) > 0 {
				for _, r := range m.found.Results {
					m.shown[r.Key] = m.shown[r.Key] || r.Status.IsFault()
				}
				m.acceptAsPrinted(m.found, roots[rapid.IntRange(0, len(roots)-1).Draw(t, "root")].Key)
			}
		},
		"replace the pod":   func(*rapid.T) { m.replacePod() },
		"the other replica": func(*rapid.T) { m.replica, m.other = m.other, m.replica },
		"fail to list": func(t *rapid.T) {
			if m.cannotList = true; rapid.Bool().Draw(t, "replace the pod") {
				m.replacePod()
			}
			unseen := m.serve().Unconfirmed
			for _, p := range m.last.Problems {
				if p.Status.IsFault() && !slices.Contains(unseen, p.Key) {
					t.Fatalf("%s has ended for want of a list", p.Key)
				}
			}
			m.cannotList = false
		},
		"wait": func(t *rapid.T) {
			m.now = m.now.Add(rapid.SampledFrom([]time.Duration{time.Second, 2 * time.Minute, 11 * time.Minute, 2 * time.Hour, 25 * time.Hour}).Draw(t, "time"))
		},
	}
}

// followLives holds the latest report against the one before.
func (m *machine) followLives() {
	now := report.ByKey(m.found.Results)
	for key, r := range now {
		if r.Status == report.Accepted && !m.shown[key] && key.Target != "list services" {
			m.t.Fatalf("%s is accepted, and was not shown when any line was printed: %v", key, m.accept)
		}
	}
	m.requireHarmIsSeen()
	m.requireLockoutIsSeen()
	if m.last.Report != nil {
		was := report.ByKey(m.last.Results)
		for _, p := range m.last.Problems {
			m.requireLasts(p, was, now)
		}
	}
	m.last = m.found
}

// requireLockoutIsSeen fails if the last group of administrators has just lost its grant, and nothing says so.
func (m *machine) requireLockoutIsSeen() {
	had := m.hadWayIn
	m.hadWayIn = slices.ContainsFunc(m.policy().Administrators(), func(who rbac.Subject) bool { return who.User == "" })
	isOpenToAll := m.policy().Allows(subjectOf("group developers"), requestOf("delete namespaces"))
	if had && !m.policy().HasAccessManager() && !isOpenToAll && !slices.ContainsFunc(m.found.Results, func(r report.Result) bool {
		return strings.Contains(r.Impact, "gives an administrator access") && (r.Status == report.Failing || r.Status == report.Accepted)
	}) {
		m.t.Fatalf("no administrator is left, and nothing says so:\n%s", m.found)
	}
}

func (m *machine) isHarmed(account string) bool {
	w := m.workloadOf(account)
	return w != nil && (w.Unready || m.crashing[account])
}

// requireHarmIsSeen also notes what the platform's accounts hold, and which have gone.
func (m *machine) requireHarmIsSeen() {
	if m.had == nil {
		m.had, m.goneSince = map[power]bool{}, map[string]time.Time{}
	}
	held := powers(m.policy().Unexposed(func(string) bool { return true }), platformAccounts)
	maps.Copy(m.had, held)
	for _, account := range slices.Concat(platformAccounts, tenantAccounts) {
		if m.workloadOf(account) != nil {
			delete(m.goneSince, userOf(account))
		} else if _, isGone := m.goneSince[userOf(account)]; !isGone {
			m.goneSince[userOf(account)] = m.now
		}
	}
	allowed := powers(m.policy(), platformAccounts)
	for p := range m.had {
		if m.workloadOf(p.subject) == nil || p.namespace == tenancy {
			delete(m.had, p)
		} else if m.isHarmed(p.subject) && !allowed[p] && !m.isReported(userOf(p.subject), nil) {
			m.t.Fatalf("%s is in harm and has lost %v, and nothing says so:\n%s", p.subject, p, m.found)
		}
	}
}

// isReported reports whether user has a denial, of request unless that is nil.
func (m *machine) isReported(user string, request *report.Request) bool {
	return slices.ContainsFunc(m.found.Results, func(r report.Result) bool {
		denied, isDenied := report.FaultOf[report.Denied](r)
		return isDenied && denied.Who.User == user && (request == nil || denied.Request == *request)
	})
}

// requireLasts takes a series of the last report, with that report's results and the present ones.
func (m *machine) requireLasts(p report.Problem, was, now map[report.Key]report.Result) {
	i := slices.IndexFunc(m.found.Problems, func(q report.Problem) bool { return q.Key == p.Key })
	isUnchanged := p.Component != report.NoComponent && !slices.ContainsFunc(p.Members, func(key report.Key) bool { return !now[key].Status.IsFault() })
	if isUnchanged && (i < 0 || m.found.Problems[i].Reason != p.Reason) {
		m.t.Fatalf("the series %s [%s] has changed its labels: %q", p.Key, p.Reason, m.found.series())
	}
	for _, key := range p.Members {
		denied, isDenied := report.FaultOf[report.Denied](was[key])
		who := rbac.Subject(denied.Who).OnNode("node-1")
		if !isDenied || denied.Evidence > report.Seen || now[key].Status != "" || m.policy().Allows(who, denied.Request.ForNode("node-1")) {
			continue
		}
		namespace, name, _ := who.ServiceAccount()
		since, isGone := m.goneSince[who.User]
		isQuiet := !m.isHarmed(namespace+"/"+name) && slices.ContainsFunc(m.found.Results, func(r report.Result) bool { return r.Target == "past losses" })
		isBare := len(m.policy().GrantsIn([]string{"", "kube-system", "kube-public", namespace}, who)) == 0
		isOver := isGone && (m.now.Sub(since) >= lifecycle.RemovalGracePeriod || m.accounts[rbac.Ref{Namespace: namespace, Name: name}] == nil || isBare)
		// A profile's needs go with its image, and a large loss is shown a part at a time.
		isOfImage := denied.Evidence != report.Seen && (p.Component == "coredns" || strings.HasPrefix(p.Component, "kube-proxy") || strings.HasPrefix(p.Component, "coredns/"))
		hasSeries := slices.ContainsFunc(m.found.Problems, func(q report.Problem) bool { return q.Component == p.Component })
		if !isQuiet && !isOver && (!isOfImage || isGone) && !hasSeries && !m.isReported(who.User, nil) && now[p.Key].Status != report.Accepted {
			m.t.Fatalf("%s has ended with no repair:\n%s", key, m.found)
		}
	}
}
