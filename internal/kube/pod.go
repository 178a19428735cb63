package kube

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// restartWindow is twice the longest that a kubelet waits between two restarts.
	restartWindow = 10 * time.Minute

	maxTailLines = 500
	maxTailBytes = 256 << 10
	// maxTailAnswer allows for a kubelet that sends somewhat more than it is asked for.
	maxTailAnswer = 2 * maxTailBytes
)

var errLogCut = errors.New("the log ends in the middle of a line")

// IsCrashing reports whether a container of pod is in a crash loop, or has restarted recently.
func IsCrashing(pod *corev1.Pod, now time.Time) bool {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return slices.ContainsFunc(statuses, func(c corev1.ContainerStatus) bool {
		last, waiting := c.LastTerminationState.Terminated, c.State.Waiting
		return (last != nil && now.Sub(last.FinishedAt.Time) < restartWindow) ||
			(waiting != nil && waiting.Reason == "CrashLoopBackOff")
	})
}

// LogTail reads the end of a container's log, or of its previous run's, going back no further than since.
// With an error, it still returns the part that it has read.
func (c *Client) LogTail(
	ctx context.Context, pod *corev1.Pod, container string, previous bool, since time.Duration,
) ([]byte, error) {
	request := c.Request(http.MethodGet, corev1.SchemeGroupVersion.WithResource("pods"), pod.Namespace).
		Name(pod.Name).SubResource("log").
		Param("container", container).Param("previous", strconv.FormatBool(previous)).
		Param("sinceSeconds", strconv.Itoa(max(1, int(since.Seconds())))).
		Param("tailLines", strconv.Itoa(maxTailLines)).Param("limitBytes", strconv.Itoa(maxTailBytes))
	tail, err := readTail(ctx, request)
	need := report.Request{Verb: "get", Resource: "pods/log", Namespace: pod.Namespace, Name: pod.Name}
	return tail, requestError(need, err)
}

func readTail(ctx context.Context, request *rest.Request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	body, err := request.Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	tail, err := io.ReadAll(io.LimitReader(body, maxTailAnswer+1))
	switch {
	case err != nil:
	case len(tail) > maxTailAnswer:
		err = fmt.Errorf("the log is longer than the %d KiB that were asked for", maxTailBytes>>10)
	case len(tail) > 0 && len(tail) < maxTailBytes && !bytes.HasSuffix(tail, []byte("\n")):
		// When the kubelet's stream breaks, the API server ends its own response without an error.
		err = errLogCut
	}
	return tail, err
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
