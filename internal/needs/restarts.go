package needs

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// In an interval, maxPods each of maxLookups workloads are read.
	maxLookups = 50
	maxPods    = 250
)

// restarts remembers which workloads' pods are crashing. Pods are not watched:
// they are read only for a workload that has lost something.
type restarts struct {
	known   map[string]bool
	refused []report.Request
}

func (r *restarts) restarted(ctx context.Context, client *kube.Client, w *kube.Workload, now time.Time) bool {
	crashed, known := r.known[w.String()]
	if known || w.Selector == "" || len(r.known) == maxLookups || r.refused != nil {
		return crashed
	}
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: w.Namespace, LabelSelector: w.Selector, Limit: maxPods}
	err := kube.Each(ctx, client, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		crashed = crashed || kube.IsCrashing(pod, now)
	})
	if apierrors.IsForbidden(err) {
		r.refused = []report.Request{{Verb: "list", Resource: "pods"}}
	}
	if r.known == nil {
		r.known = map[string]bool{}
	}
	r.known[w.String()] = crashed
	return crashed
}
