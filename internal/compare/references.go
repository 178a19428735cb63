package compare

import (
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// missingRoles reports the bindings that would newly refer to a role that does not exist.
func (p *prediction) missingRoles() []report.Result {
	var results []report.Result
	for _, binding := range p.after.Policy.Broken() {
		if old := p.before.Policy.BrokenBinding(binding.Ref); old != nil && old.Role == binding.Role {
			continue
		}
		object := p.locate(bindingID(binding.Ref), roleID(binding.Role))
		advice := fmt.Sprintf("Put %s in the manifests, or take %s out.", binding.Role.AsRole(), binding)
		if role := p.after.Policy.Successor(binding, nil); role != nil {
			advice += fmt.Sprintf(" If %s is meant, bind that under a new name, since a roleRef cannot change.",
				role.AsRole())
		}
		result := report.Result{
			Key:    keyOf(report.CheckBinding, p.ownerOf(binding), binding.String()),
			Status: report.Failing, Reason: report.ReasonRoleMissing, At: object.At,
			Message: fmt.Sprintf("%s: %s would name %s, which would not exist.", object.At, binding, binding.Role.AsRole()),
			Impact:  "It would grant nothing to " + p.subjectsOf(binding) + ".", Fix: report.Advise(advice),
		}
		if old := p.Replaced.Objects[roleID(binding.Role)]; old != nil && old != object {
			result.Message += fmt.Sprintf(" That role was at %s.", old.At)
		}
		results, p.missingRole[result.Target] = append(results, result), result
	}
	return results
}

func (p *prediction) changedRoleRefs() []report.Result {
	var results []report.Result
	for _, object := range p.Applied.Sorted() {
		if object.Binding == nil || p.Applied.Tool.LifecycleOf(object.Meta).Recreated {
			continue
		}
		if old := p.before.Policy.Binding(object.Binding.Ref); old != nil && old.Role != object.Binding.Role {
			results = append(results, report.Result{
				Key:    keyOf(report.CheckBinding, p.ownerOf(object.Binding), "roleRef of "+old.String()),
				Status: report.Failing, Reason: report.ReasonImmutable, At: object.At,
				Message: fmt.Sprintf("%s: the roleRef of %s would change from %s to %s, which the API server refuses.",
					object.At, old, old.Role.AsRole(), object.Binding.Role.AsRole()),
				Impact: "The upgrade stops half-way, and the old role stays bound to " + p.subjectsOf(old) + ".",
				Fix:    advise("Give the binding a new metadata.name, so that it is created and the old one removed."),
			})
		}
	}
	return results
}

func (p *prediction) missingAccounts() []report.Result {
	var results []report.Result
	for _, w := range p.after.Workloads {
		old := p.oldWorkloads[workloadID(w)]
		wasMissing := old != nil && old.Account == w.Account && p.before.LacksAccount(w.User())
		if w.Idle || !p.after.LacksAccount(w.User()) || wasMissing {
			continue
		}
		account := accountID(w.User())
		at := p.locate(workloadID(w), account).At
		results = append(results, report.Result{
			Key:    keyOf(report.CheckDiscovery, p.nameOf(w.User()), "serviceaccount/"+w.Namespace+"/"+w.Account),
			Status: report.Failing, Reason: report.ReasonMissing, At: at,
			Message: fmt.Sprintf("%s: %s would run as %s, which would not exist.", at, w, account),
			Impact:  "It gets no new pods, and the tokens of its running pods are refused.",
			Fix:     advise("Put %s in the manifests, or correct serviceAccountName.", account).And(p.hookAdvice(account)),
		})
	}
	return results
}

// nameOf returns the component or workload that logs in as user, or report.NoComponent.
func (p *prediction) nameOf(user string) string {
	for _, component := range p.after.plan.Components {
		if user != "" && component.Identity != nil && component.Identity.User == user {
			return component.Name
		}
	}
	if workloads := p.newByUser[user]; len(workloads) > 0 {
		return workloads[0].Path()
	}
	return report.NoComponent
}

func (p *prediction) ownerOf(binding *rbac.Binding) string {
	for _, user := range binding.Users {
		if name := p.nameOf(user); name != report.NoComponent {
			return name
		}
	}
	return report.NoComponent
}

func (p *prediction) subjectsOf(binding *rbac.Binding) string {
	if len(binding.Subjects()) == 0 {
		return "no one, as it has no subjects"
	}
	return report.List(binding.Subjects(), p.describe)
}

// describe names who, with the workloads that log in as it.
func (p *prediction) describe(who rbac.Subject) string {
	if who.IsNode() && who.NamesNode() {
		return "every node (group " + rbac.NodesGroup + ")"
	}
	if workloads := p.newByUser[who.User]; len(workloads) > 0 {
		return fmt.Sprintf("%s (%s)", who, report.List(workloads, (*kube.Workload).String))
	}
	return who.String()
}
