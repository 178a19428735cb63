package review

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/shell"
)

// maxListed bounds the subjects and requests that one message lists.
const maxListed = 8

// Broken is a binding whose role does not exist, with what that means for the
// watched components. It follows from the policy and the plan alone, so every
// check that speaks of the binding gives it the same key.
type Broken struct {
	*rbac.Binding
	policy *rbac.Policy
	// named are the components among its subjects, owners those that it names
	// by user, and hurt those that lack the requests in lost because of it.
	named, owners, hurt []string
	lost                []report.Request
}

// BrokenBindings returns the policy's broken bindings, in order. components
// come from Subjects.
func BrokenBindings(policy *rbac.Policy, components []plan.Component, nodes []string) []*Broken {
	var all []*Broken
	byRef := map[rbac.Ref]*Broken{}
	for _, binding := range policy.Broken() {
		byRef[binding.Ref] = &Broken{Binding: binding, policy: policy}
		all = append(all, byRef[binding.Ref])
	}
	if len(all) == 0 {
		return nil
	}
	if len(nodes) == 0 {
		nodes = []string{report.NodeName}
	}
	for _, component := range components {
		for _, node := range nodes {
			assess(policy, component, node, byRef)
		}
	}
	return all
}

func assess(policy *rbac.Policy, component plan.Component, node string, broken map[rbac.Ref]*Broken) {
	needs := slices.DeleteFunc(slices.Clone(component.Permissions), func(p plan.Permission) bool { return p.Forbidden })
	who := rbac.Subject{User: component.Identity.UserOn(node), Groups: component.Identity.Groups}
	if len(needs) == 0 || !slices.ContainsFunc(policy.Grants(who.LoggedIn()), func(g rbac.Grant) bool { return g.Role == nil }) {
		return
	}
	for _, grant := range policy.Grants(who) {
		if b := broken[grant.Binding]; b != nil {
			b.named = appendNew(b.named, component.Name)
			if slices.Contains(b.Users, who.User) {
				b.owners = appendNew(b.owners, component.Name)
			}
		}
	}
	for _, need := range needs {
		request := need.Request.ForNode(node)
		if cause := Explain(policy, component.Name, who, request); cause.Kind == rbac.RoleMissing {
			b := broken[cause.Binding.Ref]
			b.hurt = appendNew(b.hurt, component.Name)
			if need.Request.NamesNode() {
				request = onAnyNode(need.Request)
			}
			b.lost = appendNew(b.lost, request)
		}
	}
}

// Explain is policy.Explain for a cluster that runs the Node authorizer, where
// no binding is to blame for what that grants.
func Explain(policy *rbac.Policy, component string, who rbac.Subject, request report.Request) rbac.Cause {
	if who.IsNode() && nodeAuthorizerGrants(request) {
		return rbac.Cause{Kind: rbac.NotRBAC, Why: "The Node authorizer should allow this without any role."}
	}
	return policy.Explain(component, who, request)
}

func appendNew[T comparable](list []T, element T) []T {
	if slices.Contains(list, element) {
		return list
	}
	return append(list, element)
}

// Hurts reports whether a watched component lacks a permission because of b.
func (b *Broken) Hurts() bool { return len(b.hurt) > 0 }

// Matters reports whether b concerns nodes, the control plane or a watched component.
func (b *Broken) Matters() bool {
	return b.Hurts() || len(b.named) > 0 || slices.Contains(b.Groups, rbac.NodesGroup) ||
		slices.ContainsFunc(b.Users, rbac.IsControlPlane)
}

// Key is that of b's result. Its component is the one that b hurts or else
// names, if there is just one.
func (b *Broken) Key() report.Key {
	key := report.Key{Check: report.CheckBinding, Component: "rbac", Target: b.String()}
	if len(b.hurt) == 1 {
		key.Component = b.hurt[0]
	} else if len(b.hurt) == 0 && len(b.owners) == 1 {
		key.Component = b.owners[0]
	}
	return key
}

// Result is a warning, which package diagnose raises to the severity of the
// denials that suspect it. gone holds the user names of accounts that do not exist.
func (b *Broken) Result(gone []string) report.Result {
	var subjects, missing []string
	for _, group := range b.Groups {
		subjects = append(subjects, rbac.Subject{Groups: []string{group}}.String())
	}
	for _, user := range b.Users {
		subjects = append(subjects, rbac.Subject{User: user}.String())
		if slices.Contains(gone, user) {
			missing = append(missing, rbac.Subject{User: user}.String())
		}
	}
	result := report.Result{Key: b.Key(), Status: report.Warning, Reason: report.ReasonRoleMissing}
	result.Message = fmt.Sprintf("%s, so it grants nothing to %s.", b.Breakage(), listed(subjects))
	if len(missing) > 0 {
		result.Message += fmt.Sprintf(" Also gone: %s.", listed(missing))
	}

	successor := b.policy.Successor(b.Binding, b.lost)
	if b.Hurts() {
		var lost []string
		for _, request := range b.lost {
			lost = append(lost, request.String())
		}
		result.Message += fmt.Sprintf(" No other binding lets %s %s.", listed(b.hurt), listed(lost))
		if successor != nil {
			result.Message += fmt.Sprintf(" The existing %s would grant that.", successor.AsRole())
		}
	} else {
		// Otherwise the impact is that of the denials.
		result.Impact = "Whatever relied on this binding is refused."
		if successor != nil {
			result.Message += fmt.Sprintf(" The existing %s has a like name.", successor.AsRole())
		}
	}
	result.Fix = b.fix(successor, gone)
	return result
}

func (b *Broken) fix(successor *rbac.Role, gone []string) string {
	words := []string{"kubectl", "delete", "clusterrolebinding/" + b.Name}
	if b.Namespace != "" {
		words = []string{"kubectl", "delete", "rolebinding/" + b.Name, "--namespace=" + b.Namespace}
	}
	remove := shell.Command(words...)
	living := *b.Binding
	living.Users = slices.DeleteFunc(slices.Clone(b.Users), func(user string) bool { return slices.Contains(gone, user) })
	departed := b.policy.Departed(b.Role)

	switch {
	case b.policy.IsStock(b.Binding):
		return rbac.RestartAdvice
	case len(living.Users)+len(living.Groups) == 0:
		return "Restore the role and the accounts from the manifests that installed them, or delete the binding if they were meant to go:\n" + remove
	case successor != nil:
		intro := "A binding's role cannot be changed, so delete the binding and create it anew:\n"
		if !b.Hurts() {
			intro = "Delete the binding. If its subjects should have " + successor.AsRole() + ", create it anew, since its role cannot be changed:\n"
		}
		return intro + remove + "\n" + apply(living.ManifestFor(successor.Ref))
	case b.Hurts() && departed != nil:
		return "Restore the role. These were its rules when it was deleted:\n" + apply(departed.Manifest())
	case b.Hurts():
		return "Restore the role from the manifest that installed it. Until then, this grants what is known to be needed:\n" +
			apply(rbac.RoleFor(b.Role, b.lost).Manifest())
	default:
		return "Restore the role from the manifest that installed it, or delete the binding if nothing needs it:\n" + remove
	}
}

func listed(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}
