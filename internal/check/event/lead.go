package event

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// The kubelet's reasons.
const (
	failedMount   = "FailedMount"
	failedSandbox = "FailedCreatePodSandBox"
)

const (
	// recent spans three repeats: a kubelet slows to one event about a pod
	// every five minutes.
	recent = 15 * time.Minute

	maxEvents = 2000
	// maxQuotes bounds the leads that one event gives.
	maxQuotes = 8
	// Of the pods of one cause, maxPods are read, or until enoughPods are stuck.
	maxPods    = 20
	enoughPods = 3
)

// lead is a pod, and what an event says that it waits for: an object, or a
// request that was refused.
type lead struct {
	// key is shared by all leads with one cause.
	key  report.Key
	pod  types.NamespacedName
	uid  types.UID
	seen time.Time

	missing kube.Ref
	refused refusal.Refusal
}

// leadsIn also returns the result about reading the namespace's events.
func (c *Check) leadsIn(ctx context.Context, namespace string, reasons []string) ([]lead, report.Result) {
	key := report.Key{Check: report.CheckEvent, Component: podsComponent, Target: "events in " + namespace}
	result := report.Result{Key: key, Status: report.OK, Message: "The recent warnings about pods in " + namespace + " were read."}
	var leads []lead
	for _, reason := range reasons {
		listing := kube.Listing{
			Resource: corev1.SchemeGroupVersion.WithResource("events"), Namespace: namespace,
			FieldSelector: "type=Warning,involvedObject.kind=Pod,reason=" + reason, Limit: maxEvents,
		}
		err := kube.Each(ctx, c.client, listing, &corev1.EventList{}, func(event *corev1.Event) { leads = append(leads, leadsOf(event, c.now())...) })
		if errors.Is(err, kube.ErrTooMany) {
			result.Status, result.Reason = report.Skipped, report.ReasonTooLarge
			result.Message = fmt.Sprintf("Only the first %d %s events in %s were read.", maxEvents, reason, namespace)
		} else if err != nil {
			return leads, kube.RequestFailed(key, err)
		}
	}
	return leads, result
}

func leadsOf(event *corev1.Event, now time.Time) []lead {
	seen, _ := kube.Occurrences(event)
	l := lead{
		pod: types.NamespacedName{Namespace: event.Namespace, Name: event.InvolvedObject.Name},
		uid: event.InvolvedObject.UID, seen: seen,
	}
	if now.Sub(l.seen) > recent || !isName(l.pod.Name) {
		return nil
	}
	var leads []lead
	if event.Reason == failedMount {
		for _, l.missing = range missingIn(event.Message, event.Namespace) {
			l.key = report.Key{Check: report.CheckEvent, Component: podsComponent, Target: l.missing.Target()}
			leads = append(leads, l)
		}
	} else {
		for _, l.refused = range refusal.Find(event.Message) {
			l.key = refusalKey(l.refused)
			leads = append(leads, l)
		}
	}
	return leads[:min(len(leads), maxQuotes)]
}

func isName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// stillStuck returns the first few leads whose pods have not got going, and
// the error that ended the search.
func (c *Check) stillStuck(ctx context.Context, leads []lead) ([]lead, error) {
	var stuck, tried []lead
	for _, l := range leads {
		if len(tried) == maxPods || len(stuck) == enoughPods {
			break
		}
		if slices.ContainsFunc(tried, func(other lead) bool { return other.pod == l.pod }) {
			continue
		}
		tried = append(tried, l)
		var pod corev1.Pod
		err := c.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("pods"), l.pod.Namespace, l.pod.Name, &pod)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return stuck, err
		}
		if l.concerns(&pod) && isStuck(&pod) {
			stuck = append(stuck, l)
		}
	}
	return stuck, nil
}

// concerns tells the pod of the event from a later one of the same name.
func (l lead) concerns(pod *corev1.Pod) bool {
	// Events about a static pod carry the UID that its mirror keeps in an annotation.
	same := l.uid == "" || l.uid == pod.UID || string(l.uid) == pod.Annotations[corev1.MirrorPodAnnotationKey]
	return same && (l.missing == kube.Ref{} || mounts(pod, l.missing))
}

func isStuck(pod *corev1.Pod) bool {
	has := func(kind corev1.PodConditionType, status corev1.ConditionStatus) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == status })
	}
	switch {
	case pod.DeletionTimestamp != nil:
		return false
	case pod.Status.Phase == corev1.PodPending:
		// With its volumes and its sandbox, it waits for something else.
		return !has(corev1.PodReadyToStartContainers, corev1.ConditionTrue)
	default:
		// A pod that once ran keeps its phase when it cannot start again.
		return pod.Status.Phase == corev1.PodRunning && has(corev1.PodReady, corev1.ConditionFalse)
	}
}

func podNames(leads []lead) string {
	return report.List(leads, func(l lead) string { return l.pod.String() })
}
