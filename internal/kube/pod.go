package kube

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// recently is twice the longest that a kubelet waits between two restarts.
	recently = 10 * time.Minute

	maxTailLines = 500
	maxTailBytes = 256 << 10
)

// IsCrashing reports whether a container of pod has had to be restarted of late.
func IsCrashing(pod *corev1.Pod, now time.Time) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		last, waiting := c.LastTerminationState.Terminated, c.State.Waiting
		return (last != nil && now.Sub(last.FinishedAt.Time) < recently) || (waiting != nil && waiting.Reason == "CrashLoopBackOff")
	})
}

// LogTail reads the end of a container's log, or of its previous run's, back to at most since ago.
func (c *Client) LogTail(ctx context.Context, pod *corev1.Pod, container string, previous bool, since time.Duration) ([]byte, error) {
	request := c.Request(http.MethodGet, corev1.SchemeGroupVersion.WithResource("pods"), pod.Namespace).Name(pod.Name).SubResource("log").
		Param("container", container).Param("previous", strconv.FormatBool(previous)).Param("sinceSeconds", strconv.Itoa(max(1, int(since.Seconds())))).
		Param("tailLines", strconv.Itoa(maxTailLines)).Param("limitBytes", strconv.Itoa(maxTailBytes))
	return sendRaw(ctx, request, report.Request{Verb: "get", Resource: "pods/log", Namespace: pod.Namespace, Name: pod.Name})
}

// Occurrences says when an event last happened, and how often, from the fields
// of both generations of the events API.
func Occurrences(event *corev1.Event) (last time.Time, count int) {
	switch {
	case event.Series != nil:
		return event.Series.LastObservedTime.Time, int(event.Series.Count)
	case !event.LastTimestamp.IsZero():
		return event.LastTimestamp.Time, max(1, int(event.Count))
	case !event.EventTime.IsZero():
		return event.EventTime.Time, 1
	default:
		return event.CreationTimestamp.Time, 1
	}
}
