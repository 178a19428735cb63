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
	// These may be empty.
	Impact, Advice, Caution string
	// Program is the component that is known to hold the role, such as kube-scheduler.
	Program string
}

const (
	isFrozen   = `is annotated autoupdate: "false", so it does not get what newer versions add`
	howToThaw  = "To have an API server update it at its next start, set " + autoUpdate + ` to "true". That also brings back whatever was taken out.`
	copiedPart = 2.0 / 3
	// minCopied is how many requests a role must have to be told from others by them alone.
	minCopied = 12
	// maxCompared is ten times as many requests as the largest stock role has.
	maxCompared = 2000
	// supportedMinors is how many versions Kubernetes maintains at a time.
	supportedMinors = 3
)

// Needing returns g with a role that has just rules, and that part would have to add.
// part is g's role, or one that it aggregates.
func Needing(g Grant, part *Role, rules []rbacv1.PolicyRule, evidence report.Evidence, why *NewNeed) *Expected {
	e := &Expected{Grant: Grant{g.Binding, &Role{Ref: part.Ref, Meta: part.Meta, Rules: rules}}, Evidence: evidence, New: why}
	if part.Ref != g.Role.Ref {
		e.Role, e.Parts = &Role{Ref: g.Role.Ref, Meta: g.Role.Meta}, []*Role{e.Role}
	}
	return e
}

func (e *Expected) shortfall() Cause {
	role := cmp.Or(cmp.Or(e.Parts...), e.Role)
	return Cause{
		Kind: GrantLost, Expected: e, Binding: e.Binding, Role: role.Ref, Object: role.AsRole(),
		Why: role.AsRole() + " " + e.New.Why + ".", Advice: e.New.Advice,
	}
}

// MissedAdditions returns what the holders of frozen stock grants have missed, if their programs can be told.
func (p *Policy) MissedAdditions(stock *Stock) []*Expected {
	// This runs after each change of the policy, and few clusters have a frozen role.
	gated := sync.OnceValue(func() func(StockGrant) []rbacv1.PolicyRule { return p.gatedIn(stock) })
	var behind []*Expected
	for _, g := range stock.Grants {
		if stock.Inexact || !g.isOfProgram() || !p.isFrozen(&Expected{Grant: g.Grant}) {
			continue
		}
		// Whoever has done without an older addition for that long has taken it out on purpose.
		if len(g.Added) == 0 || g.Added[0].Minor <= stock.Minor-supportedMinors {
			continue
		}
		for _, own := range p.standIns(g, nil) {
			if rules := Subtract(missed(own.Role, g.Added), gated()(g)); len(rules) > 0 {
				behind = append(behind, lacksOf(own, g, rules, report.Shipped))
			}
		}
	}
	return behind
}

// missed returns the newest additions, back to the first of which role has anything.
// What it lacks of the older rules was taken out on purpose.
func missed(role *Role, added []Addition) (rules []rbacv1.PolicyRule) {
	for _, a := range added {
		if len(shared(a.Rules, role.Rules)) > 0 {
			break
		}
		rules = append(rules, a.Rules...)
	}
	return rules
}

// OutdatedSubstitutes returns the grants that stand in for a stock role to which stock's own version
// adds rules. programs has the accounts that run each program, such as kube-scheduler.
func (p *Policy) OutdatedSubstitutes(stock *Stock, programs map[string][]string) []*Expected {
	var outgrown []*Expected
	for _, g := range stock.Grants {
		if !g.isOfProgram() || !stock.hasJustAdded(g.Added) {
			continue
		}
		add := func(own Grant, evidence report.Evidence) {
			rules := g.Added[0].Rules
			rules = slices.Concat(rules, Subtract(missed(own.Role, g.Added), rules))
			outgrown = append(outgrown, lacksOf(own, g, rules, evidence))
		}
		for _, own := range p.standIns(g, programs[g.program()]) {
			add(own, report.Shipped)
		}
		for _, role := range p.copiesOf(g) {
			for _, own := range p.grantsOf(p.clusterBindingsTo(role.Ref)) {
				add(own, report.Guessed)
			}
		}
	}
	return outgrown
}

// standIns returns the grants under which g's program runs: those of its own users and of
// others, and any other binding of its role.
func (p *Policy) standIns(g StockGrant, others []string) []Grant {
	var grants []Grant
	for _, user := range slices.Concat(g.Binding.Users, others) {
		if own, found := p.grantFor(user, g); found {
			grants = append(grants, own)
		}
	}
	for _, own := range p.grantsOf(p.clusterBindingsTo(g.Role.Ref)) {
		if own.Binding.Ref != g.Binding.Ref && own.Role != nil && len(shared(g.Role.Rules, own.Role.Rules)) > 0 {
			grants = append(grants, own)
		}
	}
	return grants
}

func (p *Policy) clusterBindingsTo(role Ref) []*Binding {
	bindings := slices.SortedFunc(slices.Values(p.byRole[role]), byRef)
	return slices.DeleteFunc(bindings, func(b *Binding) bool { return b.Namespace != "" })
}

// program is empty for a controller's grant.
func (g StockGrant) program() string {
	if i := slices.IndexFunc(g.Binding.Users, IsControlPlane); i >= 0 {
		return strings.TrimPrefix(g.Binding.Users[i], systemPrefix)
	}
	return ""
}

// lacksOf returns the need of own, which stands in for g, for rules that were added to g.
func lacksOf(own Grant, g StockGrant, added []rbacv1.PolicyRule, evidence report.Evidence) *Expected {
	why := &NewNeed{Why: isFrozen, Advice: howToThaw, Program: g.program(), Caution: "If these were taken out on purpose, accept this result instead."}
	if own.Role.Ref != g.Role.Ref {
		why = &NewNeed{Why: "is used in place of the stock " + g.Role.AsRole() + ", and lacks the rules that newer versions add to that", Program: g.program()}
	}
	if evidence == report.Guessed {
		why.Impact, why.Program = "If it is the same program, it needs these once it runs that version.", ""
	}
	return Needing(own, own.Role, added, evidence, why)
}

// grantFor returns the grant that gives user the most of what g would, if user has half of that.
// Another stock role, such as view, comes last.
func (p *Policy) grantFor(user string, g StockGrant) (best Grant, found bool) {
	who, most := Subject{User: user}, 0
	var held []rbacv1.PolicyRule
	for _, own := range p.GrantsIn([]string{g.Binding.Namespace}, who) {
		held = append(held, p.rulesOf(own.Role)...)
		n := len(shared(g.Role.Rules, p.rulesOf(own.Role)))
		if n > 0 && (own.Role.Ref == g.Role.Ref || !own.Role.IsStock()) {
			n += maxCompared
		}
		if n > most {
			best, most = Grant{own.Binding.For(who), own.Role}, n
		}
	}
	first := Subtract(g.Role.Rules, allOf(g.Added))
	return best, most > 0 && 2*len(shared(first, held)) >= len(shared(first, first))
}

func allOf(added []Addition) (rules []rbacv1.PolicyRule) {
	for _, a := range added {
		rules = append(rules, a.Rules...)
	}
	return rules
}

// copiesOf returns the bound ClusterRoles that have most of what g's role had before, and little else.
func (p *Policy) copiesOf(g StockGrant) []*Role {
	before := Subtract(g.Role.Rules, g.Added[0].Rules)
	size := len(shared(before, before))
	var copies []*Role
	for _, role := range p.roleIndex().all[""] {
		if role.Ref == g.Role.Ref || len(p.byRole[role.Ref]) == 0 || strings.HasPrefix(role.Name, controllerPrefix) {
			continue
		}
		held := len(shared(before, role.Rules))
		isSpecific := size >= minCopied || likenessOf(role.Name, g.Role.Name) >= related
		if !isSpecific || held == 0 || float64(held) < copiedPart*float64(size) {
			continue
		}
		if float64(len(shared(role.Rules, g.Role.Rules))) >= copiedPart*float64(len(shared(role.Rules, role.Rules))) {
			copies = append(copies, role)
		}
	}
	slices.SortFunc(copies, func(a, b *Role) int { return a.Compare(b.Ref) })
	return copies
}

// shared returns the requests of rules that others allow too. Events are left out, since every program writes them.
func shared(rules, others []rbacv1.PolicyRule) []report.Request {
	other := &Role{Rules: others}
	return slices.DeleteFunc(Expand(rules, "", maxCompared), func(r report.Request) bool { return r.Resource == "events" || !other.allows(r) })
}

// Frozen is a stock object that does not get what a version adds, and that no program is known to rest on.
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
		isOfProgram := slices.ContainsFunc(stock.Grants, func(g StockGrant) bool { return g.Role.Ref == role.Ref && g.isOfProgram() })
		if live == nil || !live.isFrozen() || role.Kubeadm || isOfProgram || !stock.hasJustAdded(role.Added) {
			continue
		}
		isBound := slices.ContainsFunc(p.byRole[role.Ref], func(b *Binding) bool { return len(b.Subjects()) > 0 })
		if !isBound && !slices.ContainsFunc(p.roleIndex().aggregated, func(whole *Role) bool { return whole.selects(live) }) {
			continue
		}
		f := Frozen{Minor: stock.Minor, Object: role.AsRole(), Why: isFrozen, Advice: howToThaw}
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
		f := Frozen{Minor: stock.Minor, Object: live.String(), Why: isFrozen, Advice: howToThaw}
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

// Summarize has an entry for each resource, such as "get/list pods".
func Summarize(requests []report.Request) []string {
	var entries []string
	for _, same := range report.GroupBy(requests, func(r report.Request) report.Request { r.Verb = ""; return r }) {
		var verbs []string
		for _, r := range same {
			verbs = append(verbs, r.Verb)
		}
		same[0].Verb = strings.Join(slices.Compact(slices.Sorted(slices.Values(verbs))), "/")
		entries = append(entries, same[0].String())
	}
	return entries
}
