package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxLookups bounds the lists of pods in an interval, and the beliefs that are confirmed.
	maxLookups = 50
	// maxPods is how many of one workload's pods are read.
	maxPods = 250
)

// lookups ask the API server what the watches cannot tell, and only about a
// workload that seems to have a problem. Answers are kept for an interval.
type lookups struct {
	client *kube.Client
	// crashing is by workload, and crashedBefore is that of the last interval.
	crashing, crashedBefore map[string]bool
	// refused is set if the exporter may not list pods.
	refused error
	// confirmed are the watches' beliefs that need no further look.
	confirmed map[belief]bool
	// hangs is set after a time-out, since each further lookup would take as long.
	hangs bool
}

// belief is that an object exists, or that it does not.
type belief struct {
	resource        schema.GroupVersionResource
	namespace, name string
	exists          bool
}

func newLookups(client *kube.Client, crashedBefore map[string]bool) *lookups {
	return &lookups{client: client, crashing: map[string]bool{}, crashedBefore: crashedBefore, confirmed: map[belief]bool{}}
}

// refine adds to v's troubled accounts what takes a request to find out.
func (l *lookups) refine(ctx context.Context, v *View, watchesMayLag bool) {
	// The vouched go first, since lookups are few.
	for _, vouched := range []bool{true, false} {
		for i := range v.Watched {
			account := &v.Watched[i]
			if account.Vouched != vouched || (!account.Missing && len(account.Losses) == 0) {
				continue
			}
			if watchesMayLag {
				account.Missing = account.Missing && !l.hasAccount(ctx, account.User)
				account.Workloads = slices.DeleteFunc(account.Workloads, func(w Workload) bool { return l.isGone(ctx, w.Workload) })
			}
			account.Harmed = account.Harmed || slices.ContainsFunc(account.Workloads, func(w Workload) bool {
				return len(account.Losses) > 0 && w.UsesAccount() && l.isCrashing(ctx, w.Workload, v.Now)
			})
		}
	}
	v.Watched = slices.DeleteFunc(v.Watched, func(a Account) bool { return len(a.Workloads) == 0 })
}

func (l *lookups) results() []report.Result {
	if l.refused == nil {
		return nil
	}
	return []report.Result{kube.RequestFailed(report.ExporterKey(), l.refused)}
}

// isCrashing reports whether a pod of w has restarted of late. While its pods
// cannot be read, the last answer stands.
func (l *lookups) isCrashing(ctx context.Context, w *kube.Workload, now time.Time) bool {
	crashing, known := l.crashing[w.String()]
	if known || w.Selector == "" || len(l.crashing) == maxLookups || l.refused != nil {
		return crashing
	}
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: w.Namespace, LabelSelector: w.Selector, Limit: maxPods}
	err := lookUp(ctx, l, listing, &corev1.PodList{}, func(pod *corev1.Pod) { crashing = crashing || kube.IsCrashing(pod, now) })
	if apierrors.IsForbidden(err) {
		l.refused = err
	} else if err != nil && !errors.Is(err, kube.ErrTooMany) {
		crashing = crashing || l.crashedBefore[w.String()]
	}
	l.crashing[w.String()] = crashing
	return crashing
}

// isGone reports whether w has been deleted without the watch having said so yet.
func (l *lookups) isGone(ctx context.Context, w *kube.Workload) bool {
	resource := appsv1.SchemeGroupVersion.WithResource(strings.ToLower(w.Kind) + "s")
	if w.Kind == "CronJob" {
		resource.Group = batchv1.GroupName
	}
	return l.refutes(ctx, belief{resource, w.Namespace, w.Name, true})
}

// hasAccount reports whether an account has been made without the watch having said so yet.
func (l *lookups) hasAccount(ctx context.Context, user string) bool {
	namespace, name, _ := rbac.Subject{User: user}.ServiceAccount()
	return l.refutes(ctx, belief{corev1.SchemeGroupVersion.WithResource("serviceaccounts"), namespace, name, false})
}

// refutes is needed because each kind has a watch of its own. When one lags, an
// install looks like a missing account, and an uninstall like a lost grant.
func (l *lookups) refutes(ctx context.Context, b belief) bool {
	if l.confirmed[b] || len(l.confirmed) == maxLookups {
		return false
	}
	exists := false
	listing := kube.Listing{Resource: b.resource, Namespace: b.namespace, FieldSelector: "metadata.name=" + b.name}
	err := lookUp(ctx, l, listing, &metav1.PartialObjectMetadataList{}, func(*metav1.PartialObjectMetadata) { exists = true })
	if err == nil && exists != b.exists {
		return true
	}
	l.confirmed[b] = true
	return false
}

func lookUp[T kube.Object](ctx context.Context, l *lookups, listing kube.Listing, empty kube.List, visit func(T)) error {
	if l.hangs {
		return context.DeadlineExceeded
	}
	err := kube.Each(ctx, l.client, listing, empty, visit)
	l.hangs = kube.ReasonFor(err) == report.ReasonTimeout
	return err
}
