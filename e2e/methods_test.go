//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const methodsCast = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader, namespace: default}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader, namespace: default}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], verbs: [list], resourceNames: [mine]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
# Only an implicit group, so that a method that forgets those is caught.
subjects: [{kind: Group, name: "system:serviceaccounts:default"}]
`

func (c cluster) methodsAgreeWithRealRequests(t *testing.T) {
	c.apply(t, methodsCast)

	type probe struct {
		rule, path string
		allowed    bool
	}
	actors := []struct {
		name, identity, kubeconfig string
		probes                     []probe
	}{{
		name:       "node",
		identity:   `user: "system:node:node-1", groups: ["system:nodes"]`,
		kubeconfig: c.userKubeconfig(t, "system:node:node-1", "system:nodes"),
		probes: []probe{
			{`apiGroups: [""], resources: [nodes], verbs: [get], resourceNames: [node-1]`, "/api/v1/nodes/node-1", true},
			{`apiGroups: [""], resources: [pods], verbs: [list], fieldSelector: spec.nodeName=node-1`, "/api/v1/pods?fieldSelector=spec.nodeName=node-1", true},
			{`apiGroups: [""], resources: [pods], verbs: [list]`, "/api/v1/pods", c.Minor() < 32},
			{`apiGroups: [""], resources: [secrets], verbs: [list]`, "/api/v1/secrets", false},
			{`nonResourceURLs: [/api], verbs: [get]`, "/api", true},
		},
	}, {
		name:       "account",
		identity:   "serviceAccount: default/reader",
		kubeconfig: c.accountKubeconfig(t, "default", "reader"),
		probes: []probe{
			{`apiGroups: [""], resources: [configmaps], verbs: [list], namespace: default`, "/api/v1/namespaces/default/configmaps", true},
			{`apiGroups: [""], resources: [configmaps], verbs: [list]`, "/api/v1/configmaps", false},
			{`apiGroups: [""], resources: [secrets], verbs: [list], namespace: default, fieldSelector: metadata.name=mine`, "/api/v1/namespaces/default/secrets?fieldSelector=metadata.name=mine", true},
			{`apiGroups: [""], resources: [nodes/status], verbs: [get], resourceNames: [node-1]`, "/api/v1/nodes/node-1/status", false},
			{`nonResourceURLs: [/metrics], verbs: [get]`, "/metrics", false},
		},
	}}

	type expectation struct {
		method  string
		allowed bool
	}
	config, expected := "components:\n", map[string]expectation{}
	for _, actor := range actors {
		for i, probe := range actor.probes {
			if probe.allowed {
				c.requireServed(t, actor.kubeconfig, probe.path)
			} else {
				c.requireRefused(t, actor.kubeconfig, probe.path, "Forbidden")
			}
			// In a fixed order, since a shared cause is named after its first component.
			for _, way := range [][2]string{
				{"credential", "kubeconfig: " + actor.kubeconfig},
				{"impersonate", actor.identity + ", method: impersonate"},
				{"subject", actor.identity + ", method: subject"},
			} {
				method, identity := way[0], way[1]
				name := fmt.Sprintf("%s-%d-%s", actor.name, i, method)
				config += fmt.Sprintf("  - {name: %s, identity: {%s}, rules: [{%s}]}\n", name, identity, probe.rule)
				expected[name] = expectation{method, probe.allowed}
			}
		}
	}

	e := c.serve(t, "--config.file", writeFile(t, "config.yaml", config))
	for name, want := range expected {
		value := 0.0
		if want.allowed {
			value = 1
		}
		e.await(t, value, "kubeauth_permission_allowed", "component", name)
		e.await(t, 1, "kubeauth_identity_info", "component", name, "method", want.method)
	}
}

const modestExporter = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: exporter}
rules:
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: ["", apps, batch, rbac.authorization.k8s.io], resources: ["*"], verbs: [get, list, watch]}
  - apiGroups: [discovery.k8s.io, certificates.k8s.io, admissionregistration.k8s.io, apiextensions.k8s.io, apiregistration.k8s.io]
    resources: ["*"]
    verbs: [get, list]
  - {nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks], verbs: [get]}
  - {apiGroups: [""], resources: [users], verbs: [impersonate], resourceNames: [jane, "system:anonymous"]}
  - {apiGroups: [""], resources: [groups], verbs: [impersonate], resourceNames: [friends]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: exporter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: exporter}
subjects: [{kind: User, name: exporter}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: exporter, namespace: default}
rules: [{apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate], resourceNames: [reader]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: exporter, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: exporter}
subjects: [{kind: User, name: exporter}]
`

func (c cluster) autoNeverTriesARefusedImpersonation(t *testing.T, auditLog string) {
	c.apply(t, modestExporter)

	const rules = "rules: [{nonResourceURLs: [/version], verbs: [get]}]"
	cases := []struct{ name, identity, method string }{
		{"granted-user", "user: jane, groups: [friends]", "impersonate"},
		{"granted-account", "serviceAccount: default/reader", "impersonate"},
		{"other-user", "user: joe", "subject"},
		{"other-group", "user: jane, groups: [friends, admins]", "subject"},
		{"other-namespace", "serviceAccount: kube-system/reader", "subject"},
		{"groups-alone", "groups: [friends]", "subject"},
		{"no-self-review", `user: "system:anonymous"`, "subject"},
	}
	config := "components:\n  - {name: insists, identity: {user: joe, method: impersonate}, " + rules + "}\n"
	for _, tc := range cases {
		config += fmt.Sprintf("  - {name: %s, identity: {%s}, %s}\n", tc.name, tc.identity, rules)
	}
	args := []string{"--kubeconfig", c.userKubeconfig(t, "exporter"), "--config.file", writeFile(t, "config.yaml", config)}

	e := startExporter(t, args...)
	for _, tc := range cases {
		e.await(t, 1, "kubeauth_identity_info", "component", tc.name, "method", tc.method)
		e.await(t, 1, "kubeauth_permission_allowed", "component", tc.name)
	}
	e.Kill()
	insisted := runCheck(t, args...)
	insisted.require(t, want{component: "insists", status: report.Unknown})
	insisted.requireProblems(t, want{component: "exporter", reason: report.ReasonDenied, says: []string{"impersonate users joe"}})

	log, err := os.ReadFile(auditLog)
	must(t, err)
	impersonations := 0
	for line := range strings.Lines(string(log)) {
		var event struct {
			ImpersonatedUser *struct{}
			ResponseStatus   struct{ Code int }
		}
		must(t, json.Unmarshal([]byte(line), &event))
		if event.ImpersonatedUser != nil {
			impersonations++
		} else if event.ResponseStatus.Code == http.StatusForbidden {
			t.Errorf("the exporter was refused: %s", line)
		}
	}
	if impersonations == 0 {
		t.Error("the audit log shows no impersonation at all")
	}
}

func (c cluster) suggestedGrantsEndTheDenial(t *testing.T) {
	config := writeFile(t, "config.yaml", `
components:
  - name: person
    identity: {user: "Jane O'Neil; $HOME"}
    rules:
      - {apiGroups: [apps], resources: [deployments/scale], verbs: [update], resourceNames: [web], namespace: default}
      - {nonResourceURLs: [/metrics], verbs: [get]}
  - name: account
    identity: {serviceAccount: default/reader}
    rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]
  - name: every-node
    identity: {user: "system:node:$(NODE_NAME)", groups: ["system:nodes"]}
    rules: [{apiGroups: [""], resources: [nodes/proxy], verbs: [get], resourceNames: ["$(NODE_NAME)"]}]
`)
	broken := c.check(t, "--config.file", config)
	broken.require(t, want{component: "every-node", target: report.NodeName, says: []string{lab.NodeName}})
	person := want{component: "person", reason: report.ReasonDenied}
	broken.requireProblems(t, person, want{component: "account", reason: report.ReasonDenied}, want{component: "every-node", reason: report.ReasonDenied})
	broken.requireConsequences(t, person, want{target: "update deployments"}, want{target: "get /metrics"})

	c.mendAll(t, broken, "--config.file", config)
}

// manyRulesAreGranted asks for more than kubectl apply can copy to one role's annotation.
func (c cluster) manyRulesAreGranted(t *testing.T) {
	unpinned(t)
	var names []string
	for i := range 900 {
		names = append(names, fmt.Sprintf("n%0240d", i))
	}
	config := oneComponentConfig(t, "many", "{user: many, method: subject}",
		`[{apiGroups: [""], resources: [pods], verbs: [get], resourceNames: [`+strings.Join(names, ", ")+`]}]`)
	c.paste(t, c.check(t, "--kube.qps=0", config).root(t, want{component: "many", reason: report.ReasonDenied}).Fix)
	eventually(t, "all are allowed", func() error {
		grants := c.grantsOf(t, "many")
		for _, name := range names {
			if !slices.Contains(grants, "get pods "+name) {
				return errors.New("it may not get " + name)
			}
		}
		return nil
	})
}

func TestAuthorizerAllowsEverything(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{APIServerFlags: []string{"--authorization-mode=Node,RBAC,AlwaysAllow"}})
	c.requireServed(t, c.userKubeconfig(t, "stranger"), "/api/v1/secrets")

	found := c.check(t)
	found.requireExit(t, 2)
	found.require(t, want{component: "anonymous", reason: report.ReasonAllowed})
	found.requireProblems(t, want{component: "authorizer", status: report.Failing, reason: report.ReasonAllowsEverything})
}

func TestAuthorizationWebhookIsDown(t *testing.T) {
	t.Parallel()
	unpinned(t) // Which reviews are sent before the exporter backs off is a race.
	port, err := lab.FreePort()
	must(t, err)
	webhook := writeFile(t, "webhook.yaml", fmt.Sprintf(`
apiVersion: v1
kind: Config
clusters: [{name: down, cluster: {server: "https://127.0.0.1:%d"}}]
users: [{name: down}]
contexts: [{name: down, context: {cluster: down, user: down}}]
current-context: down
`, port))
	c := startCluster(t, lab.Options{APIServerFlags: []string{
		"--authorization-mode=Node,RBAC,Webhook", "--authorization-webhook-config-file=" + webhook,
	}})
	config := writeFile(t, "config.yaml", `
components:
  - {name: cloud-user, identity: {user: jane}, rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
`)

	found := c.check(t, "--config.file", config)
	found.requireExit(t, 3)
	found.require(t, want{component: "cloud-user", status: report.Unknown, says: []string{"webhook"}})
	found.require(t, want{component: "kube-scheduler", check: report.CheckPermission, status: report.OK})
}
