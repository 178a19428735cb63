package snapshot

import (
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxChanged bounds the requests that changed rules may expand to.
const maxChanged = 100_000

// difference is what one snapshot grants a subject, and the other does not.
type difference struct {
	subject  Subject
	requests []report.Request
	// gone is set for an account that only the first snapshot has.
	gone bool
	// unrecorded is set for an account that the other says nothing about.
	unrecorded bool
}

func diffGrants(before, after *Snapshot, live *Live, problems []report.Result) ([]report.Result, error) {
	lost, err := subtract(before, after)
	if err != nil {
		return nil, err
	}
	gained, err := subtract(after, before)
	if err != nil {
		return nil, err
	}
	var results []report.Result
	harmless := func(d difference, target, message string) {
		key := report.Key{Check: report.CheckGrant, Component: d.subject.who().String(), Target: target}
		results = append(results, report.Result{Key: key, Status: report.OK, Message: message})
	}
	for _, d := range gained {
		for _, request := range d.requests {
			harmless(d, request.String(), "Gained.")
		}
	}
	needs := needsOf(after, problems)
	for _, d := range lost {
		if d.gone {
			harmless(d, "all", "The account is gone, and its grants with it.")
		} else {
			results = append(results, judgeLoss(d, live, needs)...)
		}
	}
	return results, nil
}

// subtract asks other about each request that own grants, so that neither the
// names of roles nor the shape of their rules matter.
func subtract(own, other *Snapshot) ([]difference, error) {
	policy, budget := other.policy(), maxChanged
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
		unchanged, seen := map[string]bool{}, map[report.Request]bool{}
		for _, rule := range counterpart.Rules {
			unchanged[rule.id()] = true
		}
		for _, rule := range s.Rules {
			// An unrecorded account has no cluster-wide grant, and may have any other.
			if unchanged[rule.id()] || !namespaces[rule.Namespace] || (d.unrecorded && rule.Namespace != "") {
				continue
			}
			expanded := rule.asConfig()
			if budget -= expanded.Size(maxChanged); budget < 0 {
				return nil, fmt.Errorf("the rules that differ stand for more than the limit of %d requests", maxChanged)
			}
			for _, request := range expanded.Requests() {
				if !seen[request] && !policy.Allows(s.who(), request) {
					d.requests = append(d.requests, request)
				}
				seen[request] = true
			}
		}
		if len(d.requests) > 0 {
			differences = append(differences, d)
		}
	}
	return differences, nil
}

func (r Rule) asConfig() config.Rule {
	return config.Rule{
		Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources, ResourceNames: r.ResourceNames,
		NonResourceURLs: r.NonResourceURLs, Namespace: r.Namespace,
	}
}

// policy grants what s records.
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
