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

// maxNewAccounts is how many new accounts' pods are listed in an interval, for the vouched and for the rest.
const maxNewAccounts = 25

// Recreated is a service account that was made again while pods ran as it.
// Their tokens name the former account, and get 401 until the kubelet renews them.
type Recreated struct {
	User    string
	Created time.Time
	Pods    []OldPod
	// Err is set if its pods could not be listed.
	Err error
}

// OldPod is older than its service account.
type OldPod struct {
	Name string
	// Workload is the watched one that it belongs to, or nil. Owner is the kind and name of its controller, if any.
	Workload *kube.Workload
	Owner    string
	// Renewal is when its token has been replaced at the latest, and is zero if it never is.
	Renewal time.Time
}

// accountAt is one life of a service account.
type accountAt struct {
	rbac.Ref
	created int64
}

// newAccounts remembers which of them have been looked at.
type newAccounts struct {
	// pods is empty for an account that has no older pod, which then never changes.
	pods map[accountAt][]OldPod
	// lists counts those of this interval, by whether the account is vouched.
	lists map[bool]int
	// isRefused is set if pods may not be listed, until the next interval.
	isRefused bool
}

// findRecreated finds the pods that are older than their accounts, if they are of a watched workload or operator.
func (l *lookups) findRecreated(ctx context.Context, v *View, rules plan.Watch) {
	var waiting []string
	known := map[accountAt][]OldPod{}
	candidates, watched := v.newAccounts(rules)
	for _, at := range candidates {
		user := rbac.AccountUser(at.Namespace, at.Name)
		isVouched := watched[user].Vouched || rules.Trusts(at.Namespace)
		pods, isKnown := l.accounts.pods[at]
		var err error
		switch {
		case isKnown && len(pods) == 0:
		case !l.accounts.isRefused && (l.accounts.lists[isVouched] < maxNewAccounts || (!isKnown && watched[user].Vouched)):
			l.accounts.lists[isVouched]++
			var fresh []OldPod
			if fresh, err = l.oldPods(ctx, v, at, watched[user].Workloads); err == nil {
				pods, isKnown = fresh, true
			}
			l.accounts.isRefused = apierrors.IsForbidden(err)
		case !isKnown && !l.accounts.isRefused && (watched[user].User != "" || v.Accounts[at.Ref].IsOwned):
			waiting = append(waiting, at.Namespace+"/"+at.Name)
		}
		if isKnown {
			known[at], err = pods, nil
		}
		if len(pods) > 0 || (err != nil && watched[user].User != "") {
			v.Recreated = append(v.Recreated, Recreated{User: user, Created: time.Unix(at.created, 0), Pods: pods, Err: err})
		}
	}
	l.accounts.pods = known
	v.isDue = len(v.Recreated) > 0 || len(known) < len(candidates)
	if len(waiting) > 0 {
		v.Results = append(v.Results, report.Result{
			Key: exporterKey("new service accounts"), Status: report.Skipped, Reason: report.ReasonTooLarge,
			Message: "These were not yet searched for pods that are older than they are: " + report.Join(waiting) + ".",
		})
	}
}

// newAccounts returns those that may have older pods, the likeliest first, and the watched ones by user name.
func (v *View) newAccounts(rules plan.Watch) ([]accountAt, map[string]Account) {
	watched, others := map[string]Account{}, map[string]bool{}
	for _, account := range v.Watched {
		watched[account.User] = account
	}
	for _, account := range v.BuiltIn {
		others[account.User] = true
	}
	// An account that is older than its workloads is older than their pods.
	isOlder := map[string]bool{}
	for _, w := range v.Workloads {
		if account := v.Account(w.User()); account != nil {
			others[w.User()], isOlder[w.User()] = true, isOlder[w.User()] || w.Created < account.Created
		}
	}
	var candidates []accountAt
	for ref, account := range v.Accounts {
		user := rbac.AccountUser(ref.Namespace, ref.Name)
		mayMatter := v.Now.Sub(time.Unix(account.Created, 0)) < kube.MaxTokenAge || watched[user].Harmed
		if mayMatter && (isOlder[user] || (!others[user] && !account.IsHook)) && !rules.Excludes(ref.Namespace, ref.Name) {
			candidates = append(candidates, accountAt{ref, account.Created})
		}
	}
	slices.SortFunc(candidates, func(a, b accountAt) int { return cmp.Or(cmp.Compare(b.created, a.created), a.Compare(b.Ref)) })
	candidates = report.Prefer(candidates, func(at accountAt) bool { return v.Accounts[at.Ref].IsOwned })
	return report.Prefer(candidates, func(at accountAt) bool { return watched[rbac.AccountUser(at.Namespace, at.Name)].User != "" }), watched
}

// oldPods takes the account's watched workloads, if it has any.
func (l *lookups) oldPods(ctx context.Context, v *View, at accountAt, workloads []Workload) ([]OldPod, error) {
	var pods []OldPod
	listing := kube.Listing{
		Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: at.Namespace,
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
		if len(workloads) > 0 || v.isOfOperator(pod) {
			pods = append(pods, old)
		}
	})
	if errors.Is(err, kube.ErrTooMany) {
		err = nil
	}
	return pods, err
}

// isOfOperator reports whether pod, or its workload, belongs to a custom resource that a watched workload looks after.
func (v *View) isOfOperator(pod *corev1.Pod) bool {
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
