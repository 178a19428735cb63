package openshift

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const noRollOut = "The operator cannot roll out a revision, so this part of the control plane cannot be updated or replaced."

// item is an object to examine in this run: one that a profile names, or a revision's copy of it.
type item struct {
	profile.OperandObject
	ref kube.Ref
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
func itemsOf(operand profile.Operand, revisions Revisions, missing []kube.Ref) []*item {
	var items []*item
	add := func(object profile.OperandObject, revision int) {
		it := &item{OperandObject: object, ref: kube.RefOf(object.Object), key: report.Key{Check: report.CheckOpenShift, Component: operand.Name, Target: object.Object}}
		it.Impact = cmp.Or(it.Impact, noRollOut)
		if revision > 0 {
			it.role = "target revision"
			if revision == revisions.Current {
				it.role = "current revision"
			}
			it.key.Target += " (" + it.role + ")"
			it.ref.Name = fmt.Sprintf("%s-%d", it.ref.Name, revision)
			// A revision's copy is made once, and outlives its source.
			it.CopyOf = ""
		}
		if !slices.ContainsFunc(items, func(other *item) bool { return other.ref == it.ref }) {
			it.reported = slices.Contains(missing, it.ref)
			items = append(items, it)
		}
	}
	for _, e := range operand.Objects {
		add(e, 0)
		if e.Revisioned {
			add(e, revisions.Current)
			add(e, revisions.Target)
		}
	}
	for _, ref := range missing {
		var revision int
		ref.Name, revision = cutRevision(ref.Name)
		if revision == 0 || revision == revisions.Current || revision == revisions.Target {
			add(profile.OperandObject{Object: ref.Target()}, revision)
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
func (it *item) source() string { return it.key.Target + "#" + it.Holds.CertificateKey() }
