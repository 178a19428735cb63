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
	// upgradeWindow is how far apart a loss and a new image may be, and still count as one upgrade.
	upgradeWindow = 10 * time.Minute
	// pruneWindow is how long after a finished roll-out an upgrade may still remove old roles.
	pruneWindow = time.Minute
	// rollOutDeadline stands in for the progress deadline that only Deployments have.
	rollOutDeadline = 10 * time.Minute
)

// record is what is known of one account. It is replaced at each observation.
type record struct {
	accountState
	losses []loss
	// rollOuts are by workload, and are stored only while the account has losses.
	rollOuts map[string]rollOut
}

// accountState is the stored state of an account and its workloads.
type accountState struct {
	// Named is set once a ClusterRoleBinding has named the account.
	Named   bool `json:"named,omitempty"`
	Vouched bool `json:"vouched,omitempty"`
	// BuiltIn is set for a controller or a control-plane program, which has no workload.
	BuiltIn bool `json:"builtIn,omitempty"`
	// External is set for an ExternalUser, which documents the next two fields.
	External    bool      `json:"outside,omitempty"`
	GrantedAt   time.Time `json:"arrived,omitzero"`
	IsTemporary bool      `json:"guest,omitempty"`
	// Release is the release whose ClusterRole vouches for the account, or did when a loss began.
	Release string `json:"release,omitempty"`
	// Name is the workload after which the component is named. It does not change while the account has losses.
	Name   string   `json:"name,omitempty"`
	Images imageSet `json:"images,omitempty"`
	// EarlierImages ran before the upgrade that began at Upgraded. Both are cleared when that upgrade ends.
	EarlierImages imageSet  `json:"earlierImages,omitempty"`
	Upgraded      time.Time `json:"upgraded,omitzero"`
	// At most one of these is set, and the first two only while the account has losses.
	HealthySince time.Time `json:"healthySince,omitzero"`
	HarmedSince  time.Time `json:"harmedSince,omitzero"`
	GoneSince    time.Time `json:"goneSince,omitzero"`
	// Truncated is set once a loss was dropped to make room for a later loss.
	Truncated bool `json:"forgot,omitempty"`
}

// loss is a grant as it was before it was reduced or removed. Its binding keeps only the subjects that match
// the account.
type loss struct {
	*rbac.Expected
	lossState
}

// lossState is the stored state of a loss.
type lossState struct {
	// Images are those that ran with the grant.
	Images imageSet `json:"images,omitempty"`
	// Upgraded is set if those images were replaced together with the loss.
	Upgraded bool `json:"upgraded,omitempty"`
	// Intended is set if an external user's loss was part of a rename, or of an upgrade in its namespace, or
	// removed a binding that let everyone escalate.
	Intended bool `json:"meant,omitempty"`
	// Unneeded is set after a healthy proofPeriod without the grant, and PastWarnFor after warnFor.
	Unneeded    bool `json:"proven,omitempty"`
	PastWarnFor bool `json:"outlived,omitempty"`
	// CausedHarm is set once lasting harm has followed the loss, until the workload has been healthy for warnFor.
	CausedHarm bool `json:"hurt,omitempty"`
}

// rollOut is the template and scale that a workload was last given, and its progress toward them.
type rollOut struct {
	Template uint64 `json:"template"`
	Wanted   int32  `json:"wanted"`
	Updated  int32  `json:"updated,omitempty"`
	// Since is when the roll-out last made progress. It is zero once the workload is settled.
	Since time.Time `json:"since,omitzero"`
}

// next returns the roll-out of w, given the previous one. isNewAccount is set if w's account has no earlier
// record.
func (last rollOut) next(w *kube.Workload, isNewAccount bool, now time.Time) rollOut {
	if w.Settled {
		return rollOut{Template: w.Template, Wanted: w.Wanted}
	}
	current := rollOut{Template: w.Template, Wanted: w.Wanted, Updated: w.Updated, Since: last.Since}
	switch {
	case !isNewAccount && last.Template != w.Template, !last.Since.IsZero() && w.Updated > last.Updated && !w.Down:
		current.Since = now
	// A change of scale is a roll-out too. Most workloads show it in their status.
	case (!isNewAccount && last.Wanted != w.Wanted) || (w.Short && !w.Unready):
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

// replaces reports whether s and old have no workload's images in common.
func (s imageSet) replaces(old imageSet) bool {
	return old != "" && !sets.New(strings.Fields(string(s))...).HasAny(strings.Fields(string(old))...)
}

func (r *record) equal(other *record) bool {
	return r.accountState == other.accountState && slices.Equal(r.losses, other.losses) &&
		(len(r.losses) == 0 || maps.Equal(r.rollOuts, other.rollOuts))
}

// unjudged returns r's losses, each at the level Open.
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
		losses = append(losses, loss{lostAt(diff, change, now), lossState{Images: cmp.Or(r.EarlierImages, r.Images)}})
	}
	return losses
}

// lostAt returns the grant as it was before change, marked as lost now.
func lostAt(diff *rbac.Diff, change rbac.Change, now time.Time) *rbac.Expected {
	seen := diff.Before.Seen(change.Binding)
	seen.Binding, seen.Lost = seen.Binding.For(change.Who), now
	return seen
}

// observeWorkloads records new images and roll-outs, and marks which of account's workloads are unready.
func (r *record) observeWorkloads(account *Account, policy *rbac.Policy, now time.Time) {
	r.Vouched = account.Vouched
	if len(r.losses) == 0 {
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
		rollOuts[w.String()] = current
		isSettled = isSettled && (w.Settled || w.Idle)
		account.Harmed = account.Harmed || (w.UsesAccount() && w.Unready)
	}
	r.rollOuts = rollOuts

	if images := imagesOf(account.Workloads); images != r.Images {
		r.EarlierImages, r.Images, r.Upgraded = cmp.Or(r.EarlierImages, r.Images), images, now
	}
	explainsLoss := false
	for i := range r.losses {
		l := &r.losses[i]
		l.Images = cmp.Or(l.Images, r.Images)
		if r.Images.replaces(l.Images) && (now.Sub(l.Lost) <= upgradeWindow || !r.GoneSince.IsZero()) {
			l.Upgraded = true
		}
		explainsLoss = explainsLoss || (l.Upgraded && l.Images == r.EarlierImages)
	}
	age := now.Sub(r.Upgraded)
	if r.EarlierImages == "" || age > upgradeWindow || (isSettled && (explainsLoss || age > pruneWindow)) {
		r.EarlierImages, r.Upgraded = "", time.Time{}
	}
}

// limit drops losses beyond the limits. Those that seem harmless go first, and then the oldest.
func (r *record) limit(trusted sets.Set[string]) {
	isOwn := func(l loss) bool { return !r.Vouched && !trusted.Has(l.Binding.Namespace) }
	own := 0
	for i, l := range slices.Backward(r.losses) {
		if isOwn(l) {
			if own++; own > maxOwnLosses {
				r.losses, r.Truncated = slices.Delete(r.losses, i, i+1), true
			}
		}
	}
	for len(r.losses) > maxLosses {
		i := max(0, slices.IndexFunc(r.losses, func(l loss) bool { return isOwn(l) || (l.PastWarnFor && !l.CausedHarm) }))
		r.losses, r.Truncated = slices.Delete(r.losses, i, i+1), true
	}
	r.Truncated = r.Truncated && len(r.losses) > 0
}

// merged returns r combined with other, which may be nil.
func (r *record) merged(other *record) *record {
	if other == nil {
		return r
	}
	m := *r
	m.GrantedAt, m.IsTemporary = cmp.Or(r.GrantedAt, other.GrantedAt), r.IsTemporary || other.IsTemporary
	m.Named, m.Truncated, m.losses = r.Named || other.Named, r.Truncated || other.Truncated, slices.Clone(r.losses)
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
		// The replica that saw the loss first has seen more of what followed.
		l, causedHarm := &m.losses[i], m.losses[i].CausedHarm || theirs.CausedHarm
		if theirs.Lost.Before(l.Lost) {
			*l = theirs
		}
		l.CausedHarm = causedHarm
	}
	sortByTime(m.losses)
	return &m
}

func sortByTime(losses []loss) {
	slices.SortStableFunc(losses, func(a, b loss) int { return a.Lost.Compare(b.Lost) })
}
