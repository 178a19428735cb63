package openshift

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/object"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/openshiftapi"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const noRollOut = "The operator cannot roll out a revision, so this part of the control plane cannot be updated or replaced."

// item is an object to examine in this run: an entry, or a revision's copy of one.
type item struct {
	entry
	key report.Key
	// role says which revision a copy belongs to, and is empty for others.
	role string
	// reported is set when the operator says that it is missing.
	reported bool
	// unheard is why the operator could not be asked.
	unheard error

	result report.Result
	// certificates is the one value that is kept of it.
	certificates []byte
}

// itemsOf returns what an operand needs at these revisions, and whatever else
// its operator misses.
func itemsOf(component string, entries []entry, revisions openshiftapi.Revisions, missing []object.Ref) []*item {
	var items []*item
	add := func(e entry, revision int) {
		it := &item{entry: e, key: report.Key{Check: report.CheckOpenShift, Component: component, Target: e.ref.Target()}}
		if revision > 0 {
			it.role = "target revision"
			if revision == revisions.Current {
				it.role = "current revision"
			}
			it.key.Target += " (" + it.role + ")"
			it.ref.Name = fmt.Sprintf("%s-%d", e.ref.Name, revision)
			// A revision's copy is made once, and outlives its source.
			it.copyOf = object.Ref{}
		}
		if !slices.ContainsFunc(items, func(other *item) bool { return other.ref == it.ref }) {
			it.reported = slices.Contains(missing, it.ref)
			items = append(items, it)
		}
	}
	for _, e := range entries {
		add(e, 0)
		if e.revisioned {
			add(e, revisions.Current)
			add(e, revisions.Target)
		}
	}
	for _, ref := range missing {
		var revision int
		ref.Name, revision = cutRevision(ref.Name)
		if revision == 0 || revision == revisions.Current || revision == revisions.Target {
			add(entry{ref: ref, impact: noRollOut}, revision)
		}
	}
	return items
}

// cutRevision splits the name of a revision's copy. Other names have revision zero.
func cutRevision(name string) (string, int) {
	if i := strings.LastIndex(name, "-"); i > 0 {
		if revision, err := strconv.Atoi(name[i+1:]); err == nil && revision > 0 {
			return name[:i], revision
		}
	}
	return name, 0
}

// source is the label of the item's certificates in keys and metrics.
func (it *item) source() string { return it.key.Target + "#" + it.holds.certificateKey() }
