package diagnose

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// brokenBinding returns the result about the broken binding that causes these denials.
func (d *diagnosis) brokenBinding(denied []*Denial) report.Result {
	binding := representative(denied).Cause.Binding
	result := report.Result{
		Key:    report.Key{Check: report.CheckBinding, Component: report.NoComponent, Target: binding.String()},
		Status: report.Warning, Reason: report.ReasonRoleMissing,
	}
	// Prefer the result of the binding check. There is none if that check has not run yet, or found too many to list.
	if found := d.broken[result.Target]; found != nil {
		result = *found
	}
	if result.Component == report.NoComponent {
		result.Component = representative(denied).Component
	}
	d.keepKey(&result)
	d.describeBinding(&result, binding)
	if cause := representative(denied).Cause; cause.Expected != nil && !cause.Expected.Lost.IsZero() {
		result.FaultyObject = cause.Summary // It also says when the role was deleted, and what managed it.
	}
	result.Message += fmt.Sprintf("\n%s: %s.", refusedTo(denied), requestsIn(denied))
	if successor := d.Policy.Successor(binding, rbac.RequestsOf(grantsFor(denied))); successor != nil {
		result.Message += fmt.Sprintf(" The existing %s would grant that.", successor.AsRole())
	}
	return result
}

// explainBinding writes the message and fix for a broken binding that causes no denial. Nothing shows that
// its subjects need anything, so only a stock role is restored by a command.
func (d *diagnosis) explainBinding(result *report.Result, restoredBy map[rbac.Ref]*report.Result) {
	defer d.accept(result)
	d.keepKey(result)
	result.Impact = "Whatever relied on this binding is refused."
	result.Fix = report.Advise("Restore the role from the manifest that installed it, " +
		"or delete the binding if nothing needs it.")
	fault := faultOf[report.BrokenBinding](*result)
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
		result.Message += fmt.Sprintf(" The existing %s has a similar name.", successor.AsRole())
		result.Fix.Advice = append(result.Fix.Advice,
			"There is no command, since a similar name does not show that the binding's subjects should hold that role.")
	}
	for _, e := range d.Policy.Expectations.Shipped {
		if e.Binding.Ref == binding.Ref && e.Role.Ref == binding.Role {
			p := proposal{
				Edit: d.Policy.Restore(e, nil, nil), advice: "Restore the role as Kubernetes ships it:",
				subjects: e.Binding.Subjects(), restores: []*rbac.Expected{e},
			}
			if v := d.gate(p, nil, nil); v.withheld == "" {
				result.Fix = p.fix(v)
			}
		}
	}
}

func (d *diagnosis) describeBinding(result *report.Result, binding *rbac.Binding) {
	result.FaultyObject = binding.DescribeBroken() + "."
	subjects := report.List(binding.Subjects(), rbac.Subject.String)
	result.Message = fmt.Sprintf("%s, so it grants nothing to %s.", binding.DescribeBroken(), subjects)
	if gone := d.goneAccounts(binding); len(gone) > 0 {
		describe := func(user string) string { return rbac.Subject{User: user}.String() }
		result.Message += " Also gone: " + report.List(gone, describe) + "."
	}
}

func (d *diagnosis) goneAccounts(binding *rbac.Binding) []string {
	if found := d.broken[binding.String()]; found != nil {
		return faultOf[report.BrokenBinding](*found).GoneAccounts
	}
	return nil
}

// namesOnly reports whether each subject of binding is gone, or matches one of the denied identities.
func (d *diagnosis) namesOnly(binding *rbac.Binding, denied []*Denial) bool {
	return report.Every(binding.Subjects(), func(who rbac.Subject) bool {
		return slices.Contains(d.goneAccounts(binding), who.User) || slices.ContainsFunc(denied, func(n *Denial) bool {
			return slices.ContainsFunc(binding.NamesOf(n.Identity()), who.Is)
		})
	})
}

// keepKey gives the result about a role or binding the key of its open problem, if it has one. The alert's
// labels then stay the same when the affected components change.
func (d *diagnosis) keepKey(result *report.Result) {
	for _, earlier := range d.Earlier {
		if earlier.Check == result.Check && earlier.Target == result.Target {
			result.Key = earlier
		}
	}
}
