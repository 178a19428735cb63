package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// proposal is an edit that would end some denials. Only the gate makes it a command.
type proposal struct {
	rbac.Edit
	advice   string
	cautions []string
	// subjects are those that have the problem, as bindings name them.
	subjects []rbac.Subject
	// restores are the grants that it brings back. Their roles may reach others.
	restores []*rbac.Expected
	// isExact is set if its roles were made from the denied requests.
	isExact bool
}

// verdict is what the gate says of a proposal.
type verdict struct {
	// withheld completes "There is no command, since …", and is empty if it passes.
	withheld string
	// reached are the subjects that gain without having the problem.
	reached []rbac.Subject
	// mended are the denials that it ends.
	mended map[*Denial]bool
}

// gate applies p to the present policy in memory, and passes it only if it ends the
// denials and does no harm. bystanders are further denials that it may happen to end.
func (d *diagnosis) gate(p proposal, denials, bystanders []*Denial) verdict {
	guards := d.guards(denials)
	var identities []rbac.Subject
	for _, n := range slices.Concat(denials, bystanders) {
		identities = append(identities, n.Identity())
	}
	for _, g := range guards {
		identities = append(identities, g.who)
	}
	// Without a policy, only objects under new names are proposed.
	diff := cmp.Or(d.Policy, rbac.NewPolicy(nil, nil)).Preview(p.Edit, distinct(identities, rbac.Subject.String, nil))
	withheld := func(format string, args ...any) verdict { return verdict{withheld: fmt.Sprintf(format, args...)} }
	if losses := diff.Losses(); len(losses) > 0 {
		return withheld("%s would lose what %s grants", losses[0].Who, losses[0].Binding)
	}
	v := verdict{mended: map[*Denial]bool{}}
	for _, gain := range diff.Gains() {
		request, way := d.escalation(p, denials, gain)
		switch {
		case gain.IsExposure() && d.isPlatform(gain.Binding.Namespace):
			return withheld("it would let everyone in %s escalate", gain.Who)
		case gain.Who.IsForPeopleOrJoining() && !d.mayGainAgain(gain, denials):
			return withheld("%s may have lost this on purpose, as hardening, and the exporter never saw it hold it", gain.Who)
		case slices.ContainsFunc(p.subjects, gain.Who.Is) && way != "":
			return withheld("%s could escalate through %s, and %s", gain.Who, request, way)
		case slices.ContainsFunc(p.subjects, gain.Who.Is):
		case len(p.restores) == 0 || d.Policy.Binding(gain.Binding.Ref) == nil || !d.Policy.Binding(gain.Binding.Ref).Names(gain.Who):
			return withheld("%s would gain too", gain.Who)
		default:
			v.reached = append(v.reached, gain.Who)
		}
	}
	for _, g := range guards {
		if diff.After.Allows(g.who, g.request) && !diff.Before.Allows(g.who, g.request) {
			return withheld("it would let %s %s, which %s", g.who, g.request, g.why)
		}
	}
	// Trying each of very many requests against as many rules would take minutes.
	isExact := p.isExact && !slices.ContainsFunc(p.Bindings, func(b *rbac.Binding) bool { return diff.After.Binding(b.Ref) != b })
	for _, n := range denials {
		if diff.Before.Allows(n.Identity(), n.Asked()) || (!isExact && !diff.After.Allows(n.Identity(), n.Asked())) {
			return withheld("no role would end the refusal of %s", n.Asked())
		}
		v.mended[n] = true
	}
	for _, n := range bystanders {
		v.mended[n] = v.mended[n] || diff.After.Allows(n.Identity(), n.Asked())
	}
	v.reached = distinct(v.reached, rbac.Subject.String, nil)
	return v
}

func (v verdict) mends(n *Denial) bool { return v.mended[n] }

func (d *diagnosis) isPlatform(namespace string) bool {
	return d.Policy == nil || d.Policy.Expectations.IsPlatform(namespace)
}

// escalation returns a request of gain that lets its holder escalate, and that no
// evidence stronger than a log's stands behind.
func (d *diagnosis) escalation(p proposal, denials []*Denial, gain rbac.Change) (request report.Request, way string) {
	var backed []rbacv1.PolicyRule
	for _, e := range p.restores {
		backed = append(backed, e.Rules()...)
	}
	// What is declared may escalate, and a likely role may hold more than a profile lists.
	if len(p.restores) == 0 && !slices.ContainsFunc(denials, func(n *Denial) bool { return n.Evidence == report.Refused }) {
		return request, ""
	}
	for _, rule := range rbac.Subtract(gain.Rules, backed) {
		if request, way = rbac.EscalationIn(rule); way != "" {
			request.Namespace = gain.Binding.Namespace
			break
		}
	}
	return request, way
}

// mayGainAgain reports whether one of kubeadm's subjects for people or for joining may have a gain.
func (d *diagnosis) mayGainAgain(gain rbac.Change, denials []*Denial) bool {
	wasSeen := !slices.ContainsFunc(denials, func(n *Denial) bool { return n.Evidence != report.Seen })
	if d.Policy == nil {
		return wasSeen
	}
	expected := d.Policy.Expectations
	// Nodes need kubeadm's settings too, through the same bindings.
	isShared := slices.ContainsFunc(expected.Shipped, func(e *rbac.Expected) bool {
		return e.Binding.Ref == gain.Binding.Ref && !e.IsForPeopleOrJoining()
	})
	live := d.Policy.Binding(gain.Binding.Ref)
	return wasSeen || isShared || expected.Had[gain.Binding.Ref] || (live != nil && live.Names(gain.Who))
}

// guard is a request that no command may allow.
type guard struct {
	who     rbac.Subject
	request report.Request
	why     string
}

// guards returns what is forbidden or accepted, and so must stay refused.
func (d *diagnosis) guards(denials []*Denial) []guard {
	var guards []guard
	node := report.NodeName
	if len(denials) > 0 {
		node = cmp.Or(denials[0].Nodes[0], node)
	}
	for _, component := range d.Components {
		who := component.Identity.Who()
		// Only its credential may tell who a component is.
		if i := slices.IndexFunc(denials, func(n *Denial) bool { return n.Component == component.Name }); i >= 0 {
			who = rbac.Subject(denials[i].Who)
		}
		for _, p := range component.Permissions {
			if p.Forbidden && who.IsKnown() {
				guards = append(guards, guard{who.OnNode(node), p.Request.ForNode(node), "is forbidden to it"})
			}
		}
	}
	for _, n := range d.accepted {
		guards = append(guards, guard{n.Identity(), n.Asked(), "is accepted as refused"})
	}
	if len(d.Accept) == 0 {
		return guards
	}
	// Of a large loss, only some requests were reviewed.
	for _, n := range distinct(slices.Clone(denials), (*Denial).lostBy, nil) {
		for _, request := range d.lostRequests(n) {
			key := report.Key{Check: n.Check, Component: n.Component, Target: request.String()}
			if d.acceptance(report.Result{Key: key, Reason: report.ReasonDenied}) >= 0 {
				guards = append(guards, guard{n.Identity(), request, "is accepted as refused"})
			}
		}
	}
	return guards
}

// fix returns a proposal that has passed the gate as a command.
func (p proposal) fix(v verdict) report.Fix {
	fix := report.Fix{Advice: []string{p.advice}, Cautions: p.cautions}
	if len(v.reached) > 0 {
		fix.Cautions = append(fix.Cautions, "Through their own bindings, these gain too: "+report.List(v.reached, rbac.Subject.String)+".")
	}
	switch b := p.Delete; {
	case b != nil && b.Namespace == "":
		fix.Commands = []report.Command{report.Words("kubectl", "delete", "clusterrolebinding/"+b.Name)}
	case b != nil:
		fix.Commands = []report.Command{report.Words("kubectl", "delete", "rolebinding/"+b.Name, "--namespace="+b.Namespace)}
	}
	command := report.Words("kubectl", "apply", "-f", "-")
	if p.Reconcile {
		command = report.Words("kubectl", "auth", "reconcile", "-f", "-")
	}
	fix.Commands = append(fix.Commands, command.With(p.Objects()...))
	return fix
}

// listGrants has what would end each denial, and marks those that the gate withholds.
func (d *diagnosis) listGrants() {
	for _, result := range d.results {
		denied, ok := report.FaultOf[report.Denied](*result)
		if !ok {
			continue
		}
		denials, withheld := []*Denial{{Result: result, Denied: denied}}, unvouched
		if denied.Evidence != report.Guessed && rbac.Subject(denied.Who).IsKnown() {
			withheld = d.gate(granting(denials, grantsFor(denials)), denials, nil).withheld
		}
		for _, grant := range grantsFor(denials) {
			grant.Withheld = withheld
			d.grants = append(d.grants, grant)
		}
	}
}
