package diagnose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// remedy returns the fix for denials that share a cause, and what it found out on the way.
func (d *diagnosis) remedy(group []denial) (why string, fix report.Fix) {
	first, grants := likeliest(group), grantsFor(group)
	switch {
	case len(grants) == 0:
		return "", report.Advise("Allow the user of this credential to " + requestsIn(group) + ".")
	case first.cause.Kind == rbac.StockBindingLost:
		return "", report.Advise("Restore the binding as Kubernetes ships it:", reconcile(first.cause.Binding.ObjectFor(first.cause.Binding.Role)))
	case d.Policy == nil:
		fix = report.Advise("To see which role or binding has changed, run check in the cluster scope.")
	case first.cause.Kind == rbac.Unbound, first.cause.IsVague:
		if role := d.Policy.Offer(first.Component, first.who(), rbac.RequestsOf(grants)); role != nil {
			why = fmt.Sprintf("The existing %s would grant it.", role.AsRole())
		}
	}
	fix = fix.And(report.Lines(first.cause.Advice)).And(report.Advise(
		"Restore the grant that was lost, or add this one, which covers just the requests that are known:",
		apply(rbac.Objects(first.Component+"-restored", grants)...)))
	fix.Cautions = cautions(group, grants)
	return why, fix
}

func grantsFor(group []denial) []report.Grant {
	var grants []report.Grant
	for _, n := range group {
		grants = append(grants, rbac.GrantsFor(n.Key, n.Denied)...)
	}
	return grants
}

// cautions say where a grant may reach further than the denials call for.
func cautions(group []denial, grants []report.Grant) []string {
	var lines []string
	if slices.ContainsFunc(group, func(n denial) bool { return n.Hearsay }) {
		lines = append(lines, "The user and the request come from an event or a log, so make sure that they are the component's own.")
	}
	if i := slices.IndexFunc(grants, func(g report.Grant) bool { return g.User == "" && g.Groups[0] == rbac.NodesGroup }); i >= 0 {
		lines = append(lines, "This grants to every node, through the group "+rbac.NodesGroup+", and not only for its own objects.")
	}
	return lines
}

func apply(objects ...runtime.Object) report.Command {
	return report.Words("kubectl", "apply", "-f", "-").With(objects...)
}

// reconcile adds what is lacking to roles and bindings, and takes nothing away.
func reconcile(objects ...runtime.Object) report.Command {
	return report.Words("kubectl", "auth", "reconcile", "-f", "-").With(objects...)
}
