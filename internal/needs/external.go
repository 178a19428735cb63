package needs

import (
	"cmp"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// addExternalUser adds what a person or a pipeline has lost.
func (b *builder) addExternalUser(o cluster.ExternalUser) {
	component := b.componentOfExternalUser(o.Who)
	losses := slices.DeleteFunc(slices.Clone(o.Losses), func(l cluster.Loss) bool {
		return b.platform.Forbids(l.Grant, o.Who)
	})
	if slices.Contains(b.platform.Disabled, component.Name) {
		return
	}
	if o.Missing {
		b.addDeletedAccount(component, o.Who)
		return
	}
	// On a managed cluster, the provider can give access that no binding shows.
	isLockout := o.LockedOut && b.platform.Provider == ""
	for i := range losses {
		if isLockout && losses[i].ManagesAccess() {
			losses[i].Level = cluster.Harmful
		}
	}
	need := plan.Permission{Impact: cmp.Or(component.Impact, ImpactOnExternalUser(o.Who, isLockout))}
	if slices.ContainsFunc(losses, func(l cluster.Loss) bool { return l.IsAdministrative() }) {
		need.NoCommand = b.whyNotAdministrator(o.Who)
	}
	if quiet := b.addLosses(component, o.Who, losses, need); quiet != "" {
		b.skipLosses(component, "This subject has lost these permissions, probably on purpose: "+quiet+".")
	}
}

// whyNotAdministrator says why no command may make who an administrator again. It returns "" if a command may.
func (b *builder) whyNotAdministrator(who rbac.Subject) string {
	switch namespace, name, isAccount := who.ServiceAccount(); {
	case who.User == "", b.platform.Watch.Declares(who):
		return ""
	case !isAccount:
		return "removing a person is routine, and nothing shows that this was a mistake"
	case name == rbac.DefaultAccount, !b.platform.Trusts(namespace):
		return "whoever can start a pod in " + namespace + " would be an administrator, " +
			"and the configuration does not declare this account"
	}
	return ""
}

// addDeletedAccount reports a deleted service account that was used from outside the cluster, and whose
// bindings remain.
func (b *builder) addDeletedAccount(component plan.Component, who rbac.Subject) {
	ref := accountRef(who.User)
	result := ref.Missing(accountKey(component.Name, ref))
	result.Message = ref.String() + " has been deleted, and its bindings are left."
	result.Impact = cmp.Or(component.Impact, "External clients of this account, such as pipelines, get 401.")
	result.Fix = report.Advise("If the account is still needed, create it again and issue a new token, " +
		"since its old tokens stay invalid. Otherwise delete its bindings.")
	if !b.platform.Watch.Declares(who) {
		result.Status = report.Warning
	}
	b.Results = append(b.Results, result)
}

// componentOfExternalUser returns the planned component that logs in as who, or else one that is named after it.
func (b *builder) componentOfExternalUser(who rbac.Subject) plan.Component {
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

// ImpactOnExternalUser returns the impact of a lost grant on who. isLockout is set if no administrator has
// access left.
func ImpactOnExternalUser(who rbac.Subject, isLockout bool) string {
	impact := "The members of this group are locked out of what this grant gave them."
	switch {
	case !who.IsPerson():
		return "No known workload runs as this account. Any other client that uses it, such as a pipeline, is refused."
	case who.User != "":
		impact = "This user is locked out of what this grant gave."
	case who.Groups[0] == rbac.KubeadmAdmins:
		impact = "kubeadm and every copy of admin.conf are refused, and kubectl logs and exec may be too."
	}
	if isLockout {
		impact += " No binding is left that gives an administrator access."
	}
	return impact
}
