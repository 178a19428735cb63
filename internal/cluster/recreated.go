package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxNewAccounts is how many new accounts have their pods listed in an interval. Vouched accounts and the rest
// each have this limit.
const maxNewAccounts = 25

// Recreated is a service account that was deleted and created again while pods ran as it. Their tokens name
// the former account, and get 401 until the kubelet renews them.
type Recreated struct {
	User    string
	Created time.Time
	Pods    []OldPod
	// Err is set if its pods could not be listed.
	Err error
}

// OldPod is a pod that is older than its service account.
type OldPod struct {
	Name string
	// Workload is the watched workload of the pod, or nil. Owner is the kind and name of its controller, if any.
	Workload *kube.Workload
	Owner    string
	// Renewal is the latest time at which its token is replaced, or zero if it never is.
	Renewal time.Time
}

// accountInstance distinguishes a service account from earlier ones of the same name.
type accountInstance struct {
	rbac.Ref
	created int64
}

// newAccounts caches the older pods of recently created service accounts.
type newAccounts struct {
	// pods is empty for an account that has no older pod. That is final, so its pods are not listed again.
	pods map[accountInstance][]OldPod
	// lists counts this interval's lists of pods, by whether the account is vouched.
	lists map[bool]int
	// isRefused is set if pods may not be listed, until the next interval.
	isRefused bool
}

// findRecreated finds the pods of watched workloads and operators that are older than their service accounts.
func (l *lookups) findRecreated(ctx context.Context, v *View, rules plan.Watch) {
	var waiting []string
	known := map[accountInstance][]OldPod{}
	candidates, watched := v.newAccounts(rules)
	for _, at := range candidates {
		user := rbac.AccountUser(at.Namespace, at.Name)
		isVouched := watched[user].Vouched || rules.Trusts(at.Namespace)
		pods, isKnown := l.accounts.pods[at]
		isWatched := watched[user].User != ""
		mayList := l.accounts.lists[isVouched] < maxNewAccounts || (!isKnown && watched[user].Vouched)
		var err error
		switch {
		case isKnown && len(pods) == 0:
		case !l.accounts.isRefused && mayList:
			l.accounts.lists[isVouched]++
			var fresh []OldPod
			if fresh, err = l.oldPods(ctx, v, at, watched[user].Workloads); err == nil {
				pods, isKnown = fresh, true
			}
			l.accounts.isRefused = apierrors.IsForbidden(err)
		case !isKnown && !l.accounts.isRefused && (isWatched || v.Accounts[at.Ref].IsOwned):
			waiting = append(waiting, at.Namespace+"/"+at.Name)
		}
		if isKnown {
			known[at], err = pods, nil
		}
		if len(pods) > 0 || (err != nil && isWatched) {
			v.Recreated = append(v.Recreated, Recreated{User: user, Created: time.Unix(at.created, 0), Pods: pods, Err: err})
		}
	}
	l.accounts.pods = known
	v.isDue = len(v.Recreated) > 0 || len(known) < len(candidates)
	if len(waiting) > 0 {
		v.Results = append(v.Results, report.Result{
			Key: exporterKey("new service accounts"), Status: report.Skipped, Reason: report.ReasonTooLarge,
			Message: "These service accounts were not yet searched for older pods: " + report.Join(waiting) + ".",
		})
	}
}

// newAccounts returns the service accounts that may have older pods, the likeliest first. It also returns the
// watched accounts by user name.
func (v *View) newAccounts(rules plan.Watch) ([]accountInstance, map[string]Account) {
	watched := map[string]Account{}
	for _, account := range v.Watched {
		watched[account.User] = account
	}
	// An account that is older than its workloads is older than their pods, and a built-in account has no pods.
	// Accounts that are not in this map have no known workload.
	hasOlderWorkload := map[string]bool{}
	for _, account := range v.BuiltIn {
		hasOlderWorkload[account.User] = false
	}
	for _, w := range v.Workloads {
		if account := v.Account(w.User()); account != nil {
			hasOlderWorkload[w.User()] = hasOlderWorkload[w.User()] || w.Created < account.Created
		}
	}
	var candidates []accountInstance
	for ref, account := range v.Accounts {
		user := rbac.AccountUser(ref.Namespace, ref.Name)
		isOlder, isKnown := hasOlderWorkload[user]
		mayMatter := v.Now.Sub(time.Unix(account.Created, 0)) < kube.MaxTokenAge || watched[user].Harmed
		if mayMatter && (isOlder || (!isKnown && !account.IsHook)) && !rules.Excludes(ref.Namespace, ref.Name) {
			candidates = append(candidates, accountInstance{ref, account.Created})
		}
	}
	slices.SortFunc(candidates, func(a, b accountInstance) int {
		return cmp.Or(cmp.Compare(b.created, a.created), a.Compare(b.Ref))
	})
	isOwned := func(at accountInstance) bool { return v.Accounts[at.Ref].IsOwned }
	isWatched := func(at accountInstance) bool { return watched[rbac.AccountUser(at.Namespace, at.Name)].User != "" }
	return report.Prefer(report.Prefer(candidates, isOwned), isWatched), watched
}

// oldPods lists the pods that still hold a token of a former account. workloads are the account's watched
// workloads, if it has any.
func (l *lookups) oldPods(ctx context.Context, v *View, at accountInstance, workloads []Workload) ([]OldPod, error) {
	var pods []OldPod
	listing := kube.Listing{
		Resource: coreResource("pods"), Namespace: at.Namespace,
		FieldSelector: "spec.serviceAccountName=" + at.Name, Limit: maxPods,
	}
	err := lookUp(ctx, l, listing, &corev1.PodList{}, func(pod *corev1.Pod) {
		renewal, isStale := kube.HoldsFormerToken(pod, time.Unix(at.created, 0), v.Now)
		if !isStale {
			return
		}
		old, owner := OldPod{Name: pod.Name, Renewal: renewal}, metav1.GetControllerOfNoCopy(pod)
		if owner != nil {
			old.Owner = owner.Kind + " " + owner.Name
		}
		if i := slices.IndexFunc(workloads, func(w Workload) bool { return w.Selects(pod) }); i >= 0 {
			old.Workload = workloads[i].Workload
		}
		if len(workloads) > 0 || v.belongsToOperator(pod) {
			pods = append(pods, old)
		}
	})
	if errors.Is(err, kube.ErrTooMany) {
		err = nil
	}
	return pods, err
}

// belongsToOperator reports whether pod, or its workload, is owned by a custom resource that a watched
// workload manages.
func (v *View) belongsToOperator(pod *corev1.Pod) bool {
	var groups []string
	for _, owner := range pod.OwnerReferences {
		groups = append(groups, schema.FromAPIVersionAndKind(owner.APIVersion, "").Group)
	}
	for _, w := range v.Workloads {
		if w.OwnerGroup != "" && w.Selects(pod) {
			groups = append(groups, w.OwnerGroup)
		}
	}
	// A custom resource's group always has a dot.
	groups = slices.DeleteFunc(groups, func(group string) bool { return !strings.Contains(group, ".") })
	return len(groups) > 0 && slices.ContainsFunc(v.Watched, func(a Account) bool {
		grants := v.Policy.GrantsIn([]string{"", pod.Namespace}, rbac.Subject{User: a.User})
		return slices.ContainsFunc(grants, func(g rbac.Grant) bool { return g.NamesAnyGroup(groups) })
	})
}
