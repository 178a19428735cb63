package refusal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These bound what is read of one workload.
const (
	maxPods       = 50
	maxContainers = 8
	maxEvents     = 500
)

func podResource() schema.GroupVersionResource { return corev1.SchemeGroupVersion.WithResource("pods") }

// scan reads the termination messages of v's pods, the log of one, and its
// namespace's warnings. What cannot be read again is taken to be as it was.
func (s *podScanner) scan(ctx context.Context, platform *needs.Platform, v *scan, ns *namespaceScan) {
	now, window := s.now(), platform.Refusals.ForgetAfter
	v.last, v.isDue = now, false
	// cut says what was left unread, without having failed.
	pods, cut := s.podsOf(ctx, v)
	if cut != nil && !errors.Is(cut, kube.ErrTooMany) {
		v.err = cut
		return
	}
	v.crashing = slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return kube.IsCrashing(pod, now) })

	var terminated, logged, warned []refusal.Reported
	var complaints []complaint
	var logErr error
	for i, pod := range pods {
		statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
		if len(statuses) > maxContainers {
			statuses = report.Prefer(statuses, func(c corev1.ContainerStatus) bool { return !c.Ready || c.RestartCount > 0 })
			cut = fmt.Errorf("the containers of pod %s: %w of %d", pod.Name, kube.ErrTooMany, maxContainers)
		}
		// A program may be refused once, and then hang.
		window := window + unreadyFor(pod, now)
		for _, status := range statuses[:min(len(statuses), maxContainers)] {
			ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
			failed := ended != nil && ended.ExitCode != 0 && now.Sub(ended.FinishedAt.Time) < window
			if failed {
				source := "the termination message of pod " + pod.Name
				terminated = append(terminated, v.refusalsIn(platform, []byte(ended.Message), minRepeats, source)...)
				if !status.Ready {
					complaints = append(complaints, v.complaintsIn([]byte(ended.Message), minRepeats, source, false)...)
				}
			}
			if i > 0 || (!failed && status.State.Running == nil) || kube.ReasonFor(logErr) == report.ReasonTimeout {
				continue
			}
			mayRead, err := ns.mayReadLogs()
			if mayRead {
				var tail []byte
				tail, err = s.client.LogTail(ctx, pod, status.Name, status.State.Waiting != nil, window)
				logged = append(logged, v.refusalsIn(platform, tail, 1, "the log of pod "+pod.Name)...)
				complaints = append(complaints, v.complaintsIn(tail, 1, "the log of pod "+pod.Name, true)...)
			}
			logErr = cmp.Or(err, logErr)
		}
	}

	events, eventsErr := ns.warnings()
	for _, event := range events {
		about := event.InvolvedObject
		// The kubelet quotes whatever a pod says, and another pod may say anything.
		isOwn := about.Kind != "Pod" || slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == about.Name })
		if seen, times := kube.Occurrences(event); isOwn && now.Sub(seen) < window {
			warned = append(warned, v.refusalsIn(platform, []byte(event.Message), times, "a Warning event in "+event.Namespace)...)
			if v.isOwnComplaint(event, pods) {
				source := "a Warning event about " + about.Kind + " " + about.Name
				complaints = append(complaints, v.complaintsIn([]byte(event.Message), times, source, false)...)
			}
		}
	}
	if logErr != nil || eventsErr != nil {
		complaints = append(complaints, v.complaints...)
	}
	v.complaints, v.unreadLog = v.weigh(ctx, complaints, now), nil
	if v.isHarmed() && v.workload.Selector != "" {
		if mayRead, err := ns.mayReadLogs(); !mayRead && err == nil {
			v.unreadLog = new(logsCommand(v.workload, pods))
		}
	}

	if logErr != nil {
		logged = append(logged, v.logged...)
	}
	if eventsErr != nil {
		warned = append(warned, v.warned...)
	}
	if !v.isHarmed() {
		cut = nil // Of a healthy workload, a sample is enough.
	}
	var isCut bool
	if v.reported, isCut = distinct(slices.Concat(terminated, logged, warned)); isCut {
		cut = fmt.Errorf("its refusals: %w of %d", kube.ErrTooMany, maxShare)
	}
	v.logged, _ = distinct(logged)
	v.warned, _ = distinct(warned)
	v.err = cmp.Or(logErr, eventsErr, cut)
}

func unreadyFor(pod *corev1.Pod, now time.Time) time.Duration {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse && !c.LastTransitionTime.IsZero() {
			return max(0, now.Sub(c.LastTransitionTime.Time))
		}
	}
	return 0
}

// refusalsIn returns the refusals of v's own account in a text that was said so many times.
func (v *scan) refusalsIn(platform *needs.Platform, text []byte, times int, source string) []refusal.Reported {
	var reported []refusal.Reported
	// A tally has limits, so what tenants chose gets its own.
	for _, isTenantsChoice := range []bool{false, true} {
		tally := refusal.Tally{Only: func(r refusal.Refusal) bool {
			return r.User == v.workload.User() && r.InTenantNamespace(platform) == isTenantsChoice
		}}
		_ = tally.Scan(bytes.NewReader(text)) // Memory gives no error.
		for _, r := range tally.Refused {
			// A healthy program may try once for something that it can do without.
			if r.Count*times >= minRepeats || v.isHarmed() {
				reported = append(reported, refusal.Reported{
					Who: r.Subject(), Request: r.Request, Source: source, InTenantNamespace: isTenantsChoice,
				})
			}
		}
	}
	return reported
}

// podsOf returns the most telling pod first: one that crashes, is unready, or is the newest.
func (s *podScanner) podsOf(ctx context.Context, v *scan) ([]*corev1.Pod, error) {
	workload := v.workload
	if workload.Selector == "" {
		return nil, nil
	}
	var pods []*corev1.Pod
	listing := kube.Listing{Resource: podResource(), Namespace: workload.Namespace, LabelSelector: workload.Selector, Limit: maxPods}
	trouble := func(pod *corev1.Pod) int {
		if kube.IsCrashing(pod, s.now()) {
			return 2
		} else if slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return !c.Ready && c.State.Running != nil }) {
			return 1
		}
		return 0
	}
	if v.vouched && (!workload.Settled || v.crashing) {
		listing.Limit = 0 // The pod in trouble may be the last.
	}
	err := kube.Each(ctx, s.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		isOwn := pod.DeletionTimestamp == nil && pod.Spec.ServiceAccountName == workload.Account && pod.Spec.NodeName != ""
		if isOwn && (len(pods) < maxPods || (len(pods) < 2*maxPods && trouble(pod) > 0)) {
			pods = append(pods, pod.DeepCopy())
		}
	})
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(trouble(b), trouble(a)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	return pods, err
}

func (s *podScanner) warningsIn(ctx context.Context, namespace string) ([]*corev1.Event, error) {
	var events []*corev1.Event
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("events"), Namespace: namespace, FieldSelector: "type=Warning", Limit: maxEvents}
	err := kube.Each(ctx, s.client, listing, &corev1.EventList{}, func(event *corev1.Event) {
		if _, complains := refusal.FindLoggedError(event.Message); complains || strings.Contains(event.Message, " cannot ") {
			events = append(events, event.DeepCopy())
		}
	})
	return events, err
}

// mayReadLogs asks instead of trying, since the grant is an opt-in that most do without.
// It keeps an answer for a while, and a failure not at all.
func (s *podScanner) mayReadLogs(ctx context.Context, namespace string) (bool, error) {
	if allowed, known := s.mayRead.Load(namespace); known {
		return allowed.(bool), nil
	}
	answer := access.NewPass(s.client).May(ctx, report.Request{Verb: "get", Resource: "pods/log", Namespace: namespace})
	if answer.Err == nil {
		s.mayRead.Store(namespace, answer.Allowed)
	}
	return answer.Allowed, answer.Err
}

// distinct joins refusals that differ only in their object's name, and keeps maxShare of each side.
// A grant of the names that happened to be read would leave the next one refused.
func distinct(reported []refusal.Reported) (joined []refusal.Reported, isCut bool) {
	kept := map[bool]int{}
	unnamed := func(r refusal.Reported) report.Request { r.Request.Name = ""; return r.Request }
	for _, alike := range report.GroupBy(reported, unnamed) {
		first := alike[0]
		if slices.ContainsFunc(alike, func(r refusal.Reported) bool { return r.Request != first.Request }) {
			first.Request = unnamed(first)
		}
		if kept[first.InTenantNamespace]++; kept[first.InTenantNamespace] > maxShare {
			isCut = true
		} else {
			joined = append(joined, first)
		}
	}
	return joined, isCut
}
