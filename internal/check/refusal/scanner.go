package refusal

import (
	"context"
	"errors"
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
	// A run scans maxScans workloads. In serve, maxRoutine of each side are healthy and unchanged.
	maxScans   = 100
	maxRoutine = 5
	// maxLookups bounds the addresses whose pods are looked for in a run.
	maxLookups  = 5
	concurrency = 8
	// patience bounds a run's scans, as a kubelet that is down holds each for long.
	patience = 15 * time.Second
	// afterRollOut is how long new pods are scanned, though they are ready.
	afterRollOut = 10 * time.Minute
	// askAgainAfter is how long it is believed that logs may be read, or may not.
	askAgainAfter = 10 * time.Minute
	// surveyAgainAfter is how long the platform's addresses are believed.
	surveyAgainAfter = 2 * time.Minute
)

const running = "status.phase=Running"

// podScanner reads what watched workloads say of themselves.
type podScanner struct {
	client     *kube.Client
	continuous bool
	now        func() time.Time

	// scans are by workload.
	scans map[string]*scan
	// addresses holds the pods found at each address in this run, and earlier in the last.
	addresses, earlier map[netip.Addr][]*corev1.Pod
	// lookups counts the addresses that were looked up in this run.
	lookups int
	// untraced are the addresses that could not be.
	untraced map[netip.Addr]bool
	// surveyed holds the pods of vouched workloads by address, as of surveyedAt.
	surveyed   map[netip.Addr][]*corev1.Pod
	surveyedAt time.Time
	// mayRead says by namespace whether logs may be read, as of askedAt.
	mayRead sync.Map
	askedAt time.Time
}

// scan is what was last learned of a workload.
type scan struct {
	workload *kube.Workload
	// rolledOut is when its template was last seen to be changing, and last when it was last scanned.
	rolledOut, last            time.Time
	crashing, unready, vouched bool
	// isDue is set from when it is chosen until it is scanned.
	isDue bool
	// reported are the refusals from all sources. Those from its log and its events are also kept apart, as each can fail alone.
	reported, logged, warned []refusal.Reported
	complaints               []complaint
	// unreadLog prints its log, if it is in harm and the exporter may not read that.
	unreadLog *report.Command
	err       error
}

// namespaceScan asks once in a run what all workloads of a namespace need to know.
type namespaceScan struct {
	warnings    func() ([]*corev1.Event, error)
	mayReadLogs func() (bool, error)
}

func newPodScanner(client *kube.Client, continuous bool, now func() time.Time) *podScanner {
	return &podScanner{client: client, continuous: continuous, now: now}
}

// scanAll returns the refusals that workloads tell of. Those with known ones are scanned for signs of harm.
func (s *podScanner) scanAll(ctx context.Context, platform *needs.Platform, known []pending) ([]refusal.Reported, []report.Result) {
	s.earlier, s.addresses, s.lookups = s.addresses, map[netip.Addr][]*corev1.Pod{}, 0
	s.untraced = map[netip.Addr]bool{}
	if s.now().Sub(s.askedAt) > askAgainAfter {
		s.mayRead.Clear()
		s.askedAt = s.now()
	}
	due := s.choose(platform.Accounts, known)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	namespaces := map[string]*namespaceScan{}
	for _, v := range due {
		name := v.workload.Namespace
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
	var failed, waiting []*scan
	for _, name := range slices.Sorted(maps.Keys(s.scans)) {
		v := s.scans[name]
		if reported = append(reported, v.reported...); v.isDue {
			waiting = append(waiting, v)
		} else if v.err != nil {
			failed = append(failed, v)
		}
	}
	results := slices.Concat(s.complained(platform), s.unread())
	if failed = report.Prefer(failed, isVouched); len(failed) > 0 {
		result := skipped("pods", kube.ReasonFor(failed[0].err),
			"Not all that workloads say of their refusals could be read. Of %s: %v", failed[0].workload, failed[0].err)
		if len(failed) > 1 {
			result.Message += "\nOthers that were not read in full: " + report.List(failed[1:], nameOf) + "."
		}
		results = append(results, result)
	}
	if len(waiting) > 0 {
		results = append(results, skipped("further workloads", report.ReasonTooLarge,
			"These workloads were not looked at, as the limit of a run is %d workloads and %s: %s.",
			maxScans, patience, report.List(report.Prefer(waiting, isVouched), nameOf)))
	}
	return reported, results
}

func isVouched(v *scan) bool { return v.vouched }

func nameOf(v *scan) string { return v.workload.String() }

// choose returns the troubled workloads, and then those that have waited longest.
func (s *podScanner) choose(accounts []needs.Account, known []pending) []*scan {
	var urgent, routine []*scan
	scans, now := map[string]*scan{}, s.now()
	for _, account := range accounts {
		isRefused := slices.ContainsFunc(known, func(p pending) bool { return p.Who.User == account.User })
		for _, watched := range account.Workloads {
			if !watched.UsesAccount() {
				continue
			}
			v := s.scans[watched.String()]
			if v == nil {
				v = &scan{workload: watched.Workload, rolledOut: time.Unix(watched.Created, 0)}
			}
			if v.workload.Template != watched.Template || (!watched.Settled && now.Sub(v.rolledOut) < afterRollOut) {
				v.rolledOut = now
			}
			v.workload, v.vouched, scans[watched.String()] = watched.Workload, account.Vouched, v
			v.isDue = false
			if v.unready = watched.Unready; isRefused || v.isHarmed() || len(v.reported)+len(v.complaints) > 0 || now.Sub(v.rolledOut) < afterRollOut {
				urgent = append(urgent, v)
			} else {
				routine = append(routine, v)
			}
		}
	}
	s.scans = scans
	for _, queue := range [][]*scan{urgent, routine} {
		slices.SortStableFunc(queue, func(a, b *scan) int { return a.last.Compare(b.last) })
	}
	if s.continuous {
		taken := map[bool]int{}
		routine = slices.DeleteFunc(routine, func(v *scan) bool { taken[v.vouched]++; return taken[v.vouched] > maxRoutine })
	}
	// Tenants must not use up the limit.
	due := report.Prefer(slices.Concat(urgent, routine), isVouched)
	for _, v := range due {
		v.isDue = true
	}
	return due[:min(len(due), maxScans)]
}

// isHarmed reports whether a workload of the account is unready or restarting.
func (s *podScanner) isHarmed(user string) bool {
	for _, v := range s.scans {
		if v.isHarmed() && v.workload.User() == user {
			return true
		}
	}
	return false
}

// at returns the running pods that have an address. Each lookup makes the API
// server go through all pods, so the answer is kept while the address is of interest.
func (s *podScanner) at(ctx context.Context, address netip.Addr) []*corev1.Pod {
	for _, known := range []map[netip.Addr][]*corev1.Pod{s.addresses, s.earlier} {
		if pods, ok := known[address]; ok {
			s.addresses[address] = pods
			return pods
		}
	}
	// The address alone decides, until the next run asks again.
	if s.untraced[address] = true; s.lookups == maxLookups {
		return nil
	}
	s.lookups++
	var pods []*corev1.Pod
	selector := running + ",status.podIP=" + address.String()
	listing := kube.Listing{Resource: podResource(), FieldSelector: selector, Limit: maxPods}
	err := kube.Each(ctx, s.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		pods = append(pods, stripped(pod))
	})
	if err != nil && !errors.Is(err, kube.ErrTooMany) {
		return nil
	}
	delete(s.untraced, address)
	s.addresses[address] = pods
	return pods
}

// survey returns the addresses of vouched workloads' pods and of their nodes. A 401 names
// no user, so only these tell the platform's from a crowd. It lists pods only if there is one.
func (s *podScanner) survey(ctx context.Context, p *needs.Platform, isCrowded bool) map[netip.Addr][]*corev1.Pod {
	if s.now().Sub(s.surveyedAt) < surveyAgainAfter {
		return s.surveyed
	}
	if s.surveyed = nil; !isCrowded {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s.surveyed, s.surveyedAt = map[netip.Addr][]*corev1.Pod{}, s.now()
	var namespaces []string
	for _, account := range p.Accounts {
		if name := account.Workloads[0].Namespace; account.Vouched && !slices.Contains(namespaces, name) {
			namespaces = append(namespaces, name)
		}
	}
	for _, namespace := range report.Prefer(namespaces, p.Trusts) {
		listing := kube.Listing{Resource: podResource(), Namespace: namespace, FieldSelector: running}
		err := kube.Each(ctx, s.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
			if !p.Vouches(userOf(pod)) {
				return
			}
			for _, ip := range pod.Status.PodIPs {
				if address, err := netip.ParseAddr(ip.IP); err == nil {
					s.surveyed[address] = append(s.surveyed[address], stripped(pod))
				}
			}
			if host, err := netip.ParseAddr(pod.Status.HostIP); err == nil && s.surveyed[host] == nil {
				s.surveyed[host] = []*corev1.Pod{{Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: true}}}
			}
		})
		if err != nil {
			s.surveyedAt = time.Time{} // The next run tries again, and the crowd is reported as skipped.
		}
	}
	return s.surveyed
}

// stripped returns what tracing a 401 needs of a pod.
func stripped(pod *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{Spec: corev1.PodSpec{
		NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, ServiceAccountName: pod.Spec.ServiceAccountName,
	}}
	kept.Namespace, kept.Name = pod.Namespace, pod.Name
	return kept
}
