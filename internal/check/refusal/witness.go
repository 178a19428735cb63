package refusal

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// A run visits maxVisits workloads. In serve, maxRoutine of them are healthy and unchanged.
	maxVisits  = 100
	maxRoutine = 5
	// maxLookups bounds the addresses whose pods are looked for in a run.
	maxLookups  = 5
	concurrency = 8
	// patience bounds a run's visits, as a kubelet that is down holds each for long.
	patience = 15 * time.Second
	// afterRollOut is how long new pods are listened to, though they are ready.
	afterRollOut = 10 * time.Minute
	// askAgainAfter is how long it is believed that logs may be read, or may not.
	askAgainAfter = 10 * time.Minute
)

// witness hears what watched workloads say of themselves.
type witness struct {
	client     *kube.Client
	continuous bool
	now        func() time.Time

	// visits are by workload.
	visits map[string]*visit
	// addresses holds the pods found at each address in this run, and earlier in the last.
	addresses, earlier map[netip.Addr][]*corev1.Pod
	// lookups counts the addresses that were looked up in this run.
	lookups int
	// mayRead says by namespace whether logs may be read, as of askedAt.
	mayRead sync.Map
	askedAt time.Time
}

// visit is what was last learned of a workload.
type visit struct {
	workload *kube.Workload
	// rolledOut is when its template was last seen to be changing, and last when it was last visited.
	rolledOut, last time.Time
	crashing        bool
	// leads are from all sources. Those from its log and its events are also kept apart, as each can fail alone.
	leads, logged, warned []lead
	err                   error
}

// namespaceVisit asks once in a run what all workloads of a namespace need to know.
type namespaceVisit struct {
	warnings    func() ([]*corev1.Event, error)
	mayReadLogs func() (bool, error)
}

func newWitness(client *kube.Client, continuous bool, now func() time.Time) *witness {
	return &witness{client: client, continuous: continuous, now: now}
}

// hear returns the leads that workloads give. Those with known leads are visited for signs of harm.
func (w *witness) hear(ctx context.Context, platform *platform, known []lead) ([]lead, []report.Result) {
	w.earlier, w.addresses, w.lookups = w.addresses, map[netip.Addr][]*corev1.Pod{}, 0
	if w.now().Sub(w.askedAt) > askAgainAfter {
		w.mayRead.Clear()
		w.askedAt = w.now()
	}
	due := w.choose(platform.accounts, known)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	namespaces := map[string]*namespaceVisit{}
	for _, v := range due {
		name := v.workload.Namespace
		namespaces[name] = &namespaceVisit{
			warnings:    sync.OnceValues(func() ([]*corev1.Event, error) { return w.warningsIn(ctx, name) }),
			mayReadLogs: sync.OnceValues(func() (bool, error) { return w.mayReadLogs(ctx, name) }),
		}
	}
	parallel.For(concurrency, len(due), func(i int) { w.visit(ctx, platform, due[i], namespaces[due[i].workload.Namespace]) })

	var leads []lead
	var results []report.Result
	for _, name := range slices.Sorted(maps.Keys(w.visits)) {
		v := w.visits[name]
		if leads = append(leads, v.leads...); v.err != nil && results == nil {
			results = []report.Result{{
				Key: ownKey("pods"), Status: report.Skipped, Reason: kube.ReasonFor(v.err),
				Message: "Not all that workloads say of their refusals could be read. Of " + name + ": " + v.err.Error(),
			}}
		}
	}
	return leads, results
}

// choose returns the troubled workloads, and then those that have waited longest.
func (w *witness) choose(accounts []discover.Account, known []lead) []*visit {
	var urgent, routine []*visit
	visits, now := map[string]*visit{}, w.now()
	for _, account := range accounts {
		isRefused := slices.ContainsFunc(known, func(l lead) bool { return l.who.User == account.Identity.User })
		for _, watched := range account.Workloads {
			if watched.Idle || watched.Kubeconfig != "" {
				continue
			}
			v := w.visits[watched.String()]
			if v == nil {
				v = &visit{workload: watched.Workload, rolledOut: time.Unix(watched.Created, 0)}
			}
			if v.workload.Template != watched.Template || (!watched.Settled && now.Sub(v.rolledOut) < afterRollOut) {
				v.rolledOut = now
			}
			v.workload, visits[watched.String()] = watched.Workload, v
			if isRefused || watched.Unready || v.crashing || len(v.leads) > 0 || now.Sub(v.rolledOut) < afterRollOut {
				urgent = append(urgent, v)
			} else {
				routine = append(routine, v)
			}
		}
	}
	w.visits = visits
	for _, queue := range [][]*visit{urgent, routine} {
		slices.SortStableFunc(queue, func(a, b *visit) int { return a.last.Compare(b.last) })
	}
	if w.continuous {
		routine = routine[:min(len(routine), maxRoutine)]
	}
	due := slices.Concat(urgent, routine)
	return due[:min(len(due), maxVisits)]
}

// isHarmed reports whether a workload of the account is unready or restarting.
func (w *witness) isHarmed(user string) bool {
	for _, v := range w.visits {
		if (v.crashing || v.workload.Unready) && v.workload.User() == user {
			return true
		}
	}
	return false
}

// at returns the running pods that have an address. Each lookup makes the API
// server go through all pods, so the answer is kept while the address is of interest.
func (w *witness) at(ctx context.Context, address netip.Addr) []*corev1.Pod {
	pods, known := w.earlier[address]
	if !known {
		if pods, known = w.addresses[address]; known || w.lookups == maxLookups {
			return pods
		}
		w.lookups++
		listing := kube.Listing{Resource: podResource(), FieldSelector: "status.phase=Running,status.podIP=" + address.String(), Limit: maxPods}
		err := kube.Each(ctx, w.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
			kept := &corev1.Pod{Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork, ServiceAccountName: cmp.Or(pod.Spec.ServiceAccountName, "default")}}
			kept.Namespace, kept.Name = pod.Namespace, pod.Name
			pods = append(pods, kept)
		})
		if unlessTooMany(err) != nil {
			return nil // The address alone decides, until the next run asks again.
		}
	}
	w.addresses[address] = pods
	return pods
}
