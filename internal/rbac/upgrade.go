package rbac

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// NewNeed says why a role lacks rules that it never had.
type NewNeed struct {
	// Why completes a sentence that starts with the role.
	Why string
	// Impact, Advice and Caution may be empty.
	Impact, Advice, Caution string
	// Program is the component that is known to hold the role, such as kube-scheduler.
	Program string
}

const (
	whyFrozen     = `is annotated autoupdate: "false", so it does not get what newer versions add`
	howToUnfreeze = "To have an API server update this object at its next start, set " + autoUpdate + ` to "true". ` +
		"That also restores whatever was removed from the object."
	// copiedPart is the fraction of their requests that two roles must have in common for one to count as a copy.
	copiedPart = 2.0 / 3
	// minCopied is how many requests a role must have for a copy to be recognized without a similar name.
	minCopied = 12
	// supportedMinors is how many versions Kubernetes maintains at a time.
	supportedMinors = 3
)

// Needing returns the expectation that g also grants rules. part is the role that the rules belong in: g's
// role, or one that it aggregates.
func Needing(g Grant, part *Role, rules []rbacv1.PolicyRule, evidence report.Evidence, why *NewNeed) *Expected {
	role := &Role{Ref: part.Ref, Meta: part.Meta, Rules: rules}
	e := &Expected{Grant: Grant{g.Binding, role}, Evidence: evidence, New: why}
	if part.Ref != g.Role.Ref {
		e.Role, e.Parts = &Role{Ref: g.Role.Ref, Meta: g.Role.Meta}, []*Role{e.Role}
	}
	return e
}

func (e *Expected) newNeedCause() Cause {
	role := cmp.Or(cmp.Or(e.Parts...), e.Role)
	return Cause{
		Kind: GrantLost, Expected: e, Binding: e.Binding, Role: role.Ref, Object: role.AsRole(),
		Why: role.AsRole() + " " + e.New.Why + ".", Advice: e.New.Advice,
	}
}

// MissedAdditions returns the rules that controllers and control-plane programs lack because their stock
// role or binding has autoupdate=false.
func (p *Policy) MissedAdditions(stock *Stock) []*Expected {
	// This runs after each change of the policy, and few clusters have a frozen role.
	gated := sync.OnceValue(func() func(StockGrant) []rbacv1.PolicyRule { return p.gatedIn(stock) })
	var behind []*Expected
	for _, g := range stock.Grants {
		if stock.Inexact || !g.isForProgram() || !p.isFrozen(&Expected{Grant: g.Grant}) {
			continue
		}
		// An addition that has been missing for this many versions was removed on purpose.
		if len(g.Added) == 0 || g.Added[0].Minor <= stock.Minor-supportedMinors {
			continue
		}
		for _, own := range p.substitutes(g, nil) {
			if rules := Subtract(missed(own.Role, g.Added), gated()(g)); len(rules) > 0 {
				behind = append(behind, expectAdditions(own, g, rules, report.Shipped))
			}
		}
	}
	return behind
}

// missed returns the rules of the newest additions, and stops at the first addition that role has any part
// of. Older rules that the role lacks were removed on purpose.
func missed(role *Role, added []Addition) (rules []rbacv1.PolicyRule) {
	for _, a := range added {
		if countCommon(a.Rules, role.Rules) > 0 {
			break
		}
		rules = append(rules, a.Rules...)
	}
	return rules
}

// OutdatedSubstitutes returns the grants that are used in place of a stock role to which stock's version
// adds rules. programs has the accounts that run each program, such as kube-scheduler.
func (p *Policy) OutdatedSubstitutes(stock *Stock, programs map[string][]string) []*Expected {
	var outdated []*Expected
	for _, g := range stock.Grants {
		if !g.isForProgram() || !stock.hasJustAdded(g.Added) {
			continue
		}
		add := func(own Grant, evidence report.Evidence) {
			rules := g.Added[0].Rules
			rules = slices.Concat(rules, Subtract(missed(own.Role, g.Added), rules))
			outdated = append(outdated, expectAdditions(own, g, rules, evidence))
		}
		for _, own := range p.substitutes(g, programs[g.program()]) {
			add(own, report.Shipped)
		}
		for _, role := range p.copiesOf(g) {
			for _, own := range p.grantsOf(p.clusterBindingsTo(role.Ref)) {
				add(own, report.Guessed)
			}
		}
	}
	return outdated
}

// substitutes returns the grants under which g's program runs: those of g's users and of the users in others,
// and any other ClusterRoleBinding of g's role.
func (p *Policy) substitutes(g StockGrant, others []string) []Grant {
	var grants []Grant
	for _, user := range slices.Concat(g.Binding.Users, others) {
		if own, found := p.grantFor(user, g); found {
			grants = append(grants, own)
		}
	}
	for _, own := range p.grantsOf(p.clusterBindingsTo(g.Role.Ref)) {
		if own.Binding.Ref != g.Binding.Ref && own.Role != nil && countCommon(g.Role.Rules, own.Role.Rules) > 0 {
			grants = append(grants, own)
		}
	}
	return grants
}

func (p *Policy) clusterBindingsTo(role Ref) []*Binding {
	bindings := slices.SortedFunc(slices.Values(p.byRole[role]), byRef)
	return slices.DeleteFunc(bindings, func(b *Binding) bool { return b.Namespace != "" })
}

// program returns the control-plane program that g is for, or "" for a controller's grant.
func (g StockGrant) program() string {
	if i := slices.IndexFunc(g.Binding.Users, IsControlPlane); i >= 0 {
		return strings.TrimPrefix(g.Binding.Users[i], systemPrefix)
	}
	return ""
}

// expectAdditions returns the expectation that own, which is used in place of g, has the rules that were added to g.
func expectAdditions(own Grant, g StockGrant, added []rbacv1.PolicyRule, evidence report.Evidence) *Expected {
	why := &NewNeed{
		Why: whyFrozen, Advice: howToUnfreeze, Program: g.program(),
		Caution: "If these rules were removed on purpose, accept this result instead.",
	}
	if own.Role.Ref != g.Role.Ref {
		why = &NewNeed{Program: g.program(), Why: "is used in place of the stock " + g.Role.AsRole() +
			", and lacks the rules that newer versions add to the stock role"}
	}
	if evidence == report.Guessed {
		why.Impact = "If its holder is the same program, the holder needs these rules once it runs that version."
		why.Program = ""
	}
	return Needing(own, own.Role, added, evidence, why)
}

// grantFor returns the grant that gives user the most of g's requests. found is false unless user has at
// least half of the requests that g's role had originally. Other stock roles, such as view, rank last.
func (p *Policy) grantFor(user string, g StockGrant) (best Grant, found bool) {
	who, most := Subject{User: user}, 0
	var held []rbacv1.PolicyRule
	for _, own := range p.GrantsIn([]string{g.Binding.Namespace}, who) {
		held = append(held, p.rulesOf(own.Role)...)
		n := countCommon(g.Role.Rules, p.rulesOf(own.Role))
		if n > 0 && (own.Role.Ref == g.Role.Ref || !own.Role.IsStock()) {
			n += maxCompared
		}
		if n > most {
			best, most = Grant{own.Binding.For(who), own.Role}, n
		}
	}
	first := Subtract(g.Role.Rules, allOf(g.Added))
	return best, most > 0 && 2*countCommon(first, held) >= countRequests(first)
}

func allOf(added []Addition) (rules []rbacv1.PolicyRule) {
	for _, a := range added {
		rules = append(rules, a.Rules...)
	}
	return rules
}

// copiesOf returns the bound ClusterRoles that have most of what g's role had before its last addition,
// and little else.
func (p *Policy) copiesOf(g StockGrant) []*Role {
	before := Subtract(g.Role.Rules, g.Added[0].Rules)
	size := countRequests(before)
	var copies []*Role
	for _, role := range p.roleIndex().all[""] {
		if role.Ref == g.Role.Ref || len(p.byRole[role.Ref]) == 0 || strings.HasPrefix(role.Name, controllerPrefix) {
			continue
		}
		held := countCommon(before, role.Rules)
		isSpecific := size >= minCopied || similarityOf(role.Name, g.Role.Name) >= related
		if !isSpecific || held == 0 || float64(held) < copiedPart*float64(size) {
			continue
		}
		if float64(countCommon(role.Rules, g.Role.Rules)) >= copiedPart*float64(countRequests(role.Rules)) {
			copies = append(copies, role)
		}
	}
	slices.SortFunc(copies, rolesByRef)
	return copies
}

// Frozen is a stock object with autoupdate=false that misses what a version adds, and that no known program uses.
type Frozen struct {
	// Object is the role or binding, and Lacks its missing requests or subjects.
	Object      string
	Lacks       []string
	Minor       int
	Why, Advice string
}

// Frozen returns the objects of stock that miss what its version adds to before.
func (p *Policy) Frozen(before, stock *Stock) []Frozen {
	var frozen []Frozen
	for _, role := range stock.Roles {
		live := p.roles[role.Ref]
		isForProgram := slices.ContainsFunc(stock.Grants, func(g StockGrant) bool {
			return g.Role.Ref == role.Ref && g.isForProgram()
		})
		if live == nil || !live.isFrozen() || role.Kubeadm || isForProgram || !stock.hasJustAdded(role.Added) {
			continue
		}
		isBound := slices.ContainsFunc(p.byRole[role.Ref], func(b *Binding) bool { return len(b.Subjects()) > 0 })
		isPart := slices.ContainsFunc(p.roleIndex().aggregated, func(whole *Role) bool { return whole.selects(live) })
		if !isBound && !isPart {
			continue
		}
		f := Frozen{Minor: stock.Minor, Object: role.AsRole(), Why: whyFrozen, Advice: howToUnfreeze}
		if f.Lacks = Summarize(Expand(Subtract(role.Added[0].Rules, live.Rules), "", math.MaxInt)); f.Lacks != nil {
			frozen = append(frozen, f)
		}
	}
	for _, g := range stock.Grants {
		live := p.bindings[g.Binding.Ref]
		i := slices.IndexFunc(before.Grants, func(old StockGrant) bool { return old.Binding.Ref == g.Binding.Ref })
		if live == nil || !live.isFrozen() || i < 0 {
			continue
		}
		f := Frozen{Minor: stock.Minor, Object: live.String(), Why: whyFrozen, Advice: howToUnfreeze}
		for _, who := range g.Binding.Subjects() {
			if !live.Names(who) && !before.Grants[i].Binding.Names(who) {
				f.Lacks = append(f.Lacks, who.String())
			}
		}
		if f.Lacks != nil {
			frozen = append(frozen, f)
		}
	}
	return frozen
}

// Summarize returns an entry for each resource, such as "get/list pods".
func Summarize(requests []report.Request) []string {
	var entries []string
	for _, same := range report.GroupBy(requests, func(r report.Request) report.Request { r.Verb = ""; return r }) {
		var verbs []string
		for _, r := range same {
			verbs = append(verbs, r.Verb)
		}
		same[0].Verb = strings.Join(sortedSet(verbs), "/")
		entries = append(entries, same[0].String())
	}
	return entries
}
