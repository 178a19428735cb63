package rbac

import (
	"math"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxCandidates is more accounts than one release has. A longer list is taken to mix several releases.
const maxCandidates = 50

// Candidate is the account of a release's workload.
type Candidate struct{ User, Workload string }

// Candidates guesses which of one release's accounts a role or a binding was made for.
type Candidates struct {
	policy *Policy
	// byName and byNamespace are keyed by the account's name and namespace. byWord is keyed by each word in
	// the names of the account and its workload.
	byName, byNamespace, byWord map[string][]Candidate
	// unbound are the accounts for which hasOwnRole is false.
	unbound []Candidate
	all     []Candidate
}

// NewCandidates indexes the accounts.
func NewCandidates(p *Policy, all []Candidate) *Candidates {
	c := &Candidates{
		policy: p, all: all,
		byName: map[string][]Candidate{}, byNamespace: map[string][]Candidate{}, byWord: map[string][]Candidate{},
	}
	for _, candidate := range all {
		namespace, name := candidate.account()
		c.byName[name] = append(c.byName[name], candidate)
		c.byNamespace[namespace] = append(c.byNamespace[namespace], candidate)
		for word := range sets.New(append(words(name), words(candidate.Workload)...)...) {
			c.byWord[word] = append(c.byWord[word], candidate)
		}
		if !c.hasOwnRole(candidate) {
			c.unbound = append(c.unbound, candidate)
		}
	}
	return c
}

func (c Candidate) account() (namespace, name string) {
	namespace, name, _ = Subject{User: c.User}.ServiceAccount()
	return namespace, name
}

// hasOwnRole reports whether a ClusterRoleBinding names the account. Single-purpose stock roles do not count.
func (c *Candidates) hasOwnRole(candidate Candidate) bool {
	return slices.ContainsFunc(c.policy.GrantsIn([]string{""}, Subject{User: candidate.User}), func(g Grant) bool {
		return g.Role == nil || !g.Role.IsSinglePurpose()
	})
}

// Successor returns the user that has likely replaced an account which the release does not run, or "". It
// prefers an account of the same name, and then one that runs the same program. If the old account is
// gone, it also considers those in its namespace that have no binding and a similar workload name.
func (c *Candidates) Successor(user string, isGone bool, runsTheSame func(user string) bool) string {
	namespace, name := Candidate{User: user}.account()
	if sameName := c.byName[name]; len(sameName) > 0 {
		return sameName[0].User
	}
	likely := report.Filter(c.all, func(other Candidate) bool { return runsTheSame(other.User) })
	if len(likely) == 0 && isGone {
		likely = report.Filter(c.byNamespace[namespace], func(other Candidate) bool {
			return len(c.policy.byUser[other.User]) == 0 && similarityOf(name, other.Workload) != unrelated
		})
	}
	return nearest(name, likely).User
}

// nearest returns the candidate whose account or workload name has the most words in common with name, and
// the fewest other words.
func nearest(name string, candidates []Candidate) (best Candidate) {
	most := math.MinInt
	for _, candidate := range candidates {
		_, account := candidate.account()
		for _, own := range []string{account, candidate.Workload} {
			a, b := sets.New(words(name)...), sets.New(words(own)...)
			if score := 2*a.Intersection(b).Len() - b.Difference(a).Len(); score > most {
				best, most = candidate, score
			}
		}
	}
	return best
}

// Of guesses whether a role with no binding should have one, and for which user. The user may be empty
// even if lacksBinding is set.
func (c *Candidates) Of(role *Role) (user string, lacksBinding bool) {
	if c.policy.IsPart(role) {
		return "", false
	}
	var named []Candidate
	for _, word := range words(role.Name) {
		if len(c.byWord[word]) <= maxCandidates {
			named = append(named, c.byWord[word]...)
		}
	}
	best := nearest(role.Name, slices.DeleteFunc(named, func(candidate Candidate) bool {
		namespace, _ := candidate.account()
		return role.Namespace != "" && role.Namespace != namespace
	}))
	_, account := best.account()
	isCalledAfter := func(name string) bool { return name != "" && strings.HasPrefix(role.Name, name+"-") }
	// Programs have roles called admin and reader too.
	isProgramReader := role.watchesCore() && strings.HasSuffix(role.Name, "-reader")
	isForPeople := role.hasPeoplesName() && !role.electsLeader() && !isProgramReader
	// With the accounts of many releases, only the name shows which account a role is for.
	holders := c.all
	if len(holders) > maxCandidates {
		holders = []Candidate{best}
	}

	bind := report.Request{Verb: "create", APIGroup: rbacv1.GroupName, Resource: "rolebindings"}
	switch {
	case isForPeople:
	case best.User != "" && similarityToAny(role.Name, []string{account, best.Workload}) >= synonymous:
		return best.User, true
	case (!role.watchesCore() && !role.isForProgram()) || c.isHeld(role, holders):
	// An operator may bind its roles itself, where it needs them.
	case c.policy.Allows(Subject{User: best.User}, bind):
	case isCalledAfter(account), isCalledAfter(best.Workload),
		role.isForProgram() && startsWith(role.Name, account) && c.isLargest(role, best):
		return best.User, true
	case role.Namespace != "" || len(c.all) == 0 || len(c.all) > maxCandidates:
	case len(c.unbound) > 0 && role.isForProgram():
		return nearest(role.Name, c.unbound).User, true
	case role.electsLeader():
		return "", true
	}
	return "", false
}

// isLargest reports whether role is broader than each role that candidate is bound to, as a program's main role is.
func (c *Candidates) isLargest(role *Role, candidate Candidate) bool {
	return !slices.ContainsFunc(c.policy.Grants(Subject{User: candidate.User}), func(g Grant) bool {
		return g.Role != nil && g.Role.breadth() >= role.breadth()
	})
}

// isHeld reports whether one of the accounts has four fifths of role through other roles. The release then
// ships role for its users to bind to their own accounts.
func (c *Candidates) isHeld(role *Role, candidates []Candidate) bool {
	all := countRequests(role.Rules)
	return slices.ContainsFunc(candidates, func(candidate Candidate) bool {
		lacking := c.policy.uncovered(Subject{User: candidate.User})(role.Namespace, role.Rules)
		return 5*countRequests(lacking) <= all
	})
}

// IsPart reports whether role is aggregated into another, or is labelled as if it were.
func (p *Policy) IsPart(role *Role) bool {
	selects := func(whole *Role) bool { return whole != role && whole.selects(role) }
	return strings.Contains(string(role.Labels), "aggregate") ||
		(role.Namespace == "" && slices.ContainsFunc(p.roleIndex().aggregated, selects))
}

// isForProgram reports whether r allows leader election or writing events, which programs do and people do not.
func (r *Role) isForProgram() bool {
	return r.electsLeader() || r.names("create", "", "events") || r.names("create", "events.k8s.io", "events")
}

func (r *Role) electsLeader() bool { return r.names("create", "coordination.k8s.io", "leases") }

// names reports whether r allows verb on resource by naming the resource, and not through "*".
func (r *Role) names(verb, group, resource string) bool {
	return len(Naming(r.Rules, ruleFor(report.Request{Verb: verb, APIGroup: group, Resource: resource}))) > 0
}

func (r *Role) watchesCore() bool {
	return slices.ContainsFunc(r.Rules, func(rule rbacv1.PolicyRule) bool {
		return covers(rule.APIGroups, "") && (covers(rule.Verbs, "watch") || covers(rule.Verbs, "list"))
	})
}
