package event

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These are the reasons of the kubelet's events.
const (
	failedMount   = "FailedMount"
	failedSandbox = "FailedCreatePodSandBox"
)

const (
	// recent spans three repeats: a kubelet slows to one event about a pod
	// every five minutes.
	recent = 15 * time.Minute

	maxEvents = 2000
	// maxPerEvent bounds the warnings that are taken from one event.
	maxPerEvent = 8
	// For each cause, pods are read until enoughPods are found stuck or maxPods were read.
	maxPods    = 20
	enoughPods = 3
)

// warning is a stuck pod with the cause that an event gives: a missing object,
// a refused request or a failed login.
type warning struct {
	// key is shared by all warnings with one cause.
	key  report.Key
	pod  types.NamespacedName
	uid  types.UID
	seen time.Time

	missing     kube.Ref
	refused     refusal.Refusal
	loggedError refusal.LoggedError
	node        string
}

// warningsIn also returns the result about reading the namespace's events.
func (c *Check) warningsIn(ctx context.Context, namespace string, reasons []string) ([]warning, report.Result) {
	key := keyOf(podsComponent, "events in "+namespace)
	result := report.Result{Key: key, Status: report.OK}
	result.Message = "The recent warnings about pods in " + namespace + " were read."
	var warnings []warning
	for _, reason := range reasons {
		listing := kube.Listing{
			Resource: corev1.SchemeGroupVersion.WithResource("events"), Namespace: namespace,
			FieldSelector: "type=Warning,involvedObject.kind=Pod,reason=" + reason, Limit: maxEvents,
		}
		err := kube.Each(ctx, c.client, listing, &corev1.EventList{}, func(event *corev1.Event) {
			warnings = append(warnings, warningsOf(event, c.now())...)
		})
		if errors.Is(err, kube.ErrTooMany) {
			result.Status, result.Reason = report.Skipped, report.ReasonTooLarge
			result.Message = fmt.Sprintf("Only the first %d %s events in %s were read.", maxEvents, reason, namespace)
		} else if err != nil {
			return warnings, kube.RequestFailed(key, err)
		}
	}
	return warnings, result
}

func warningsOf(event *corev1.Event, now time.Time) []warning {
	seen, _ := kube.Occurrences(event)
	w := warning{
		pod: types.NamespacedName{Namespace: event.Namespace, Name: event.InvolvedObject.Name},
		uid: event.InvolvedObject.UID, seen: seen,
	}
	if now.Sub(w.seen) > recent || !isName(w.pod.Name) {
		return nil
	}
	var warnings []warning
	if event.Reason == failedMount {
		for _, w.missing = range missingIn(event.Message, event.Namespace) {
			w.key = keyOf(podsComponent, w.missing.Target())
			warnings = append(warnings, w)
		}
	} else {
		for _, w.refused = range refusal.Find(event.Message) {
			w.key = refusalKey(w.refused)
			warnings = append(warnings, w)
		}
		// An error about the sandbox's image comes from a registry, and not from the network plugin.
		logged, found := refusal.FindLoggedError(event.Message)
		if found && warnings == nil && !strings.Contains(event.Message, "image") {
			w.loggedError, w.key = logged, keyOf(networkComponent, "logins")
			warnings = append(warnings, w)
		}
	}
	return warnings[:min(len(warnings), maxPerEvent)]
}

func isName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// stillStuck returns the first few warnings whose pods have still not started, and
// the error that ended the search.
func (c *Check) stillStuck(ctx context.Context, warnings []warning) ([]warning, error) {
	var stuck, tried []warning
	for _, w := range warnings {
		if len(tried) == maxPods || len(stuck) == enoughPods {
			break
		}
		if slices.ContainsFunc(tried, func(other warning) bool { return other.pod == w.pod }) {
			continue
		}
		tried = append(tried, w)
		var pod corev1.Pod
		err := c.client.Get(ctx, corev1.SchemeGroupVersion.WithResource("pods"), w.pod.Namespace, w.pod.Name, &pod)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return stuck, err
		}
		w.node = pod.Spec.NodeName
		if w.isAbout(&pod) && isStuck(&pod) {
			stuck = append(stuck, w)
		}
	}
	return stuck, nil
}

// isAbout reports whether the event is about pod, and not about an earlier pod of the same name.
func (w warning) isAbout(pod *corev1.Pod) bool {
	// Events about a static pod carry the UID that its mirror keeps in an annotation.
	same := w.uid == "" || w.uid == pod.UID || string(w.uid) == pod.Annotations[corev1.MirrorPodAnnotationKey]
	return same && (w.missing == kube.Ref{} || mounts(pod, w.missing))
}

func isStuck(pod *corev1.Pod) bool {
	has := func(kind corev1.PodConditionType, status corev1.ConditionStatus) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == kind && c.Status == status
		})
	}
	switch {
	case pod.DeletionTimestamp != nil:
		return false
	case pod.Status.Phase == corev1.PodPending:
		// A pod that has its volumes and its sandbox is waiting for something else.
		return !has(corev1.PodReadyToStartContainers, corev1.ConditionTrue)
	default:
		// A pod that once ran keeps its phase when it cannot start again.
		return pod.Status.Phase == corev1.PodRunning && has(corev1.PodReady, corev1.ConditionFalse)
	}
}

func podNames(warnings []warning) string {
	return report.List(warnings, func(w warning) string { return w.pod.String() })
}
