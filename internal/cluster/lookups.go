package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxLookups limits each kind of lookup in an interval.
	maxLookups = 50
	// maxPods is how many of one workload's pods are read.
	maxPods = 250
	// maxAsked is how many of one loss's requests are compared with the APIs that the cluster serves.
	maxAsked = 1000
)

// lookups asks the API server for what the watches do not provide, and only about workloads that seem to have
// a problem. It caches the answers for an interval.
type lookups struct {
	client *kube.Client
	// podStates are by workload, and are kept across intervals. lists counts this interval's lists of pods.
	podStates map[string]podState
	lists     int
	accounts  newAccounts
	// round counts the intervals.
	round int
	// groups are the API groups that catalog has been asked about.
	catalog *kube.Catalog
	groups  sets.Set[string]
	// refused is set if the exporter may not list pods.
	refused error
	// confirmed holds what the API server has been asked to confirm, and did not contradict.
	confirmed map[cachedObject]bool
	// timedOut stops further lookups, since each would take as long.
	timedOut bool
}

// podState is the outcome of the last list of a workload's pods.
type podState struct {
	// workload is the version of the workload at that time.
	workload *kube.Workload
	round    int
	restarts bool
}

// cachedObject is whether an object exists, according to a watch.
type cachedObject struct {
	resource        schema.GroupVersionResource
	namespace, name string
	exists          bool
}

// newLookups starts an interval. last is the previous interval's lookups, or nil.
func newLookups(client *kube.Client, last *lookups) *lookups {
	l := &lookups{client: client, podStates: map[string]podState{}, confirmed: map[cachedObject]bool{}, round: 1}
	l.accounts.lists = map[bool]int{}
	if last != nil {
		l.podStates, l.accounts.pods, l.round = last.podStates, last.accounts.pods, last.round+1
	}
	return l
}

// refine adds to v what takes a request to find out, for the accounts that are missing or have losses.
func (l *lookups) refine(ctx context.Context, v *View, rules plan.Watch, watchesMayLag bool) {
	var affected []*Account
	for i, account := range v.Watched {
		if account.Missing || len(account.Losses) > 0 {
			affected = append(affected, &v.Watched[i])
		}
	}
	// Lookups are limited, so accounts take turns. Vouched accounts go first. Within each class, those whose
	// workload has changed or that have waited longest go first.
	turn := func(a *Account) int {
		if s := l.podStates[a.Workloads[0].String()]; s.workload == a.Workloads[0].Workload {
			return s.round
		}
		return 0
	}
	slices.SortStableFunc(affected, func(a, b *Account) int { return cmp.Compare(turn(a), turn(b)) })
	affected = report.Prefer(affected, func(a *Account) bool { return a.Vouched })
	podStates := map[string]podState{}
	for _, account := range affected {
		if watchesMayLag {
			account.Missing = account.Missing && !l.hasAccount(ctx, account.User)
			account.Workloads = slices.DeleteFunc(account.Workloads, func(w Workload) bool {
				return l.isGone(ctx, w.Workload)
			})
		}
		for _, w := range account.Workloads {
			if len(account.Losses) > 0 && w.UsesAccount() {
				podStates[w.String()] = l.checkPods(ctx, w.Workload, v.Now)
				account.Restarts = account.Restarts || podStates[w.String()].restarts
			}
		}
		account.Harmed = account.Harmed || account.Restarts
	}
	if v.isComplete() {
		l.podStates, v.Unserved = podStates, l.unserved(ctx, v, affected)
	}
	v.Watched = slices.DeleteFunc(v.Watched, func(a Account) bool { return len(a.Workloads) == 0 })
	if v.isComplete() {
		l.findRecreated(ctx, v, rules)
	}
}

// unserved returns rules for the lost resources that the cluster is known not to serve.
func (l *lookups) unserved(ctx context.Context, v *View, accounts []*Account) []rbacv1.PolicyRule {
	isNew := func(a *Account) bool {
		return slices.ContainsFunc(a.Losses, func(l Loss) bool { return l.Lost.Equal(instant(v.Now)) })
	}
	// An API is often removed together with its roles, so a new loss needs a fresh catalog.
	if l.catalog == nil || slices.ContainsFunc(accounts, isNew) {
		l.catalog, l.groups = kube.NewCatalog(l.client), sets.New[string]()
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	var rules []rbacv1.PolicyRule
	seen := sets.New[report.Request]()
	for _, account := range accounts {
		for _, loss := range account.Losses {
			lacking := v.Policy.Lacking(rbac.Subject{User: account.User}, loss.Expected)
			for _, request := range rbac.Expand(lacking, "", maxAsked) {
				api := report.Request{APIGroup: request.APIGroup, Resource: request.Resource}
				isOverLimit := !l.groups.Has(api.APIGroup) && l.groups.Len() >= maxLookups
				if request.IsNonResource() || seen.Has(api) || isOverLimit {
					continue
				}
				seen.Insert(api)
				l.groups.Insert(api.APIGroup)
				if l.catalog.Lacks(ctx, api) {
					rules = append(rules, rbacv1.PolicyRule{
						Verbs: []string{"*"}, APIGroups: []string{api.APIGroup}, Resources: []string{api.Resource},
					})
				}
			}
		}
	}
	return rules
}

func (l *lookups) results() []report.Result {
	if l.refused == nil {
		return nil
	}
	return []report.Result{kube.RequestFailed(report.ExporterKey(), l.refused)}
}

// checkPods finds whether a pod of w has restarted recently. If the pods cannot be read, it keeps the last
// answer.
func (l *lookups) checkPods(ctx context.Context, w *kube.Workload, now time.Time) podState {
	last := l.podStates[w.String()]
	if (last.round == l.round && last.workload == w) || w.Selector == "" || l.lists == maxLookups || l.refused != nil {
		return last
	}
	l.lists++
	s := podState{workload: w, round: l.round}
	listing := kube.Listing{
		Resource: coreResource("pods"), Namespace: w.Namespace, LabelSelector: w.Selector, Limit: maxPods,
	}
	err := lookUp(ctx, l, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		s.restarts = s.restarts || kube.IsCrashing(pod, now)
	})
	if apierrors.IsForbidden(err) {
		l.refused = err
	} else if err != nil && !errors.Is(err, kube.ErrTooMany) {
		s.restarts = s.restarts || last.restarts
	}
	return s
}

// isGone reports whether w has been deleted, although the watch does not show that yet.
func (l *lookups) isGone(ctx context.Context, w *kube.Workload) bool {
	resource := appsv1.SchemeGroupVersion.WithResource(strings.ToLower(w.Kind) + "s")
	if w.Kind == "CronJob" {
		resource.Group = batchv1.GroupName
	}
	return l.isOutdated(ctx, cachedObject{resource, w.Namespace, w.Name, true})
}

// hasAccount reports whether an account has been created, although the watch does not show that yet.
func (l *lookups) hasAccount(ctx context.Context, user string) bool {
	namespace, name, _ := rbac.Subject{User: user}.ServiceAccount()
	return l.isOutdated(ctx, cachedObject{coreResource("serviceaccounts"), namespace, name, false})
}

// isOutdated reports whether the API server contradicts a watch. Each kind has its own watch. When one lags,
// an install looks like a missing account, and an uninstall like a lost grant.
func (l *lookups) isOutdated(ctx context.Context, o cachedObject) bool {
	if l.confirmed[o] || len(l.confirmed) == maxLookups {
		return false
	}
	exists := false
	listing := kube.Listing{Resource: o.resource, Namespace: o.namespace, FieldSelector: "metadata.name=" + o.name}
	err := lookUp(ctx, l, listing, &metav1.PartialObjectMetadataList{}, func(*metav1.PartialObjectMetadata) {
		exists = true
	})
	if err == nil && exists != o.exists {
		return true
	}
	l.confirmed[o] = true
	return false
}

func coreResource(name string) schema.GroupVersionResource {
	return corev1.SchemeGroupVersion.WithResource(name)
}

// lookUp is kube.Each, except that it fails at once after a timeout.
func lookUp[T kube.Object](ctx context.Context, l *lookups, what kube.Listing, empty kube.List, visit func(T)) error {
	if l.timedOut {
		return context.DeadlineExceeded
	}
	err := kube.Each(ctx, l.client, what, empty, visit)
	l.timedOut = kube.ReasonFor(err) == report.ReasonTimeout
	return err
}
