package cluster

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

const (
	// together is how far apart a loss and a new image may be, in one upgrade.
	together = 10 * time.Minute
	// pruning is how long after a finished roll-out an upgrade may still remove old roles.
	pruning = time.Minute
	// rollOutDeadline stands in for the progress deadline that only Deployments have.
	rollOutDeadline = 10 * time.Minute
)

// record is what is known of one account. It is replaced at each observation.
type record struct {
	standing
	losses []loss
	// rollOuts are by workload, and are stored only while the account has losses.
	rollOuts map[string]rollOut
}

// standing is how an account and its workloads have fared.
type standing struct {
	// Named is set once a ClusterRoleBinding has named the account.
	Named   bool `json:"named,omitempty"`
	Vouched bool `json:"vouched,omitempty"`
	// BuiltIn is set for a controller or a control-plane program, which has no workload.
	BuiltIn bool `json:"builtIn,omitempty"`
	// Outside is set for an Outsider, and the next two are as it has them.
	Outside bool      `json:"outside,omitempty"`
	Arrived time.Time `json:"arrived,omitzero"`
	IsGuest bool      `json:"guest,omitempty"`
	// Release is the one whose ClusterRole vouches for it, or did when a loss began.
	Release string `json:"release,omitempty"`
	// Name is the workload that it goes by. It stays while the account has losses.
	Name   string   `json:"name,omitempty"`
	Images imageSet `json:"images,omitempty"`
	// Earlier are the images before the upgrade that began at Upgraded, while that lasts.
	Earlier  imageSet  `json:"earlierImages,omitempty"`
	Upgraded time.Time `json:"upgraded,omitzero"`
	// At most one of these is set, and the first two only while it has losses.
	HealthySince time.Time `json:"healthySince,omitzero"`
	HarmedSince  time.Time `json:"harmedSince,omitzero"`
	GoneSince    time.Time `json:"goneSince,omitzero"`
	// Forgot is set once a loss had to make room for a later one.
	Forgot bool `json:"forgot,omitempty"`
}

// loss is a grant as it was before it gave less. Its binding names only who stands for the account.
type loss struct {
	*rbac.Expected
	fate
}

// fate is what has come of a loss.
type fate struct {
	// Images are those that ran with the grant.
	Images imageSet `json:"images,omitempty"`
	// Upgraded is set if they were replaced together with it.
	Upgraded bool `json:"upgraded,omitempty"`
	// Meant is set if an outsider's loss was part of a rename, or of an upgrade beside it.
	Meant bool `json:"meant,omitempty"`
	// Proven is set after a healthy hour without it, and Outlived after warnFor.
	Proven   bool `json:"proven,omitempty"`
	Outlived bool `json:"outlived,omitempty"`
	// Hurt is set once lasting harm has followed it, until it is outlived.
	Hurt bool `json:"hurt,omitempty"`
}

// rollOut is what a workload was last asked to run, and since when it has been working on that.
type rollOut struct {
	Template uint64 `json:"template"`
	Wanted   int32  `json:"wanted"`
	Updated  int32  `json:"updated,omitempty"`
	// Since is when it last got on with that, and is zero once it is settled.
	Since time.Time `json:"since,omitzero"`
}

// next takes a workload that was as last, unless this is the first sight of its account.
func (last rollOut) next(w *kube.Workload, isFirstSight bool, now time.Time) rollOut {
	if w.Settled {
		return rollOut{Template: w.Template, Wanted: w.Wanted}
	}
	current := rollOut{Template: w.Template, Wanted: w.Wanted, Updated: w.Updated, Since: last.Since}
	switch {
	case !isFirstSight && last.Template != w.Template, !last.Since.IsZero() && w.Updated > last.Updated && !w.Down:
		current.Since = now
	// A change of scale is a roll-out too, and for most the status shows it.
	case (!isFirstSight && last.Wanted != w.Wanted) || (w.Short && !w.Unready):
		current.Since = cmp.Or(last.Since, now)
	}
	return current
}

// imageSet has a hash of each workload's images, sorted and joined by spaces.
type imageSet string

func imagesOf(workloads []Workload) imageSet {
	hashes := sets.New[string]()
	for _, w := range workloads {
		hash := fnv.New32a()
		hash.Write([]byte(strings.Join(slices.Sorted(slices.Values(w.Images)), " ")))
		hashes.Insert(fmt.Sprintf("%08x", hash.Sum32()))
	}
	return imageSet(strings.Join(sets.List(hashes), " "))
}

// replaces reports whether no workload still runs what one did in old.
func (s imageSet) replaces(old imageSet) bool {
	return old != "" && !sets.New(strings.Fields(string(s))...).HasAny(strings.Fields(string(old))...)
}

func (r *record) equal(other *record) bool {
	return r.standing == other.standing && slices.Equal(r.losses, other.losses) &&
		(len(r.losses) == 0 || maps.Equal(r.rollOuts, other.rollOuts))
}

// unjudged returns r's losses, each as open.
func (r *record) unjudged() []Loss {
	var losses []Loss
	for _, l := range r.losses {
		losses = append(losses, Loss{Expected: l.Expected})
	}
	return losses
}

func (r *record) newLosses(who rbac.Subject, diff *rbac.Diff, now time.Time) []loss {
	var losses []loss
	for _, change := range diff.Lost(who) {
		losses = append(losses, loss{lostAt(diff, change, now), fate{Images: cmp.Or(r.Earlier, r.Images)}})
	}
	return losses
}

// lostAt returns the grant that change took, as it was.
func lostAt(diff *rbac.Diff, change rbac.Change, now time.Time) *rbac.Expected {
	seen := diff.Before.Seen(change.Binding)
	seen.Binding, seen.Lost = seen.Binding.For(change.Who), now
	return seen
}

// observeWorkloads notes new images and roll-outs, and says which of account's workloads are unready.
func (r *record) observeWorkloads(account *Account, policy *rbac.Policy, now time.Time) {
	if r.Vouched = account.Vouched; len(r.losses) == 0 {
		r.Name, r.Release = "", ""
	}
	r.Name = cmp.Or(r.Name, account.Name)
	account.Name, account.Harmed = r.Name, false
	rollOuts, isSettled := make(map[string]rollOut, len(account.Workloads)), true
	for i := range account.Workloads {
		w := &account.Workloads[i]
		if policy.HasClusterRoleOf(w.Release, w.Namespace) {
			r.Release = w.Release.String()
		}
		current := r.rollOuts[w.String()].next(w.Workload, r.rollOuts == nil, now)
		if !current.Since.IsZero() && !w.Conclusive {
			w.Unready = w.Short && now.Sub(current.Since) > rollOutDeadline
		}
		rollOuts[w.String()], isSettled = current, isSettled && (w.Settled || w.Idle)
		account.Harmed = account.Harmed || (w.UsesAccount() && w.Unready)
	}
	r.rollOuts = rollOuts

	if images := imagesOf(account.Workloads); images != r.Images {
		r.Earlier, r.Images, r.Upgraded = cmp.Or(r.Earlier, r.Images), images, now
	}
	hasExplained := false
	for i := range r.losses {
		l := &r.losses[i]
		l.Images = cmp.Or(l.Images, r.Images)
		if r.Images.replaces(l.Images) && (now.Sub(l.Lost) <= together || !r.GoneSince.IsZero()) {
			l.Upgraded = true
		}
		hasExplained = hasExplained || (l.Upgraded && l.Images == r.Earlier)
	}
	if age := now.Sub(r.Upgraded); r.Earlier == "" || age > together || (isSettled && (hasExplained || age > pruning)) {
		r.Earlier, r.Upgraded = "", time.Time{}
	}
}

// limit drops the oldest losses past the limits, those that seem harmless first.
func (r *record) limit(trusted sets.Set[string]) {
	isOwn := func(l loss) bool { return !r.Vouched && !trusted.Has(l.Binding.Namespace) }
	own := 0
	for i, l := range slices.Backward(r.losses) {
		if isOwn(l) {
			if own++; own > maxOwnLosses {
				r.losses, r.Forgot = slices.Delete(r.losses, i, i+1), true
			}
		}
	}
	for len(r.losses) > maxLosses {
		i := max(0, slices.IndexFunc(r.losses, func(l loss) bool { return isOwn(l) || (l.Outlived && !l.Hurt) }))
		r.losses, r.Forgot = slices.Delete(r.losses, i, i+1), true
	}
	r.Forgot = r.Forgot && len(r.losses) > 0
}

// merged returns r with what only other, which may be nil, knows.
func (r *record) merged(other *record) *record {
	if other == nil {
		return r
	}
	m := *r
	m.Arrived, m.IsGuest = cmp.Or(r.Arrived, other.Arrived), r.IsGuest || other.IsGuest
	m.Named, m.Forgot, m.losses = r.Named || other.Named, r.Forgot || other.Forgot, slices.Clone(r.losses)
	if len(r.losses) == 0 && len(other.losses) > 0 {
		m.Name, m.HealthySince, m.HarmedSince = other.Name, other.HealthySince, other.HarmedSince
	}
	if !m.HealthySince.IsZero() && other.HealthySince.After(m.HealthySince) {
		m.HealthySince = other.HealthySince
	}
	for _, theirs := range other.losses {
		i := slices.IndexFunc(m.losses, func(l loss) bool { return l.IsSame(theirs.Expected) })
		if i < 0 {
			m.losses = append(m.losses, theirs)
			continue
		}
		// Whoever saw it first has seen more of what followed.
		l, hurt := &m.losses[i], m.losses[i].Hurt || theirs.Hurt
		if theirs.Lost.Before(l.Lost) {
			*l = theirs
		}
		l.Hurt = hurt
	}
	slices.SortStableFunc(m.losses, func(a, b loss) int { return a.Lost.Compare(b.Lost) })
	return &m
}
