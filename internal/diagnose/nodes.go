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

// usualBinding returns the binding that a denied credential depends on, or nil. why is a format string for
// the name of the binding.
func (d *diagnosis) usualBinding(denied report.Denied) (_ *rbac.Binding, why string) {
	who := rbac.Subject(denied.Who)
	switch {
	case needsKubeletBinding(denied):
		return rbac.KubeletClientBinding(),
			"This certificate has no group, so it depends on %s. That binding is gone or has changed."
	case who.NodeName() == "" && d.lacksNodeRole(denied) && !d.isMisnamed(who.User):
		ref := rbac.Ref{Name: "system:node"}
		return &rbac.Binding{Ref: ref, Role: ref, Users: []string{who.User}},
			"The user names no node, so the Node authorizer grants it nothing, and it depends on %s. " +
				"That binding names no subject unless an administrator adds one, and does not grant these requests."
	}
	return nil, ""
}

// needsKubeletBinding reports whether the API server's certificate for calls to
// kubelets is as newer kubeadm issues it: with no group, so that it depends on a binding.
func needsKubeletBinding(denied report.Denied) bool {
	return denied.Holder != nil && len(denied.Who.Groups) == 0 &&
		rbac.KubeletClientBinding().Names(rbac.Subject(denied.Who))
}

// lacksNodeRole reports whether denied is a standard kubelet request, from a kubelet that may not even
// create its Node.
func (d *diagnosis) lacksNodeRole(denied report.Denied) bool {
	return denied.Holder != nil && slices.Contains(denied.Who.Groups, rbac.NodesGroup) &&
		rbac.IsKubeletRequest(denied.Request) &&
		slices.ContainsFunc(d.results, func(r *report.Result) bool {
			other := faultOf[report.Denied](*r)
			return other.Who.User == denied.Who.User && other.Request == report.Request{Verb: "create", Resource: "nodes"}
		})
}

// isMisnamed reports whether a kubelet's user contains the name of its node. Such a user was meant for
// that node alone, and only has the wrong form.
func (d *diagnosis) isMisnamed(user string) bool {
	return slices.ContainsFunc(d.results, func(r *report.Result) bool {
		denied := faultOf[report.Denied](*r)
		node := cmp.Or(denied.Nodes...)
		return denied.Who.User == user && node != "" && strings.Contains(user, node)
	})
}

// causeOnNode returns the cause of a denial without reading the policy, or the zero Cause if none is known.
func (d *diagnosis) causeOnNode(denied report.Denied) rbac.Cause {
	if binding, why := d.usualBinding(denied); binding != nil {
		why = fmt.Sprintf(why, binding)
		return rbac.Cause{Kind: rbac.GrantLost, Binding: binding, Object: binding.String(), Why: why, Summary: why}
	}
	if who := rbac.Subject(denied.Who); d.lacksNodeRole(denied) && who.NodeName() == "" {
		const why = "The user does not start with " + rbac.NodeUserPrefix + ", so the Node authorizer grants it nothing."
		return rbac.Cause{Kind: rbac.Unbound, Object: "identity", Why: why, Summary: why}
	} else if d.lacksNodeRole(denied) {
		const why = "The Node authorizer should allow these requests without any role."
		return rbac.Cause{Kind: rbac.NotRBAC, Why: why, Summary: why}
	}
	return rbac.Cause{}
}

// fixOnNode returns the fix for a cause from causeOnNode. Its commands only create objects, since the
// node scope cannot see the existing ones and must not replace them.
func (d *diagnosis) fixOnNode(denials []*Denial) report.Fix {
	binding := denials[0].Cause.Binding
	if denials[0].Cause.Kind == rbac.Unbound {
		advice := "Issue its certificate again, for the user " + rbac.NodeUserPrefix + "<its Node's name>."
		return report.Advise(advice).And(denials[0].Holder.Reissue)
	} else if binding == nil {
		return report.Advise("Put Node before RBAC in the API server's --authorization-mode or --authorization-config, " +
			"and restart it. A grant of these few requests would not be enough for a kubelet.")
	}
	p := proposal{Edit: rbac.Edit{Bindings: []*rbac.Binding{binding}}, subjects: binding.Subjects(), isExact: true}
	if v := d.gate(p, denials, nil); v.withheld != "" {
		return d.withoutCommand(denials, v.withheld)
	}
	create := func(name string) string {
		return report.NewCommand("kubectl", "create", "clusterrolebinding", name,
			"--clusterrole="+binding.Role.Name, "--user="+binding.Users[0]).Line
	}
	const otherwise = " If that does not help, the role has changed: run check in the cluster scope."
	if needsKubeletBinding(denials[0].Denied) {
		return report.Advise("Create the binding again, under a second name if the first is taken."+otherwise,
			report.Command{Line: create(binding.Name), Otherwise: create(binding.Name + "-restored")})
	}
	fix := report.Advise("As an administrator, bind the stock role to this user alone."+otherwise,
		report.Command{Line: create(rbac.Bind("system-node", "", binding.Role, binding.Subjects()).Name)})
	fix.Cautions = []string{"That role lets every holder of this credential read all Secrets. " +
		"To avoid that, run the Node authorizer, " +
		"and give each kubelet a certificate for the user " + rbac.NodeUserPrefix + "<its Node's name>."}
	return fix
}
