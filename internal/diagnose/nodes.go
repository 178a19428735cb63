package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// This file has the causes that the node scope can name, though it reads no role or binding.

// usualBinding returns the binding that a denied credential rests on, with why, or nil.
func (d *diagnosis) usualBinding(denied report.Denied) (binding *rbac.Binding, why string) {
	who := rbac.Subject(denied.Who)
	switch {
	case restsOnKubeletBinding(denied):
		return rbac.KubeletClientBinding(), "This certificate has no group, so it rests on %s. That is gone or has changed."
	case who.NodeName() == "" && d.lacksNodeRole(denied) && !d.isMisnamed(who.User):
		binding = &rbac.Binding{Ref: rbac.Ref{Name: "system:node"}, Role: rbac.Ref{Name: "system:node"}, Users: []string{who.User}}
		return binding, "Its user names no node, so the Node authorizer grants it nothing, and it rests on %s. " +
			"That names no subject unless an administrator adds one, and does not give it these."
	}
	return nil, ""
}

// restsOnKubeletBinding reports whether the API server's certificate for calls to
// kubelets is as newer kubeadm issues it: with no group, so that only a binding empowers it.
func restsOnKubeletBinding(denied report.Denied) bool {
	return denied.Holder != nil && len(denied.Who.Groups) == 0 && rbac.KubeletClientBinding().Names(rbac.Subject(denied.Who))
}

// lacksNodeRole reports whether denied is a kubelet's own request, of a kubelet that may not even register.
func (d *diagnosis) lacksNodeRole(denied report.Denied) bool {
	return denied.Holder != nil && slices.Contains(denied.Who.Groups, rbac.NodesGroup) && rbac.IsKubeletRequest(denied.Request) &&
		slices.ContainsFunc(d.results, func(r *report.Result) bool {
			other, _ := report.FaultOf[report.Denied](*r)
			return other.Who.User == denied.Who.User && other.Request == report.Request{Verb: "create", Resource: "nodes"}
		})
}

// isMisnamed reports whether a kubelet's user was meant to be its node's own, and so is shared with no other.
func (d *diagnosis) isMisnamed(user string) bool {
	return slices.ContainsFunc(d.results, func(r *report.Result) bool {
		denied, _ := report.FaultOf[report.Denied](*r)
		node := cmp.Or(denied.Nodes...)
		return denied.Who.User == user && node != "" && strings.Contains(user, node)
	})
}

// causeOnNode is zero if nothing is known.
func (d *diagnosis) causeOnNode(denied report.Denied) rbac.Cause {
	if binding, why := d.usualBinding(denied); binding != nil {
		why = fmt.Sprintf(why, binding)
		return rbac.Cause{Kind: rbac.GrantLost, Binding: binding, Object: binding.String(), Why: why, Summary: why}
	}
	if who := rbac.Subject(denied.Who); d.lacksNodeRole(denied) && who.NodeName() == "" {
		const why = "Its user does not start with " + rbac.NodeUserPrefix + ", so the Node authorizer grants it nothing."
		return rbac.Cause{Kind: rbac.Unbound, Object: "identity", Why: why, Summary: why}
	} else if d.lacksNodeRole(denied) {
		const why = "The Node authorizer should allow these without any role."
		return rbac.Cause{Kind: rbac.NotRBAC, Why: why, Summary: why}
	}
	return rbac.Cause{}
}

// remedyOnNode only creates, since what exists cannot be seen and must not be replaced.
func (d *diagnosis) remedyOnNode(denials []*Denial) report.Fix {
	binding := denials[0].Cause.Binding
	if denials[0].Cause.Kind == rbac.Unbound {
		return report.Advise("Issue its certificate again, for the user " + rbac.NodeUserPrefix + "<its Node's name>.").And(denials[0].Holder.Reissue)
	} else if binding == nil {
		return report.Advise("Put Node before RBAC in the API server's --authorization-mode or --authorization-config, and restart it. " +
			"A grant of these few requests would not be enough for a kubelet.")
	}
	p := proposal{Edit: rbac.Edit{Bindings: []*rbac.Binding{binding}}, subjects: binding.Subjects(), isExact: true}
	if v := d.gate(p, denials, nil); v.withheld != "" {
		return d.withoutCommand(denials, v.withheld)
	}
	create := func(name string) string {
		return report.NewCommand("kubectl", "create", "clusterrolebinding", name, "--clusterrole="+binding.Role.Name, "--user="+binding.Users[0]).Line
	}
	const otherwise = " If that does not help, its role has changed: run check in the cluster scope."
	if restsOnKubeletBinding(denials[0].Denied) {
		return report.Advise("Make the binding again, under a second name if the first is taken."+otherwise,
			report.Command{Line: create(binding.Name), Otherwise: create(binding.Name + "-restored")})
	}
	fix := report.Advise("As an administrator, bind the stock role to this user alone."+otherwise,
		report.Command{Line: create(rbac.Bind("system-node", "", binding.Role, binding.Subjects()).Name)})
	fix.Cautions = []string{"That role lets every holder of this credential read all Secrets. To do without it, run the Node authorizer, " +
		"and give each kubelet a certificate for the user " + rbac.NodeUserPrefix + "<its Node's name>."}
	return fix
}
