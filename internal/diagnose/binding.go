package diagnose

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// explainBinding words the result about a binding whose role does not exist, and
// which has cost its subjects the denied requests. found is the binding check's
// result, or nil if that check has yet to see it, or has too many to show.
func (d *diagnosis) explainBinding(binding *rbac.Binding, found *report.Result, denied []*denial) *report.Result {
	if found == nil {
		found = &report.Result{
			Key:    report.Key{Check: report.CheckBinding, Component: report.NoComponent, Target: binding.String()},
			Status: report.Warning, Reason: report.ReasonRoleMissing,
		}
		d.results = append(d.results, found)
	}
	if found.Component == report.NoComponent && len(denied) > 0 {
		found.Component = denied[0].Component
	}
	d.keepKey(found)

	fault, _ := report.FaultOf[report.BrokenBinding](*found)
	grants := grantsFor(denied)
	lost := rbac.RequestsOf(grants)
	isKnown := len(denied) > 0 && !slices.ContainsFunc(denied, func(n *denial) bool { return n.cause.Expected == nil })
	successor := d.Policy.Successor(binding, lost)
	found.Culprit = binding.Breakage() + "."
	found.Message = fmt.Sprintf("%s, so it grants nothing to %s.", binding.Breakage(), report.List(binding.Subjects(), rbac.Subject.String))
	if len(fault.GoneAccounts) > 0 {
		found.Message += " Also gone: " + report.List(fault.GoneAccounts, func(user string) string { return rbac.Subject{User: user}.String() }) + "."
	}
	if len(denied) > 0 {
		found.Message += fmt.Sprintf("\n%s: %s.", refusedTo(denied), requestsIn(denied))
	} else {
		found.Impact = "Whatever relied on this binding is refused."
	}
	if successor != nil && len(denied) > 0 {
		found.Message += fmt.Sprintf(" The existing %s would grant that.", successor.AsRole())
	} else if successor != nil {
		found.Message += fmt.Sprintf(" The existing %s has a like name.", successor.AsRole())
	}
	if found.Fix = d.mendBinding(binding, successor, lost, fault.GoneAccounts); isKnown {
		found.Fix = d.restore(denied)
	} else if keeper := binding.ManagedBy(); keeper != "" {
		found.Fix.Cautions = []string{undoneBy(keeper)}
	}
	if slices.ContainsFunc(denied, func(n *denial) bool { return n.Hearsay }) {
		found.Fix.Cautions = append(found.Fix.Cautions, cautions(denied, nil)...)
	}
	d.accept(found)
	return found
}

// keepKey leaves a binding with the component that it has had since it broke,
// whomever it hurts by now.
func (d *diagnosis) keepKey(result *report.Result) {
	for _, earlier := range d.Earlier {
		if earlier.Check == result.Check && earlier.Target == result.Target {
			result.Key = earlier.Key
		}
	}
}

func (d *diagnosis) mendBinding(binding *rbac.Binding, successor *rbac.Role, lost []report.Request, gone []string) report.Fix {
	remove := report.Words("kubectl", "delete", "clusterrolebinding/"+binding.Name)
	if binding.Namespace != "" {
		remove = report.Words("kubectl", "delete", "rolebinding/"+binding.Name, "--namespace="+binding.Namespace)
	}
	living := *binding
	living.Users = slices.DeleteFunc(slices.Clone(binding.Users), func(user string) bool { return slices.Contains(gone, user) })
	shipped := slices.IndexFunc(d.Policy.Expectations.Shipped, func(e *rbac.Expected) bool { return e.Role.Ref == binding.Role })
	switch departed := d.Policy.Departed(binding.Role); {
	case len(lost) > 0 && departed != nil:
		return report.Advise("Restore the role. These were its rules when it was deleted:", reconcile(departed.Object()))
	case shipped >= 0:
		return report.Advise("Restore the role as Kubernetes ships it:", reconcile(d.Policy.Expectations.Shipped[shipped].Role.Object()))
	case len(living.Subjects()) == 0:
		return report.Advise("Restore the role and the accounts from the manifests that installed them, or delete the binding if they were meant to go:", remove)
	case successor != nil && len(lost) > 0:
		return report.Advise("A binding's role cannot be changed, so delete the binding and create it anew:", remove, apply(living.ObjectFor(successor.Ref)))
	case successor != nil:
		return report.Advise("Delete the binding. If its subjects should have "+successor.AsRole()+", create it anew, since its role cannot be changed:",
			remove, apply(living.ObjectFor(successor.Ref)))
	case len(lost) > 0:
		return report.Advise("Restore the role from the manifest that installed it. Until then, this grants just the requests that are known:",
			reconcile(rbac.RoleFor(binding.Role, lost).Object()))
	default:
		return report.Advise("Restore the role from the manifest that installed it, or delete the binding if nothing needs it:", remove)
	}
}
