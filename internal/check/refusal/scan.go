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

// workloadScan is what the last scan of a workload found.
type workloadScan struct {
	workload *kube.Workload
	// rolledOut is when its template was last seen to be changing, and last is when it was last scanned.
	rolledOut, last            time.Time
	crashing, unready, vouched bool
	// isDue is set from when it is chosen until it is scanned.
	isDue bool
	// reported are the refusals from all sources. Those from the log and from
	// events are also kept separately, since reading either may fail.
	reported, fromLog, fromEvents []refusal.Reported
	loggedErrors                  []loggedError
	// unreadLog is the command that prints its log, if it is harmed and the exporter may not read the log.
	unreadLog *report.Command
	err       error
}

func (w *workloadScan) isHarmed() bool { return w.crashing || w.unready }

func (w *workloadScan) hasFindings() bool { return len(w.reported)+len(w.loggedErrors) > 0 }

// scan reads the termination messages of a workload's pods, the log of one pod, and the namespace's
// Warning events. If a source cannot be read, the last scan's findings from it are kept.
func (s *podScanner) scan(ctx context.Context, platform *needs.Platform, w *workloadScan, ns *namespaceScan) {
	now, window := s.now(), platform.Refusals.ForgetAfter
	w.last, w.isDue = now, false
	// cut says what a limit has left unread.
	pods, cut := s.podsOf(ctx, w)
	if cut != nil && !errors.Is(cut, kube.ErrTooMany) {
		w.err = cut
		return
	}
	w.crashing = slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return kube.IsCrashing(pod, now) })

	var terminated, fromLog, fromEvents []refusal.Reported
	var errs []loggedError
	var logErr error
	for i, pod := range pods {
		statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
		if len(statuses) > maxContainers {
			statuses = report.Prefer(statuses, func(c corev1.ContainerStatus) bool { return !c.Ready || c.RestartCount > 0 })
			cut = fmt.Errorf("the containers of pod %s: %w of %d", pod.Name, kube.ErrTooMany, maxContainers)
		}
		// A program may be refused once and then hang, so look back to when its pod became unready.
		window := window + unreadyFor(pod, now)
		for _, status := range statuses[:min(len(statuses), maxContainers)] {
			ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
			failed := ended != nil && ended.ExitCode != 0 && now.Sub(ended.FinishedAt.Time) < window
			if failed {
				source := "the termination message of pod " + pod.Name
				terminated = append(terminated, w.refusalsIn(platform, []byte(ended.Message), minRepeats, source)...)
				if !status.Ready {
					errs = append(errs, w.loggedErrorsIn([]byte(ended.Message), minRepeats, source, false)...)
				}
			}
			if i > 0 || (!failed && status.State.Running == nil) || kube.ReasonFor(logErr) == report.ReasonTimeout {
				continue
			}
			mayRead, err := ns.mayReadLogs()
			if mayRead {
				var tail []byte
				tail, err = s.client.LogTail(ctx, pod, status.Name, status.State.Waiting != nil, window)
				source := "the log of pod " + pod.Name
				fromLog = append(fromLog, w.refusalsIn(platform, tail, 1, source)...)
				errs = append(errs, w.loggedErrorsIn(tail, 1, source, true)...)
			}
			logErr = cmp.Or(err, logErr)
		}
	}

	events, eventsErr := ns.warnings()
	for _, event := range events {
		about := event.InvolvedObject
		// The kubelet quotes a pod's own output in events, so another pod could forge a refusal.
		isNamed := func(pod *corev1.Pod) bool { return pod.Name == about.Name }
		isOwn := about.Kind != "Pod" || slices.ContainsFunc(pods, isNamed)
		if seen, times := kube.Occurrences(event); isOwn && now.Sub(seen) < window {
			source := "a Warning event in " + event.Namespace
			fromEvents = append(fromEvents, w.refusalsIn(platform, []byte(event.Message), times, source)...)
			if w.isOwnEvent(event, pods) {
				source = "a Warning event about " + about.Kind + " " + about.Name
				errs = append(errs, w.loggedErrorsIn([]byte(event.Message), times, source, false)...)
			}
		}
	}
	if logErr != nil || eventsErr != nil {
		errs = append(errs, w.loggedErrors...)
	}
	w.loggedErrors, w.unreadLog = w.verify(ctx, errs, now), nil
	if w.isHarmed() && w.workload.Selector != "" {
		if mayRead, err := ns.mayReadLogs(); !mayRead && err == nil {
			w.unreadLog = new(logsCommand(w.workload, pods))
		}
	}

	if logErr != nil {
		fromLog = append(fromLog, w.fromLog...)
	}
	if eventsErr != nil {
		fromEvents = append(fromEvents, w.fromEvents...)
	}
	if !w.isHarmed() {
		cut = nil // For a healthy workload, a sample is enough.
	}
	var isCut bool
	if w.reported, isCut = distinct(slices.Concat(terminated, fromLog, fromEvents)); isCut {
		cut = fmt.Errorf("its refusals: %w of %d", kube.ErrTooMany, maxPerOwner)
	}
	w.fromLog, _ = distinct(fromLog)
	w.fromEvents, _ = distinct(fromEvents)
	w.err = cmp.Or(logErr, eventsErr, cut)
}

// logsCommand returns the command that prints the log of the first of pods, or else of all the workload's pods.
func logsCommand(workload *kube.Workload, pods []*corev1.Pod) report.Command {
	which := "--selector=" + workload.Selector
	if len(pods) > 0 {
		which = pods[0].Name
	}
	return report.NewCommand("kubectl", "--namespace="+workload.Namespace, "logs", which,
		"--all-containers", "--ignore-errors", "--tail=1000")
}

func unreadyFor(pod *corev1.Pod, now time.Time) time.Duration {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse && !c.LastTransitionTime.IsZero() {
			return max(0, now.Sub(c.LastTransitionTime.Time))
		}
	}
	return 0
}

// refusalsIn returns the refusals of the workload's own account in text, which occurred the given number of times.
func (w *workloadScan) refusalsIn(platform *needs.Platform, text []byte, times int, source string) []refusal.Reported {
	var reported []refusal.Reported
	// A Tally has limits, so requests in tenants' namespaces get a separate one.
	for _, inTenantNamespace := range []bool{false, true} {
		tally := refusal.Tally{Only: func(r refusal.Refusal) bool {
			return r.User == w.workload.User() && r.InTenantNamespace(platform) == inTenantNamespace
		}}
		_ = tally.Scan(bytes.NewReader(text)) // Reading from memory cannot fail.
		for _, r := range tally.Refused {
			// A healthy program may try once for something that it can do without.
			if r.Count*times >= minRepeats || w.isHarmed() {
				reported = append(reported, refusal.Reported{
					Who: r.Subject(), Request: r.Request, Source: source, InTenantNamespace: inTenantNamespace,
				})
			}
		}
	}
	return reported
}

// podsOf returns the workload's pods: first those that crash, then those that are unready, then the newest.
func (s *podScanner) podsOf(ctx context.Context, w *workloadScan) ([]*corev1.Pod, error) {
	workload := w.workload
	if workload.Selector == "" {
		return nil, nil
	}
	var pods []*corev1.Pod
	listing := kube.Listing{
		Resource: podResource(), Namespace: workload.Namespace, LabelSelector: workload.Selector, Limit: maxPods,
	}
	isUnready := func(c corev1.ContainerStatus) bool { return !c.Ready && c.State.Running != nil }
	priority := func(pod *corev1.Pod) int {
		if kube.IsCrashing(pod, s.now()) {
			return 2
		} else if slices.ContainsFunc(pod.Status.ContainerStatuses, isUnready) {
			return 1
		}
		return 0
	}
	if w.vouched && (!workload.Settled || w.crashing) {
		listing.Limit = 0 // The failing pod may be the last in the list.
	}
	err := kube.Each(ctx, s.client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		isOwn := pod.DeletionTimestamp == nil && pod.Spec.ServiceAccountName == workload.Account && pod.Spec.NodeName != ""
		if isOwn && (len(pods) < maxPods || (len(pods) < 2*maxPods && priority(pod) > 0)) {
			pods = append(pods, pod.DeepCopy())
		}
	})
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(priority(b), priority(a)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
	return pods, err
}

func (s *podScanner) warningsIn(ctx context.Context, namespace string) ([]*corev1.Event, error) {
	var events []*corev1.Event
	listing := kube.Listing{
		Resource: corev1.SchemeGroupVersion.WithResource("events"), Namespace: namespace,
		FieldSelector: "type=Warning", Limit: maxEvents,
	}
	err := kube.Each(ctx, s.client, listing, &corev1.EventList{}, func(event *corev1.Event) {
		if _, found := refusal.FindLoggedError(event.Message); found || strings.Contains(event.Message, " cannot ") {
			events = append(events, event.DeepCopy())
		}
	})
	return events, err
}

// mayReadLogs asks with a review instead of trying, since most installations do not grant pods/log.
// It caches an answer, but not an error.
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

// distinct merges refusals that differ only in the object's name, and keeps maxPerOwner of each side.
// Granting only the names that happened to be logged would leave the next name refused.
func distinct(reported []refusal.Reported) (joined []refusal.Reported, isCut bool) {
	kept := map[bool]int{}
	unnamed := func(r refusal.Reported) report.Request { r.Request.Name = ""; return r.Request }
	for _, alike := range report.GroupBy(reported, unnamed) {
		first := alike[0]
		if slices.ContainsFunc(alike, func(r refusal.Reported) bool { return r.Request != first.Request }) {
			first.Request = unnamed(first)
		}
		if kept[first.InTenantNamespace]++; kept[first.InTenantNamespace] > maxPerOwner {
			isCut = true
		} else {
			joined = append(joined, first)
		}
	}
	return joined, isCut
}
