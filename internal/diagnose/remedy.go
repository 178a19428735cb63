package diagnose

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// remedy returns the fix for denials that share a cause, and what it found out
// on the way. It gives back what was lost if it can, and else grants anew.
func (d *diagnosis) remedy(group []*denial) (why string, fix report.Fix) {
	first, grants := likeliest(group), grantsFor(group)
	switch {
	case len(grants) == 0:
		return "", report.Advise("Allow the user of this credential to " + requestsIn(group) + ".")
	case first.cause.Expected != nil:
		return "", d.restore(group)
	case d.Policy == nil && first.Partial:
		// A grant of the few requests that were tried would end the problem, and mend nothing.
		return "", report.Advise("It needs more than these, so grant nothing by hand. Run check in the cluster scope, which reads the roles and bindings, and prints what restores them.")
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

// restore puts back the objects that the denials' causes expect.
func (d *diagnosis) restore(group []*denial) report.Fix {
	first := group[0].cause.Expected
	fix := report.Advise(map[rbac.Origin]string{
		rbac.Seen:    "Restore it as it was seen:",
		rbac.Shipped: "Restore it as Kubernetes ships it:",
		rbac.Meant:   "Bind the role that was meant:",
	}[first.Origin])
	var objects []runtime.Object
	for _, same := range report.GroupBy(group, func(n *denial) rbac.Grant { return n.cause.Expected.Grant }) {
		var whom []rbac.Subject
		for _, n := range same {
			whom = append(whom, n.who())
		}
		for _, object := range d.Policy.Restoration(same[0].cause.Expected, whom...) {
			if !slices.ContainsFunc(objects, func(o runtime.Object) bool { return reflect.DeepEqual(o, object) }) {
				objects = append(objects, object)
			}
		}
	}
	fix.Commands = []report.Command{reconcile(objects...)}
	// Stock objects are what they are, whomever they name.
	if first.Origin != rbac.Shipped {
		fix.Cautions = cautions(group, grantsFor(group))
	}
	if first.Origin == rbac.Meant {
		fix.Cautions = append(fix.Cautions, "This goes by names, so make sure that the role is this component's to hold.")
	}
	if keeper := d.Policy.KeeperOf(first); keeper != "" {
		fix.Cautions = append(fix.Cautions, undoneBy(keeper))
	}
	return fix
}

func undoneBy(keeper string) string {
	return fmt.Sprintf("It belongs to %s, which may undo this edit. Make the change there too.", keeper)
}

// manyStockObjects is how many must be damaged at once to have one cause between them.
const manyStockObjects = 5

// isStockPolicyLost reports whether the denials show more than a few stock objects to be damaged.
func isStockPolicyLost(denials []*denial) bool {
	objects := map[string]bool{}
	for _, n := range denials {
		if n.isShipped() {
			objects[n.cause.Object] = true
		}
	}
	return len(objects) >= manyStockObjects
}

// stockPolicyLost is the one result about it, whose fix restores all of the stock
// policy: also what no running component holds, such as the administrators' own bindings.
func (d *diagnosis) stockPolicyLost(group []*denial) report.Result {
	var objects []runtime.Object
	var admins []string
	seen, total := map[*rbac.Role]bool{}, 0
	for _, e := range d.Policy.Expectations.Shipped {
		// kubeadm binds the accounts of add-ons that a cluster may do without.
		if e.Optional && len(e.Binding.Users) > 0 && !slices.ContainsFunc(group, func(n *denial) bool { return n.cause.Expected.Binding.Ref == e.Binding.Ref }) {
			continue
		}
		lost := d.Policy.Restoration(e)
		if seen[e.Role] && len(lost) > 0 && rbac.IsRole(lost[0]) {
			lost = lost[1:]
		}
		if seen[e.Role] = true; len(lost) > 0 && e.Role.Name == "cluster-admin" {
			admins = append(admins, e.Binding.String())
		}
		objects, total = append(objects, lost...), total+len(lost)
	}
	result := report.Result{
		Key:    report.Key{Check: group[0].Check, Component: report.NoComponent, Target: "stock policy"},
		Status: report.Warning, Reason: report.ReasonDenied,
		Culprit: "Many of the roles and bindings that Kubernetes ships are gone or have changed.",
		Message: fmt.Sprintf("%d of the roles and bindings that Kubernetes ships are gone or have changed, as after a deletion by wildcard.", total),
		Fix: report.Fix{
			Advice:   []string{rbac.WayBackIn, "Then restore the stock policy. Add-ons and people need their own bindings back too, from their manifests:"},
			Commands: []report.Command{reconcile(objects...)},
		},
	}
	if len(admins) > 0 {
		result.Message += " Among them are the bindings to cluster-admin: " + report.Join(admins) + "."
	}
	components := report.GroupBy(group, func(n *denial) string { return n.Component })
	result.Message += fmt.Sprintf("\nThe API server refuses %s to %s.", report.Count(len(group), "request"), report.List(components, func(own []*denial) string { return own[0].Component }))
	return result
}

func grantsFor(group []*denial) []report.Grant {
	var grants []report.Grant
	for _, n := range group {
		grants = append(grants, rbac.GrantsFor(n.Key, n.Denied)...)
	}
	return grants
}

// cautions say where a grant may reach further than the denials call for.
func cautions(group []*denial, grants []report.Grant) []string {
	var lines []string
	if slices.ContainsFunc(group, func(n *denial) bool { return n.Hearsay }) {
		lines = append(lines, "The user and the request come from an event or a log, so make sure that they are the component's own.")
	}
	if slices.ContainsFunc(grants, func(g report.Grant) bool { return g.User == "" && g.Groups[0] == rbac.NodesGroup }) {
		lines = append(lines, "This grants to every node, through the group "+rbac.NodesGroup+", and not only for its own objects.")
	}
	if slices.ContainsFunc(grants, func(g report.Grant) bool {
		_, name, _ := rbac.Subject{User: g.User}.ServiceAccount()
		return name == rbac.DefaultAccount
	}) {
		lines = append(lines, "This grants to a default account, which every pod of its namespace gets unless it names another. Better give the workload an account of its own.")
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
