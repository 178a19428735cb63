package diagnose

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const hardening = "%s may have lost this on purpose, as hardening, and the exporter never saw it hold it"

// judge is the part of the gate that looks at what one proposal gives to whom.
type judge struct {
	*diagnosis
	proposal
	denials []*Denial
	// hurt has the proposal's subjects, by their names.
	hurt map[string]bool
	// held has the grants that it restores, by their bindings.
	held map[rbac.Ref][]*rbac.Expected
	// isShipped is set if it restores a stock grant.
	isShipped bool
	// isHearsay is set if any denial rests on a log, and wasSeen if all are of what was seen.
	isHearsay, wasSeen bool
}

func (d *diagnosis) judgeOf(p proposal, denials []*Denial) judge {
	j := judge{diagnosis: d, proposal: p, denials: denials, hurt: map[string]bool{}, held: map[rbac.Ref][]*rbac.Expected{}}
	for _, who := range p.subjects {
		j.hurt[who.Named().String()] = true
	}
	for _, e := range p.restores {
		j.held[e.Binding.Ref] = append(j.held[e.Binding.Ref], e)
		j.isShipped = j.isShipped || e.Evidence == report.Shipped
	}
	j.isHearsay = slices.ContainsFunc(denials, func(n *Denial) bool { return n.Evidence == report.Refused })
	j.wasSeen = len(denials) > 0 && !slices.ContainsFunc(denials, func(n *Denial) bool { return n.Evidence != report.Seen })
	return j
}

func (j judge) hasProblem(who rbac.Subject) bool { return j.hurt[who.String()] }

// objection says why gain must not be, and is empty if it may.
func (j judge) objection(gain rbac.Change) string {
	isPlatform := j.isPlatform(gain.Binding.Namespace)
	switch {
	case gain.IsExposure() && isPlatform:
		return fmt.Sprintf("it would let everyone in %s escalate", gain.Who)
	case gain.Who.IsForPeopleOrJoining() && !j.mayGainAgain(gain):
		return fmt.Sprintf(hardening, gain.Who)
	case j.hasProblem(gain.Who):
		return j.excess(gain)
	// Only a restored role may reach others, through the bindings that they have.
	case len(j.restores) == 0, !j.isBound(gain), gain.Who.IsEveryone() && isPlatform && !j.isShipped:
		return fmt.Sprintf("%s would gain too", gain.Who)
	}
	return ""
}

func (j judge) isBound(gain rbac.Change) bool {
	live := j.Policy.Binding(gain.Binding.Ref)
	return live != nil && live.Names(gain.Who)
}

// excess objects to what a subject with the problem would gain beyond its evidence.
func (j judge) excess(gain rbac.Change) string {
	// Most gains are just what their binding gave before, so that is tried first.
	unbacked, loggedIn := gain.Rules, gain.Who.LoggedIn()
	for _, grants := range [][]*rbac.Expected{j.held[gain.Binding.Ref], j.restores} {
		for i := 0; i < len(grants) && len(unbacked) > 0; i++ {
			if j.isExact || j.isShipped || grants[i].Binding.Names(loggedIn) {
				unbacked = rbac.Subtract(unbacked, grants[i].Rules())
			}
		}
	}
	// What is declared may escalate.
	for _, rule := range unbacked {
		if request, way := rbac.EscalationIn(rule); way != "" && (j.isHearsay || len(j.restores) > 0) {
			request.Namespace = gain.Binding.Namespace
			return fmt.Sprintf("%s could escalate through %s, and %s", gain.Who, request, way)
		}
	}
	// A stock role may be newer than the recorded one. A tenant may bind anything in its own namespace.
	if len(unbacked) == 0 || j.isExact || j.isLikely || j.isShipped || (len(j.restores) > 0 && !j.isPlatform(gain.Binding.Namespace)) {
		return ""
	}
	asked := rbac.RulesFor(slices.DeleteFunc(rbac.RequestsOf(grantsFor(j.denials)), func(r report.Request) bool {
		return r.Namespace != "" && r.Namespace != gain.Binding.Namespace
	}))
	if extra := rbac.Expand(rbac.Subtract(unbacked, asked), gain.Binding.Namespace, 1); len(extra) > 0 {
		return fmt.Sprintf("%s would also gain %s, which nothing shows that it needs", gain.Who, extra[0])
	}
	return ""
}

// mayGainAgain reports whether one of kubeadm's subjects for people or for joining may have a gain.
func (j judge) mayGainAgain(gain rbac.Change) bool {
	if j.Policy == nil {
		return j.wasSeen
	}
	expected := j.Policy.Expectations
	// Nodes need kubeadm's settings too, through the same bindings.
	isShared := slices.ContainsFunc(expected.Shipped, func(e *rbac.Expected) bool {
		return e.Binding.Ref == gain.Binding.Ref && !e.IsForPeopleOrJoining()
	})
	return j.wasSeen || isShared || expected.Had[gain.Binding.Ref] || j.isBound(gain)
}

// mayBeHardening reports whether n follows from the want of one of kubeadm's bindings
// for people or for joining, which the cluster was never seen to have.
func (d *diagnosis) mayBeHardening(n *Denial) bool {
	e := n.Cause.Expected
	if e == nil || e.Evidence != report.Shipped || n.Evidence == report.Seen || !e.IsForPeopleOrJoining() {
		return false
	}
	live := d.Policy.Binding(e.Binding.Ref)
	return !d.Policy.Expectations.Had[e.Binding.Ref] && (live == nil || !live.Names(n.Identity().LoggedIn()))
}

// isOfAdministrator reports whether n is that of people who were seen to hold an administrator's grant.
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

// nameReached names everyone who gains through the platform's bindings. Of those
// whom tenants have bound, in any number, it names a few.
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
