package refusal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/logs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These bound what is read of one workload.
const (
	maxPods       = 50
	maxContainers = 8
	maxEvents     = 500
)

func podResource() schema.GroupVersionResource { return corev1.SchemeGroupVersion.WithResource("pods") }

// visit reads the termination messages of v's pods, the log of one, and its
// namespace's warnings. It keeps only the refusals of v's own account.
func (w *witness) visit(ctx context.Context, platform *platform, v *visit, warnings func() ([]*corev1.Event, error)) {
	workload, now, window := v.workload, w.now(), platform.Refusals.ForgetAfter
	pods, podsErr := w.podsOf(ctx, workload)
	v.crashing = slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return kube.IsCrashing(pod, now) })

	var leads []lead
	take := func(source string, text []byte, times int) {
		var tally logs.Tally
		_ = tally.Scan(bytes.NewReader(text)) // Memory gives no error.
		for _, r := range tally.Refused {
			// A healthy program may try once for something that it can do without.
			recurs := r.Count*times >= minRepeats || v.crashing || workload.Unready
			if r.User == workload.User() && platform.counts(r.Refusal) && recurs && len(leads) < maxShare {
				leads = append(leads, lead{who: r.Subject(), request: r.Request, source: source})
			}
		}
	}

	var logErr error
	for i, pod := range pods {
		statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
		for _, status := range statuses[:min(len(statuses), maxContainers)] {
			ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
			failed := ended != nil && ended.ExitCode != 0 && now.Sub(ended.FinishedAt.Time) < window
			if failed {
				take("the termination message of pod "+pod.Name, []byte(ended.Message), minRepeats)
			}
			if i == 0 && logErr == nil && (failed || status.State.Running != nil) && w.mayRead[pod.Namespace]() {
				var tail []byte
				tail, logErr = w.client.LogTail(ctx, pod, status.Name, status.State.Waiting != nil, window)
				take("the log of pod "+pod.Name, tail, 1)
			}
		}
	}

	events, eventsErr := warnings()
	for _, event := range events {
		about := event.InvolvedObject
		// The kubelet quotes whatever a pod says, and another pod may say anything.
		isOwn := about.Kind != "Pod" || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == about.Name })
		if seen, times := kube.Occurrences(event); isOwn && now.Sub(seen) < window {
			take("a Warning event in "+event.Namespace, []byte(event.Message), times)
		}
	}

	// What could not be read again has not stopped.
	if v.last, v.err = now, cmp.Or(podsErr, logErr, eventsErr); v.err == nil || len(leads) > 0 {
		v.leads = withoutNames(leads)
	}
}

// podsOf returns the most telling pod first: one that crashes, is unready, or is the newest.
func (w *witness) podsOf(ctx context.Context, workload *kube.Workload) ([]*corev1.Pod, error) {
	if workload.Selector == "" {
		return nil, nil
	}
	var pods []*corev1.Pod
	listing := kube.Listing{Resource: podResource(), Namespace: workload.Namespace, LabelSelector: workload.Selector, Limit: maxPods}
	err := kube.Each(ctx, w.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		if pod.DeletionTimestamp == nil && pod.Spec.ServiceAccountName == workload.Account && pod.Spec.NodeName != "" {
			pods = append(pods, pod)
		}
	})
	trouble := func(pod *corev1.Pod) int {
		if kube.IsCrashing(pod, w.now()) {
			return 2
		} else if slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready && c.State.Running != nil }) {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(trouble(b), trouble(a)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	return pods, unlessTooMany(err)
}

func (w *witness) warningsIn(ctx context.Context, namespace string) ([]*corev1.Event, error) {
	var events []*corev1.Event
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("events"), Namespace: namespace, FieldSelector: "type=Warning", Limit: maxEvents}
	err := kube.Each(ctx, w.client, listing, &corev1.EventList{}, func(event *corev1.Event) {
		if strings.Contains(event.Message, " cannot ") {
			events = append(events, event.DeepCopy())
		}
	})
	return events, unlessTooMany(err)
}

func unlessTooMany(err error) error {
	if errors.Is(err, kube.ErrTooMany) {
		return nil
	}
	return err
}

// mayReadLogs asks instead of trying, since the grant is an opt-in that most do without.
func (w *witness) mayReadLogs(ctx context.Context, namespace string) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return access.NewPass(w.client).May(ctx, report.Request{Verb: "get", Resource: "pods/log", Namespace: namespace}).Allowed
}

// withoutNames joins leads that differ only in their object's name. A grant of
// the names that happened to be heard would leave the next one refused.
func withoutNames(leads []lead) []lead {
	var joined []lead
	unnamed := func(l lead) report.Request { l.request.Name = ""; return l.request }
	for _, alike := range report.GroupBy(leads, unnamed) {
		first := alike[0]
		if slices.ContainsFunc(alike, func(l lead) bool { return l.request != first.request }) {
			first.request = unnamed(first)
		}
		joined = append(joined, first)
	}
	return joined
}
