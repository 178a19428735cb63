package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// advertised is the source of the CAs that API servers name in a handshake.
const advertised = "the client CAs that every API server advertises"

// OfNode records the node scope, which sees no RBAC objects.
func OfNode(p *plan.Plan, found *report.Report) *Snapshot {
	s := of(found)
	s.Node = cmp.Or(p.Nodes...)
	return s
}

// OfCluster records the cluster scope. Its subjects include the watched accounts, and the subjects of the
// snapshot earlier, which may be nil.
func OfCluster(p *needs.Platform, found *report.Report, earlier *Snapshot) *Snapshot {
	s, accounts := of(found), map[string]bool{}
	s.Cluster = p.View.Namespaces[metav1.NamespaceSystem].UID
	s.Namespaces = slices.Sorted(maps.Keys(p.View.Namespaces))
	for account := range p.View.Accounts {
		accounts[rbac.AccountUser(account.Namespace, account.Name)] = true
	}
	wanted := wantedSubjects(p.Plan, earlier)
	for _, account := range p.Accounts {
		wanted = append(wanted, Subject{User: account.User})
	}
	s.Subjects, s.Omitted = subjectsOf(p.View.Policy, accounts, wanted)
	return s
}

func of(found *report.Report) *Snapshot {
	s := &Snapshot{
		StoredHeader: report.StoredHeader{Kind: kind, Version: version},
		Taken:        found.Time.UTC().Truncate(time.Second), Results: found.Results, Needs: found.Grants,
	}
	hasLeaf := map[string]bool{}
	for _, c := range found.Certificates {
		hasLeaf[c.Source] = hasLeaf[c.Source] || c.Authority == ""
	}
	for _, c := range found.Certificates {
		if !hasLeaf[c.Source] {
			ca := Authority{c.Component, c.Source, c.SubjectCN, c.Authority, c.KeyID, c.NotAfter}
			s.Authorities = append(s.Authorities, ca)
		}
	}
	for _, name := range found.ClientCAs {
		s.Authorities = append(s.Authorities, Authority{Component: "kube-apiserver", Source: advertised, Name: name})
	}
	return s
}

// wantedSubjects returns the subjects that are always recorded, even if they have no grant.
func wantedSubjects(p *plan.Plan, earlier *Snapshot) []Subject {
	var wanted []Subject
	if earlier != nil {
		wanted = slices.Clone(earlier.Subjects)
	}
	for _, component := range p.Components {
		if identity := component.Identity; identity != nil {
			if identity.User != "" {
				wanted = append(wanted, Subject{User: identity.User, MemberOf: identity.Groups})
			}
			for _, group := range identity.Groups {
				wanted = append(wanted, Subject{Group: group})
			}
		}
	}
	return wanted
}

// subjectsOf returns the subjects to record, and how many were left out. accounts
// holds the user names of the service accounts that exist.
func subjectsOf(policy *rbac.Policy, accounts map[string]bool, wanted []Subject) (sorted []Subject, omitted int) {
	subjects := map[[2]string]*Subject{}
	id := func(s Subject) [2]string { return [2]string{s.User, s.Group} }
	record := func(s Subject) *Subject {
		own := subjects[id(s)]
		if own == nil {
			own = &Subject{User: s.User, Group: s.Group, MemberOf: refusal.Refusal{User: s.User}.Subject().Groups}
			subjects[id(s)] = own
		}
		own.MemberOf = slices.Compact(slices.Sorted(slices.Values(slices.Concat(own.MemberOf, s.MemberOf))))
		own.Missing = isAccount(s) && !accounts[s.User]
		return own
	}
	for _, s := range wanted {
		record(s)
	}
	for user := range accounts {
		if s := (Subject{User: user}); s.IsSystem() {
			record(s)
		}
	}
	for _, who := range policy.Bound() {
		s, grants := Subject{User: who.User, Group: cmp.Or(who.Groups...)}, policy.Grants(who)
		if who.NodeName() != "" {
			s.User = rbac.NodeUserPrefix + report.NodeName
		}
		// An account with a ClusterRoleBinding is assumed to be an add-on's.
		isClusterWide := func(g rbac.Grant) bool { return g.Binding.Namespace == "" }
		isAddOn := isAccount(s) && slices.ContainsFunc(grants, isClusterWide)
		if s.IsSystem() || isAddOn || subjects[id(s)] != nil {
			own := record(s)
			own.Rules = append(own.Rules, rulesOf(grants, who.NodeName())...)
		} else {
			omitted++
		}
	}

	for _, s := range subjects {
		s.Rules = distinct(s.Rules)
		sorted = append(sorted, *s)
	}
	slices.SortFunc(sorted, func(a, b Subject) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Group, b.Group))
	})
	return sorted, omitted
}

// rulesOf returns the rules of grants with the placeholder in place of node's name,
// so that replacing a node changes nothing.
func rulesOf(grants []rbac.Grant, node string) []Rule {
	var rules []Rule
	for _, grant := range grants {
		if grant.Role == nil {
			continue
		}
		for _, rule := range grant.Role.Rules {
			if grant.Binding.Namespace != "" && len(rule.NonResourceURLs) > 0 {
				continue // Paths have no namespace, so it grants nothing.
			}
			if i := slices.Index(rule.ResourceNames, node); i >= 0 && node != "" {
				rule.ResourceNames = slices.Replace(slices.Clone(rule.ResourceNames), i, i+1, report.NodeName)
			}
			rules = append(rules, Rule{grant.Binding.Namespace, rule})
		}
	}
	return rules
}

func distinct(rules []Rule) []Rule {
	byID := map[string]Rule{}
	for _, rule := range rules {
		byID[rule.Namespace+" "+rule.String()] = rule
	}
	var sorted []Rule
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		sorted = append(sorted, byID[id])
	}
	return sorted
}

func isAccount(s Subject) bool {
	_, _, ok := s.Who().ServiceAccount()
	return ok
}

// IsSystem reports whether s has a system name or is in a system namespace. It depends on the name alone, so
// every snapshot records all such subjects that hold a grant.
func (s Subject) IsSystem() bool {
	if ns, _, ok := s.Who().ServiceAccount(); ok {
		return strings.HasPrefix(ns, "kube-") || strings.HasPrefix(ns, "openshift-") || strings.HasSuffix(ns, "-system")
	}
	return rbac.IsSystemName(s.User + s.Group)
}
