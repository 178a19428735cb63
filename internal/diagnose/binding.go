package diagnose

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// brokenBinding returns the result about the binding that denied blame, under the key that it keeps.
func (d *diagnosis) brokenBinding(denied []*Denial) report.Result {
	binding := chief(denied).Cause.Binding
	result := report.Result{
		Key:    report.Key{Check: report.CheckBinding, Component: report.NoComponent, Target: binding.String()},
		Status: report.Warning, Reason: report.ReasonRoleMissing,
	}
	// The binding check may have yet to see it, or have too many to show.
	if found := d.broken[result.Target]; found != nil {
		result = *found
	}
	if result.Component == report.NoComponent {
		result.Component = chief(denied).Component
	}
	d.keepKey(&result)
	d.describeBinding(&result, binding)
	if cause := chief(denied).Cause; cause.Expected != nil && !cause.Expected.Lost.IsZero() {
		result.FaultyObject = cause.Summary // It adds when the role went, and whose it was.
	}
	result.Message += fmt.Sprintf("\n%s: %s.", refusedTo(denied), requestsIn(denied))
	if successor := d.Policy.Successor(binding, rbac.RequestsOf(grantsFor(denied))); successor != nil {
		result.Message += fmt.Sprintf(" The existing %s would grant that.", successor.AsRole())
	}
	return result
}

// explainBinding words a broken binding that explains no denial. Nothing shows that
// its subjects need anything, so only a stock role is restored by a command.
func (d *diagnosis) explainBinding(result *report.Result, restoredBy map[rbac.Ref]*report.Result) {
	defer d.accept(result)
	d.keepKey(result)
	result.Impact = "Whatever relied on this binding is refused."
	result.Fix = report.Advise("Restore the role from the manifest that installed it, or delete the binding if nothing needs it.")
	fault, _ := report.FaultOf[report.BrokenBinding](*result)
	binding := d.Policy.BrokenBinding(rbac.Ref{Namespace: fault.Namespace, Name: fault.Name})
	if binding == nil {
		return
	}
	d.describeBinding(result, binding)
	if cause := restoredBy[binding.Role]; cause != nil {
		d.causes[result], result.Fix = cause, seeCause(cause)
		return
	}
	if successor := d.Policy.Successor(binding, nil); successor != nil {
		result.Message += fmt.Sprintf(" The existing %s has a like name.", successor.AsRole())
		result.Fix.Advice = append(result.Fix.Advice, "There is no command, since a like name does not show that its subjects should hold that role.")
	}
	for _, e := range d.Policy.Expectations.Shipped {
		if e.Binding.Ref == binding.Ref && e.Role.Ref == binding.Role {
			p := proposal{Edit: d.Policy.Restore(e, nil, nil), advice: "Restore the role as Kubernetes ships it:", restores: []*rbac.Expected{e}}
			p.subjects = e.Binding.Subjects()
			if v := d.gate(p, nil, nil); v.withheld == "" {
				result.Fix = p.fix(v)
			}
		}
	}
}

func (d *diagnosis) describeBinding(result *report.Result, binding *rbac.Binding) {
	result.FaultyObject = binding.DescribeBroken() + "."
	result.Message = fmt.Sprintf("%s, so it grants nothing to %s.", binding.DescribeBroken(), report.List(binding.Subjects(), rbac.Subject.String))
	if gone := d.goneAccounts(binding); len(gone) > 0 {
		result.Message += " Also gone: " + report.List(gone, func(user string) string { return rbac.Subject{User: user}.String() }) + "."
	}
}

func (d *diagnosis) goneAccounts(binding *rbac.Binding) []string {
	var fault report.BrokenBinding
	if found := d.broken[binding.String()]; found != nil {
		fault, _ = report.FaultOf[report.BrokenBinding](*found)
	}
	return fault.GoneAccounts
}

// namesOnly reports whether each subject of binding is gone, or stands for one of the denied.
func (d *diagnosis) namesOnly(binding *rbac.Binding, denied []*Denial) bool {
	return !slices.ContainsFunc(binding.Subjects(), func(who rbac.Subject) bool {
		return !slices.Contains(d.goneAccounts(binding), who.User) && !slices.ContainsFunc(denied, func(n *Denial) bool {
			return slices.ContainsFunc(binding.NamesOf(n.Identity()), who.Is)
		})
	})
}

// keepKey leaves a role or binding with the component that it has had since it
// broke, whomever it hurts by now.
func (d *diagnosis) keepKey(result *report.Result) {
	for _, earlier := range d.Earlier {
		if earlier.Check == result.Check && earlier.Target == result.Target {
			result.Key = earlier
		}
	}
}
