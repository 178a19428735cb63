package rbac

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestExplain(t *testing.T) {
	const app = "system:serviceaccount:a:agent"
	request := report.Request{Verb: "get", APIGroup: "apps", Resource: "deployments", Namespace: "a", Name: "x"}
	role := func(name, verb, group, resource string, names ...string) *Role {
		return &Role{Ref: Ref{Name: name}, Rules: []rbacv1.PolicyRule{
			{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names},
		}}
	}
	granting := func(name string) *Role { return role(name, "get", "apps", "deployments") }
	other := func(name string) *Role { return role(name, "list", "", "pods") }
	bind := func(role, user string) *Binding {
		return &Binding{Ref: Ref{Name: role}, Role: Ref{Name: role}, Users: []string{user}}
	}
	bound := func(roles ...string) (bindings []*Binding) {
		for _, role := range roles {
			bindings = append(bindings, bind(role, app))
		}
		return bindings
	}

	for name, tc := range map[string]struct {
		roles, departed []*Role
		bindings        []*Binding
		kind            CauseKind
		ends            string
	}{
		"allowed":            {roles: []*Role{granting("r")}, bindings: bound("r"), kind: NotRBAC, ends: "see a change."},
		"renamed role":       {roles: []*Role{granting("calico"), other("r")}, bindings: bound("calico-node", "r"), kind: RoleMissing, ends: "ClusterRole calico would grant this."},
		"seen to grant":      {roles: []*Role{other("r")}, departed: []*Role{granting("old")}, bindings: bound("old", "r"), kind: RoleMissing, ends: "which is gone."},
		"seen not to grant":  {departed: []*Role{other("agent")}, bindings: bound("agent"), kind: Unbound, ends: "No binding grants it."},
		"named after it":     {roles: []*Role{other("r")}, bindings: bound("agent-role", "r"), kind: RoleMissing, ends: "component's own."},
		"its only binding":   {bindings: bound("old"), kind: RoleMissing, ends: "no other binding."},
		"a leftover":         {roles: []*Role{other("agent")}, bindings: bound("agent", "agent-psp"), kind: RuleMissing, ends: "nothing shows that it granted this."},
		"a shared word":      {roles: []*Role{granting("system:node"), other("r")}, bindings: bound("calico-node", "r"), kind: Unbound, ends: "nothing shows that it granted this."},
		"everyone's binding": {bindings: []*Binding{{Ref: Ref{Name: "psp"}, Role: Ref{Name: "psp"}, Groups: []string{authenticated}}}, kind: Unbound, ends: "No binding grants it."},
		"account elsewhere":  {roles: []*Role{granting("r")}, bindings: []*Binding{bind("r", "system:serviceaccount:b:agent")}, kind: WrongNamespace, ends: "in another namespace."},
		"binding elsewhere":  {roles: []*Role{granting("r")}, bindings: []*Binding{{Ref: Ref{"b", "r"}, Role: Ref{Name: "r"}, Users: []string{app}}}, kind: WrongNamespace, ends: "within namespace b."},
		"empty aggregate":    {roles: []*Role{{Ref: Ref{Name: "r"}, Aggregation: &rbacv1.AggregationRule{}}}, bindings: bound("r"), kind: EmptyAggregate, ends: "has no rules."},
		"verb":               {roles: []*Role{role("r", "list", "apps", "deployments")}, bindings: bound("r"), kind: RuleMissing, ends: "lacks the verb get."},
		"group":              {roles: []*Role{role("r", "get", "extensions", "deployments")}, bindings: bound("r"), kind: RuleMissing, ends: `API group "apps".`},
		"resource":           {roles: []*Role{role("r", "get", "apps", "daemonsets")}, bindings: bound("r"), kind: RuleMissing, ends: "a rule for deployments."},
		"name":               {roles: []*Role{role("r", "get", "apps", "deployments", "y")}, bindings: bound("r"), kind: RuleMissing, ends: "other than x."},
		"a tenant's binding": {roles: []*Role{granting("r")}, bindings: []*Binding{{Ref: Ref{"c", "r"}, Role: Ref{Name: "r"}, Users: []string{app}}}, kind: Unbound, ends: "No binding grants it."},
		"closest name":       {roles: []*Role{granting("a"), granting("agent-extra")}, kind: RoleUnbound, ends: "agent-extra would grant it, and is not bound to this subject."},
		"powerful roles":     {roles: []*Role{role("agent", "*", "*", "*"), granting("edit")}, kind: Unbound, ends: "No binding grants it."},
		"a hostile name":     {roles: []*Role{granting("agent\nreboot")}, kind: RoleUnbound, ends: `'agent'$'\012''reboot' would grant it, and is not bound to this subject.`},
	} {
		t.Run(name, func(t *testing.T) {
			who := Subject{User: app}
			expected := Expectations{Trusts: func(namespace string) bool { return namespace == "b" }}
			for _, role := range tc.departed {
				expected.Orphaned = append(expected.Orphaned, &Expected{Grant: Grant{bind(role.Name, app), role}, Evidence: report.Seen})
			}
			cause := NewPolicy(tc.roles, tc.bindings).Expecting(expected).Explain("c", who, request)
			if cause.Kind != tc.kind || !strings.HasSuffix(cause.Why, tc.ends) {
				t.Errorf("want %s ending in %q, got %+v", tc.kind, tc.ends, cause)
			}
		})
	}
}
