package needs

import (
	"cmp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// addOutsider adds what a person or a pipeline has lost.
func (b *builder) addOutsider(o cluster.Outsider) {
	component := b.componentOfOutsider(o.Who)
	losses := slices.DeleteFunc(slices.Clone(o.Losses), func(l cluster.Loss) bool {
		return b.platform.Forbids(l.Grant, o.Who)
	})
	if len(losses) == 0 || slices.Contains(b.platform.Disabled, component.Name) {
		return
	}
	// A provider has ways in that no binding shows.
	isLockout := o.LockedOut && b.platform.Provider == ""
	for i := range losses {
		if isLockout && losses[i].ManagesAccess() {
			losses[i].Standing = cluster.Harmful
		}
	}
	impact := cmp.Or(component.Impact, ImpactOnOutsider(o.Who, isLockout))
	if quiet := b.addLosses(component, o.Who, losses, impact); quiet != "" {
		b.skipLosses(component, "It has lost these, which seems to have been meant: "+quiet+".")
	}
}

// componentOfOutsider returns the planned component that logs in as who, or else one that is named after it.
func (b *builder) componentOfOutsider(who rbac.Subject) plan.Component {
	for _, planned := range b.platform.Components {
		if planned.Identity.Who().Is(who) && !planned.OnlyForbids() {
			return planned
		}
	}
	component := plan.Component{
		Name: who.String(), Identity: &plan.Identity{User: who.User, Groups: who.Groups, Method: report.MethodSubject},
	}
	if namespace, name, isAccount := who.ServiceAccount(); isAccount {
		component.Name = namespace + "/" + name
	}
	return component
}

// ImpactOnOutsider says what it means that who has lost a grant.
func ImpactOnOutsider(who rbac.Subject, isLockout bool) string {
	impact := "Its members are locked out of what this grant gave them."
	switch {
	case !who.IsPerson():
		return "No workload in sight runs as this account. What else uses it, such as a pipeline, is refused."
	case who.User != "":
		impact = "This user is locked out of what this grant gave."
	case who.Groups[0] == rbac.KubeadmAdmins:
		impact = "kubeadm and every copy of admin.conf are refused, and kubectl logs and exec may be too."
	}
	if isLockout {
		impact += " No binding is left that gives an administrator a way in."
	}
	return impact
}
