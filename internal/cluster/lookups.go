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
	// maxLookups bounds the lists of pods in an interval, and the beliefs that are confirmed.
	maxLookups = 50
	// maxPods is how many of one workload's pods are read.
	maxPods = 250
	// maxAsked is how many of one loss's requests are held against what is served.
	maxAsked = 1000
)

// lookups ask the API server what the watches cannot tell, and only about a
// workload that seems to have a problem. Answers are kept for an interval.
type lookups struct {
	client *kube.Client
	// sightings are by workload, and outlast the interval. lists counts those of this one.
	sightings map[string]sighting
	lists     int
	accounts  newAccounts
	// round counts the intervals.
	round int
	// catalog has been asked about groups.
	catalog *kube.Catalog
	groups  sets.Set[string]
	// refused is set if the exporter may not list pods.
	refused error
	// confirmed are the watches' beliefs that need no further look.
	confirmed map[belief]bool
	// hangs is set after a time-out, since each further lookup would take as long.
	hangs bool
}

// sighting is what a workload's pods last showed.
type sighting struct {
	// workload is as it was then.
	workload *kube.Workload
	round    int
	restarts bool
}

// belief is that an object exists, or that it does not.
type belief struct {
	resource        schema.GroupVersionResource
	namespace, name string
	exists          bool
}

// newLookups takes those of the last interval, or nil.
func newLookups(client *kube.Client, last *lookups) *lookups {
	l := &lookups{client: client, sightings: map[string]sighting{}, confirmed: map[belief]bool{}, round: 1}
	l.accounts.lists = map[bool]int{}
	if last != nil {
		l.sightings, l.accounts.pods, l.round = last.sightings, last.accounts.pods, last.round+1
	}
	return l
}

// refine adds to v's troubled accounts what takes a request to find out.
func (l *lookups) refine(ctx context.Context, v *View, rules plan.Watch, watchesMayLag bool) {
	var troubled []*Account
	for i, account := range v.Watched {
		if account.Missing || len(account.Losses) > 0 {
			troubled = append(troubled, &v.Watched[i])
		}
	}
	// Lookups are few, so accounts take turns: the vouched first, and of those whoever has changed or waited longest.
	turn := func(a *Account) int {
		if s := l.sightings[a.Workloads[0].String()]; s.workload == a.Workloads[0].Workload {
			return s.round
		}
		return 0
	}
	slices.SortStableFunc(troubled, func(a, b *Account) int { return cmp.Compare(turn(a), turn(b)) })
	troubled = report.Prefer(troubled, func(a *Account) bool { return a.Vouched })
	sightings := map[string]sighting{}
	for _, account := range troubled {
		if watchesMayLag {
			account.Missing = account.Missing && !l.hasAccount(ctx, account.User)
			account.Workloads = slices.DeleteFunc(account.Workloads, func(w Workload) bool { return l.isGone(ctx, w.Workload) })
		}
		for _, w := range account.Workloads {
			if len(account.Losses) > 0 && w.UsesAccount() {
				sightings[w.String()] = l.sight(ctx, w.Workload, v.Now)
				account.Restarts = account.Restarts || sightings[w.String()].restarts
			}
		}
		account.Harmed = account.Harmed || account.Restarts
	}
	if v.isWhole() {
		l.sightings, v.Unserved = sightings, l.unserved(ctx, v, troubled)
	}
	v.Watched = slices.DeleteFunc(v.Watched, func(a Account) bool { return len(a.Workloads) == 0 })
	if v.isWhole() {
		l.findRecreated(ctx, v, rules)
	}
}

// unserved returns rules for the lost resources that the cluster is known not to serve.
func (l *lookups) unserved(ctx context.Context, v *View, accounts []*Account) []rbacv1.PolicyRule {
	isNew := func(a *Account) bool {
		return slices.ContainsFunc(a.Losses, func(l Loss) bool { return l.Lost.Equal(instant(v.Now)) })
	}
	// An API goes together with its roles, so an earlier answer is too old for a new loss.
	if l.catalog == nil || slices.ContainsFunc(accounts, isNew) {
		l.catalog, l.groups = kube.NewCatalog(l.client), sets.New[string]()
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	var rules []rbacv1.PolicyRule
	seen := sets.New[report.Request]()
	for _, account := range accounts {
		for _, loss := range account.Losses {
			for _, request := range rbac.Expand(v.Policy.Lacking(rbac.Subject{User: account.User}, loss.Expected), "", maxAsked) {
				api := report.Request{APIGroup: request.APIGroup, Resource: request.Resource}
				if request.IsNonResource() || seen.Has(api) || (!l.groups.Has(api.APIGroup) && l.groups.Len() >= maxLookups) {
					continue
				}
				seen.Insert(api)
				if l.groups.Insert(api.APIGroup); l.catalog.Lacks(ctx, api) {
					rules = append(rules, rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{api.APIGroup}, Resources: []string{api.Resource}})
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

// sight says whether a pod of w has restarted of late. While its pods cannot be read, the last answer stands.
func (l *lookups) sight(ctx context.Context, w *kube.Workload, now time.Time) sighting {
	last := l.sightings[w.String()]
	if (last.round == l.round && last.workload == w) || w.Selector == "" || l.lists == maxLookups || l.refused != nil {
		return last
	}
	l.lists++
	s := sighting{workload: w, round: l.round}
	listing := kube.Listing{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: w.Namespace, LabelSelector: w.Selector, Limit: maxPods}
	err := lookUp(ctx, l, listing, &corev1.PodList{}, func(pod *corev1.Pod) { s.restarts = s.restarts || kube.IsCrashing(pod, now) })
	if apierrors.IsForbidden(err) {
		l.refused = err
	} else if err != nil && !errors.Is(err, kube.ErrTooMany) {
		s.restarts = s.restarts || last.restarts
	}
	return s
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
