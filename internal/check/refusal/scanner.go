package refusal

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// A run scans at most maxScans workloads. In serve, at most maxRoutine of each side are healthy and unchanged.
	maxScans   = 100
	maxRoutine = 5
	// maxUnread bounds the results about workloads whose logs the exporter may not read.
	maxUnread   = 20
	concurrency = 8
	// scanTimeout bounds all scans of a run, since a log request hangs while its kubelet is down.
	scanTimeout = 15 * time.Second
	// afterRollOut is how long new pods are scanned even though they are ready.
	afterRollOut = 10 * time.Minute
	// mayReadTTL is how long the answer of mayReadLogs is cached.
	mayReadTTL = 10 * time.Minute
)

// podScanner reads the logs, events and termination messages of watched workloads.
type podScanner struct {
	client     *kube.Client
	continuous bool
	now        func() time.Time

	// scans is keyed by workload.
	scans map[string]*workloadScan
	// addresses caches the pods found at each IP address in this run, and earlier those of the last run.
	addresses, earlier map[netip.Addr]lookup
	// lookups counts the addresses that were looked up in this run.
	lookups int
	// untraced holds the addresses whose lookup failed or was past the limit.
	untraced map[netip.Addr]bool
	// index holds the pods of vouched workloads by address, as of indexedAt.
	index     map[netip.Addr][]*corev1.Pod
	indexedAt time.Time
	// mayRead says by namespace whether logs may be read, as of askedAt.
	mayRead sync.Map
	askedAt time.Time
}

// namespaceScan reads once in a run what the scans of all workloads in a namespace need.
type namespaceScan struct {
	warnings    func() ([]*corev1.Event, error)
	mayReadLogs func() (bool, error)
}

// scanAll returns the refusals that workloads report, and the results about their other errors and about
// what could not be read. Workloads with known refusals are always scanned, for signs of harm.
func (s *podScanner) scanAll(
	ctx context.Context, platform *needs.Platform, known []pending,
) ([]refusal.Reported, []report.Result) {
	s.earlier, s.addresses, s.lookups = s.addresses, map[netip.Addr]lookup{}, 0
	s.untraced = map[netip.Addr]bool{}
	if s.now().Sub(s.askedAt) > mayReadTTL {
		s.mayRead.Clear()
		s.askedAt = s.now()
	}
	due := s.choose(platform.Accounts, known)
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	namespaces := map[string]*namespaceScan{}
	for _, w := range due {
		name := w.workload.Namespace
		namespaces[name] = &namespaceScan{
			warnings:    sync.OnceValues(func() ([]*corev1.Event, error) { return s.warningsIn(ctx, name) }),
			mayReadLogs: sync.OnceValues(func() (bool, error) { return s.mayReadLogs(ctx, name) }),
		}
	}
	parallel.For(concurrency, len(due), func(i int) {
		if ctx.Err() == nil {
			s.scan(ctx, platform, due[i], namespaces[due[i].workload.Namespace])
		}
	})

	var reported []refusal.Reported
	var results []report.Result
	var unread, failed, waiting []*workloadScan
	for _, name := range slices.Sorted(maps.Keys(s.scans)) {
		w := s.scans[name]
		reported = append(reported, w.reported...)
		for _, e := range report.Prefer(w.loggedErrors, func(e loggedError) bool { return e.served != nil }) {
			results = append(results, w.judge(platform, e))
		}
		if w.unreadLog != nil && !w.hasFindings() {
			unread = append(unread, w)
		}
		if w.isDue {
			waiting = append(waiting, w)
		} else if w.err != nil {
			failed = append(failed, w)
		}
	}
	return reported, append(results, notScanned(unread, failed, waiting)...)
}

// notScanned returns the results about workloads that are harmed and whose logs
// may not be read, whose scan failed, and whose scan is still waiting.
func notScanned(unread, failed, waiting []*workloadScan) []report.Result {
	var results []report.Result
	for _, w := range report.Prefer(unread, isVouched)[:min(len(unread), maxUnread)] {
		result := skipped("log of "+w.workload.String(), report.ReasonNotVisible,
			"%s is unready or restarting, and the exporter may not get pods/log there. "+
				"A new image may need a permission that its role never had, and only its log would show that.", w.workload)
		result.Fix = report.Advise("This shows what it is refused:", w.unreadLog.IntoExplain())
		results = append(results, result)
	}
	if len(unread) > maxUnread {
		results = append(results, skipped("further logs", report.ReasonTooLarge,
			"The logs of %d more workloads that are unready or restarting may not be read.", len(unread)-maxUnread))
	}
	if failed = report.Prefer(failed, isVouched); len(failed) > 0 {
		result := skipped("pods", kube.ReasonFor(failed[0].err),
			"Some pods, logs or events could not be read. For %s: %v", failed[0].workload, failed[0].err)
		if len(failed) > 1 {
			result.Message += "\nOthers that were not read in full: " + report.List(failed[1:], nameOf) + "."
		}
		results = append(results, result)
	}
	if len(waiting) > 0 {
		results = append(results, skipped("further workloads", report.ReasonTooLarge,
			"These workloads were not looked at, as the limit of a run is %d workloads and %s: %s.",
			maxScans, scanTimeout, report.List(report.Prefer(waiting, isVouched), nameOf)))
	}
	return results
}

func isVouched(w *workloadScan) bool { return w.vouched }

func nameOf(w *workloadScan) string { return w.workload.String() }

// choose returns the workloads to scan: first those that may have a problem, then those that have waited longest.
func (s *podScanner) choose(accounts []needs.Account, known []pending) []*workloadScan {
	var urgent, routine []*workloadScan
	scans, now := map[string]*workloadScan{}, s.now()
	for _, account := range accounts {
		isRefused := slices.ContainsFunc(known, func(p pending) bool { return p.Who.User == account.User })
		for _, watched := range account.Workloads {
			if !watched.UsesAccount() {
				continue
			}
			w := s.scans[watched.String()]
			if w == nil {
				w = &workloadScan{workload: watched.Workload, rolledOut: time.Unix(watched.Created, 0)}
			}
			if w.workload.Template != watched.Template || (!watched.Settled && now.Sub(w.rolledOut) < afterRollOut) {
				w.rolledOut = now
			}
			w.workload, w.vouched, w.unready, w.isDue = watched.Workload, account.Vouched, watched.Unready, false
			scans[watched.String()] = w
			if isRefused || w.isHarmed() || w.hasFindings() || now.Sub(w.rolledOut) < afterRollOut {
				urgent = append(urgent, w)
			} else {
				routine = append(routine, w)
			}
		}
	}
	s.scans = scans
	for _, queue := range [][]*workloadScan{urgent, routine} {
		slices.SortStableFunc(queue, func(a, b *workloadScan) int { return a.last.Compare(b.last) })
	}
	if s.continuous {
		taken := map[bool]int{}
		routine = slices.DeleteFunc(routine, func(w *workloadScan) bool {
			taken[w.vouched]++
			return taken[w.vouched] > maxRoutine
		})
	}
	// Tenants must not use up the limit.
	due := report.Prefer(slices.Concat(urgent, routine), isVouched)
	for _, w := range due {
		w.isDue = true
	}
	return due[:min(len(due), maxScans)]
}

// isHarmed reports whether a workload of the account is unready or restarting.
func (s *podScanner) isHarmed(user string) bool {
	for _, w := range s.scans {
		if w.isHarmed() && w.workload.User() == user {
			return true
		}
	}
	return false
}
