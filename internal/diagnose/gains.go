package diagnose

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// hardening is the reason to withhold a command for a binding that many clusters remove on purpose.
const hardening = "%s may have lost this grant on purpose, as hardening, and the exporter never saw the grant in place"

// gainCheck is the part of the gate that checks what a proposal gives to whom.
type gainCheck struct {
	*diagnosis
	proposal
	denials []*Denial
	// affected has the names of the proposal's subjects.
	affected map[string]bool
	// held has the grants that the proposal restores, by binding.
	held map[rbac.Ref][]*rbac.Expected
	// isShipped is set if the proposal restores a stock grant.
	isShipped bool
	// anyRefused is set if any denial has the evidence Refused, and allSeen if all have the evidence Seen.
	anyRefused, allSeen bool
}

func (d *diagnosis) newGainCheck(p proposal, denials []*Denial) gainCheck {
	c := gainCheck{
		diagnosis: d, proposal: p, denials: denials,
		affected: map[string]bool{}, held: map[rbac.Ref][]*rbac.Expected{},
	}
	for _, who := range p.subjects {
		c.affected[who.Named().String()] = true
	}
	for _, e := range p.restores {
		c.held[e.Binding.Ref] = append(c.held[e.Binding.Ref], e)
		c.isShipped = c.isShipped || e.Evidence == report.Shipped
	}
	c.anyRefused = slices.ContainsFunc(denials, func(n *Denial) bool { return n.Evidence == report.Refused })
	c.allSeen = len(denials) > 0 && report.Every(denials, func(n *Denial) bool { return n.Evidence == report.Seen })
	return c
}

func (c gainCheck) hasProblem(who rbac.Subject) bool { return c.affected[who.String()] }

// objection says why gain is not acceptable. It returns "" if it is.
func (c gainCheck) objection(gain rbac.Change) string {
	isPlatform := c.isPlatform(gain.Binding.Namespace)
	switch {
	case gain.IsExposure() && isPlatform:
		return fmt.Sprintf("the fix would let everyone in %s escalate", gain.Who)
	case gain.Who.IsForPeopleOrJoining() && !c.mayGainAgain(gain):
		return fmt.Sprintf(hardening, gain.Who)
	case c.hasProblem(gain.Who):
		return c.excess(gain)
	// Only a restored role may reach others, through the bindings that they have.
	case len(c.restores) == 0, !c.isBound(gain), gain.Who.IsEveryone() && isPlatform && !c.isShipped:
		return fmt.Sprintf("%s would gain too", gain.Who)
	}
	return ""
}

// isBound reports whether the binding of gain exists and names its subject already.
func (c gainCheck) isBound(gain rbac.Change) bool {
	live := c.Policy.Binding(gain.Binding.Ref)
	return live != nil && live.Names(gain.Who)
}

// excess is objection for a subject that has the problem. It objects to gains that the evidence does not support.
func (c gainCheck) excess(gain rbac.Change) string {
	// Most gains are just what their binding gave before, so that is tried first.
	unsupported, loggedIn := gain.Rules, gain.Who.LoggedIn()
	for _, grants := range [][]*rbac.Expected{c.held[gain.Binding.Ref], c.restores} {
		for i := 0; i < len(grants) && len(unsupported) > 0; i++ {
			if c.isExact || c.isShipped || grants[i].Binding.Names(loggedIn) {
				unsupported = rbac.Subtract(unsupported, grants[i].Rules())
			}
		}
	}
	// A grant of declared requests may let its holder escalate. A grant based on a refusal may not, and
	// neither may a restored grant beyond what it held.
	for _, rule := range unsupported {
		if request, escalation := rbac.EscalationIn(rule); escalation != "" && (c.anyRefused || len(c.restores) > 0) {
			request.Namespace = gain.Binding.Namespace
			return fmt.Sprintf("%s could escalate through %s, and %s", gain.Who, request, escalation)
		}
	}
	// A stock role may be newer than the recorded one. A tenant may bind anything in its own namespace.
	if len(unsupported) == 0 || c.isExact || c.isLikely || c.isShipped ||
		(len(c.restores) > 0 && !c.isPlatform(gain.Binding.Namespace)) {
		return ""
	}
	asked := rbac.RulesFor(slices.DeleteFunc(rbac.RequestsOf(grantsFor(c.denials)), func(r report.Request) bool {
		return r.Namespace != "" && r.Namespace != gain.Binding.Namespace
	}))
	if extra := rbac.Expand(rbac.Subtract(unsupported, asked), gain.Binding.Namespace, 1); len(extra) > 0 {
		return fmt.Sprintf("%s would also gain %s, with no evidence that it needs that", gain.Who, extra[0])
	}
	return ""
}

// mayGainAgain reports whether gain is acceptable for one of kubeadm's subjects for people or for joining.
func (c gainCheck) mayGainAgain(gain rbac.Change) bool {
	if c.Policy == nil {
		return c.allSeen
	}
	expected := c.Policy.Expectations
	// Some of these bindings also name the nodes, which need them to read kubeadm's settings.
	isShared := slices.ContainsFunc(expected.Shipped, func(e *rbac.Expected) bool {
		return e.Binding.Ref == gain.Binding.Ref && !e.IsForPeopleOrJoining()
	})
	return c.allSeen || isShared || expected.Had[gain.Binding.Ref] || c.isBound(gain)
}

// mayBeHardening reports whether n follows from the absence of one of kubeadm's bindings
// for people or for joining, which the cluster was never seen to have.
func (d *diagnosis) mayBeHardening(n *Denial) bool {
	e := n.Cause.Expected
	if e == nil || e.Evidence != report.Shipped || n.Evidence == report.Seen || !e.IsForPeopleOrJoining() {
		return false
	}
	live := d.Policy.Binding(e.Binding.Ref)
	return !d.Policy.Expectations.Had[e.Binding.Ref] && (live == nil || !live.Names(n.Identity().LoggedIn()))
}

// isOfAdministrator reports whether n's subject is a person or group that was seen to hold an
// administrator's grant.
func (n *Denial) isOfAdministrator() bool {
	e := n.Cause.Expected
	return n.Evidence == report.Seen && n.Identity().IsPerson() && e != nil && e.New == nil && e.IsAdministrative()
}

// growsElsewhere names a role that p binds, and that another problem's fix would add rules to.
func (d *diagnosis) growsElsewhere(p proposal) string {
	for _, binding := range p.Bindings {
		own := slices.IndexFunc(p.restores, func(e *rbac.Expected) bool { return e.Role.Ref == binding.Role })
		var known []rbacv1.PolicyRule
		switch {
		case own >= 0 && p.restores[own].Evidence == report.Shipped:
			continue
		case own >= 0:
			known = p.restores[own].Rules()
		case p.isLikely:
			known = d.Policy.Seen(binding).Rules()
		}
		for _, other := range d.lostRoles[binding.Role] {
			if len(rbac.Subtract(other.Rules(), known)) > 0 {
				return binding.Role.AsRole()
			}
		}
	}
	return ""
}

// nameReached names every subject that gains through the platform's bindings. Tenants can bind any number
// of subjects, so it names only the first few of those.
func (d *diagnosis) nameReached(gains []rbac.Change) string {
	var names, tenants []string
	gains = report.Prefer(gains, func(gain rbac.Change) bool { return d.isPlatform(gain.Binding.Namespace) })
	for _, gain := range report.Distinct(gains, func(gain rbac.Change) string { return gain.Who.String() }, nil) {
		if d.isPlatform(gain.Binding.Namespace) {
			names = append(names, gain.Who.String())
		} else {
			tenants = append(tenants, gain.Who.String()+" in "+gain.Binding.Namespace)
		}
	}
	if len(tenants) > 0 {
		names = append(names, report.Join(tenants))
	}
	return strings.Join(names, ", ")
}
