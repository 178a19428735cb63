package diagnose

import (
	"cmp"
	"fmt"
	"slices"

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
	// restores are the grants that the edit restores. Their roles may be bound to other subjects too.
	restores []*rbac.Expected
	// isExact is set if the edit's roles were made from the denied requests.
	isExact bool
	// isLikely is set if the edit binds a role with a likely name, which may allow more than is known to be needed.
	isLikely bool
}

// verdict is what the gate says of a proposal.
type verdict struct {
	// withheld completes "There is no command, since …". It is empty if the proposal passes.
	withheld string
	// reached names the subjects that gain without having the problem.
	reached string
	// fixed are the denials that the proposal ends.
	fixed map[*Denial]bool
}

// gate applies p to the present policy in memory, and passes it only if it ends the denials and does no
// harm. others are further denials, which p may also end but does not have to.
func (d *diagnosis) gate(p proposal, denials, others []*Denial) verdict {
	guards := d.guards(denials)
	var identities []rbac.Subject
	for _, n := range slices.Concat(denials, others) {
		identities = append(identities, n.Identity())
	}
	for _, g := range guards {
		identities = append(identities, g.who)
	}
	identities = report.Distinct(identities, rbac.Subject.String, nil)
	// Without a policy, only objects under new names are proposed.
	diff := cmp.Or(d.Policy, rbac.NewPolicy(nil, nil)).Preview(p.Edit, identities)
	withheld := func(format string, args ...any) verdict { return verdict{withheld: fmt.Sprintf(format, args...)} }
	if losses := diff.Losses(); len(losses) > 0 {
		return withheld("%s would lose what %s grants", losses[0].Who, losses[0].Binding)
	}
	if i := slices.IndexFunc(denials, d.mayBeHardening); i >= 0 {
		return withheld(hardening, denials[i].Cause.Expected.Binding.Subjects()[0])
	}
	if i := slices.IndexFunc(denials, func(n *Denial) bool { return n.NoCommand != "" }); i >= 0 {
		return withheld("%s", denials[i].NoCommand)
	}
	if role := d.growsElsewhere(p); role != "" {
		return withheld("another fix would give %s more than it had for this subject", role)
	}
	check := d.newGainCheck(p, denials)
	var reached []rbac.Change
	for _, gain := range diff.Gains() {
		if why := check.objection(gain); why != "" {
			return verdict{withheld: why}
		} else if !check.hasProblem(gain.Who) {
			reached = append(reached, gain)
		}
	}
	v := verdict{fixed: map[*Denial]bool{}, reached: d.nameReached(reached)}
	for _, g := range guards {
		if diff.After.Allows(g.who, g.request) && !diff.Before.Allows(g.who, g.request) {
			return withheld("the fix would let %s %s, which %s", g.who, g.request, g.why)
		}
	}
	// An exact edit whose bindings are applied unchanged allows its requests by construction. Testing each of
	// very many requests against as many rules would take minutes.
	isExact := p.isExact && report.Every(p.Bindings, func(b *rbac.Binding) bool { return diff.After.Binding(b.Ref) == b })
	for _, n := range denials {
		if diff.Before.Allows(n.Identity(), n.Asked()) || (!isExact && !diff.After.Allows(n.Identity(), n.Asked())) {
			return withheld("no role would end the refusal of %s", n.Asked())
		}
		v.fixed[n] = true
	}
	for _, n := range others {
		v.fixed[n] = v.fixed[n] || diff.After.Allows(n.Identity(), n.Asked())
	}
	return v
}

func (v verdict) ends(n *Denial) bool { return v.fixed[n] }

func (d *diagnosis) isPlatform(namespace string) bool {
	return d.Policy == nil || d.Policy.Expectations.IsPlatform(namespace)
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
		// A component's identity may be known only from its credential, which the denial has.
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
	// Only some requests of a large loss were reviewed, so look for accepted ones among the rest too.
	for _, n := range report.Distinct(slices.Clone(denials), (*Denial).lossKey, nil) {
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
	if v.reached != "" {
		fix.Cautions = append(fix.Cautions, "Through their own bindings, these gain too: "+v.reached+".")
	}
	switch b := p.Delete; {
	case b != nil && b.Namespace == "":
		fix.Commands = []report.Command{report.NewCommand("kubectl", "delete", "clusterrolebinding/"+b.Name)}
	case b != nil:
		fix.Commands = []report.Command{
			report.NewCommand("kubectl", "delete", "rolebinding/"+b.Name, "--namespace="+b.Namespace),
		}
	}
	command := report.NewCommand("kubectl", "apply", "-f", "-")
	if p.Reconcile {
		command = report.NewCommand("kubectl", "auth", "reconcile", "-f", "-")
	}
	fix.Commands = append(fix.Commands, command.With(p.Objects()...))
	return fix
}

// listGrants records the grants that would end each denial, and marks those that the gate withholds.
func (d *diagnosis) listGrants() {
	for _, result := range d.results {
		denied, ok := report.FaultOf[report.Denied](*result)
		if !ok {
			continue
		}
		denials := []*Denial{cmp.Or(d.denials[result], &Denial{Result: result, Denied: denied})}
		withheld := unvouched
		if denied.Evidence != report.Guessed && rbac.Subject(denied.Who).IsKnown() {
			withheld = d.gate(granting(denials, grantsFor(denials)), denials, nil).withheld
		}
		for _, grant := range grantsFor(denials) {
			grant.NoCommand = withheld
			d.grants = append(d.grants, grant)
		}
	}
}
