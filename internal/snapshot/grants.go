package snapshot

import (
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxChanged bounds the lost requests that are judged.
const maxChanged = 100_000

// difference is what one snapshot grants a subject, and the other does not.
type difference struct {
	subject Subject
	rules   []Rule
	// requests are what the rules stand for, once it is known to be a loss.
	requests []report.Request
	// gone is set for an account that only the first snapshot has.
	gone bool
	// unrecorded is set for an account that the other says nothing about.
	unrecorded bool
}

func diffGrants(before, after *Snapshot, live *Live, problems []report.Result) []report.Result {
	var gains Gains
	for _, d := range subtract(after, before) {
		for _, rule := range d.rules {
			gains.Add(d.subject.who(), rule.Namespace, []rbacv1.PolicyRule{rule.PolicyRule}, "")
		}
	}
	results, needs, budget := gains.Results(), needsOf(after, problems), maxChanged
	for _, d := range subtract(before, after) {
		all := report.Result{Key: report.Key{Check: report.CheckGrant, Component: d.subject.who().String(), Target: "all"}}
		if d.gone {
			all.Status, all.Message = report.OK, "The account is gone, and its grants with it."
			results = append(results, all)
			continue
		}
		isWhole := d.expand(&budget)
		results = append(results, judgeLoss(d, live, needs[d.subject.id()])...)
		if !isWhole {
			all.Status, all.Reason = report.Warning, report.ReasonTooLarge
			all.Message = fmt.Sprintf("It has lost more than is listed, since the lost rules stand for more than the limit of %d requests.", maxChanged)
			all.Fix = report.Advise("Compare its roles and bindings with those of the earlier snapshot.")
			results = append(results, all)
		}
	}
	return results
}

// expand fills in d.requests, and reports whether the budget was enough.
func (d *difference) expand(budget *int) bool {
	seen := map[report.Request]bool{}
	for _, rule := range d.rules {
		expanded := rule.asConfig()
		size := expanded.Size(maxChanged)
		if size > *budget {
			return false
		}
		*budget -= size
		for _, request := range expanded.Requests() {
			if !seen[request] {
				seen[request], d.requests = true, append(d.requests, request)
			}
		}
	}
	return true
}

// subtract returns what own grants and other does not. It compares what is
// allowed, so neither the names of roles nor the shape of their rules matter.
func subtract(own, other *Snapshot) []difference {
	policy := other.policy()
	counterparts, namespaces := map[subjectID]Subject{}, map[string]bool{"": true}
	for _, s := range other.Subjects {
		counterparts[s.id()] = s
	}
	for _, name := range other.Namespaces {
		namespaces[name] = true
	}

	var differences []difference
	for _, s := range own.Subjects {
		counterpart, recorded := counterparts[s.id()]
		if !recorded && !isSystem(s) && !isAccount(s) {
			continue // It is no longer watched, which is lost coverage.
		}
		d := difference{subject: s, unrecorded: !recorded && !isSystem(s)}
		if namespace, _, ok := s.who().ServiceAccount(); ok {
			d.gone = !namespaces[namespace] || !s.Missing && (counterpart.Missing || !recorded && isSystem(s))
		}
		if namespace, ok := rbac.AccountsOf(s.Group); ok {
			d.gone = !namespaces[namespace]
		}
		beyond := policy.Uncovered(s.who())
		for _, rule := range s.Rules {
			// An unrecorded account has no cluster-wide grant, and may have any other.
			if namespaces[rule.Namespace] && (!d.unrecorded || rule.Namespace == "") {
				for _, part := range beyond(rule.Namespace, rule.PolicyRule) {
					d.rules = append(d.rules, Rule{rule.Namespace, part})
				}
			}
		}
		if len(d.rules) > 0 {
			differences = append(differences, d)
		}
	}
	return differences
}

func (r Rule) asConfig() config.Rule {
	return config.Rule{
		Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames,
		NonResourceURLs: r.NonResourceURLs, Namespace: r.Namespace,
	}
}

// policy returns a policy that grants what s records.
func (s *Snapshot) policy() *rbac.Policy {
	var roles []*rbac.Role
	var bindings []*rbac.Binding
	for i, subject := range s.Subjects {
		byNamespace := map[string]*rbac.Role{}
		for _, rule := range subject.Rules {
			role := byNamespace[rule.Namespace]
			if role == nil {
				role = &rbac.Role{Ref: rbac.Ref{Namespace: rule.Namespace, Name: fmt.Sprint(i)}}
				binding := &rbac.Binding{Ref: role.Ref, Role: role.Ref, Users: []string{subject.User}}
				if subject.Group != "" {
					binding.Users, binding.Groups = nil, []string{subject.Group}
				}
				byNamespace[rule.Namespace], roles, bindings = role, append(roles, role), append(bindings, binding)
			}
			role.Rules = append(role.Rules, rule.PolicyRule)
		}
	}
	return rbac.NewPolicy(roles, bindings)
}
