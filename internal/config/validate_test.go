package config

import (
	"fmt"
	"strings"
	"testing"
)

func component(fields string) string { return "components: [{name: c, " + fields + "}]" }

func certificate(fields string) string { return component("certificates: [{" + fields + "}]") }

// rule returns a file with a valid rule, in which fields are added or replaced.
func rule(fields string) string {
	return component(`rules: [{<<: {apiGroups: [""], resources: [pods], verbs: [get]}, ` + fields + "}]")
}

func TestEachMistakeGivesOneError(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{"- a", "f:1: expected a mapping with the fields version, components,"},
		{"a: b\n\tc: d", "f:2: not valid YAML"},
		{"expiry:\n\twarning: {}", "indent with spaces"},
		{"version:\u00a01\ndisable: []", "line 1 has a no-break space"},
		{"```yaml\nversion: 1\n```", "line 1 is a Markdown fence"},
		{"disable: [*]", "put quotes around"},
		{"accept: [{target: *endpoints}]", "put quotes around"},
		{"apiVersion: v1\nkind: Config", "f:1: apiVersion: this is a kubeconfig"},
		{"novel: 1\nversion: 2", "f:2: version: the file is for a newer exporter"},
		{"version: 0", "version: expected 1"},
		{"secrets: [{type: Opaque}]", "namespace: missing"},
		{"secrets: [{namespace: a/b}]", "namespace: expected a namespace"},
		{"secrets: [{namespace: a, labels: 'a in'}]", "labels: expected a label selector"},
		{"version: 1\n---\nversion: 1", "f:2: a second YAML document"},
		{"disable: []\ndisable: []", "f:2: disable: duplicate field; expected it once, and it is already on line 1"},
		{"component: []", `unknown field "component"; did you mean "components"?`},
		{"colour: red", `unknown field "colour"; expected version, components,`},
		{"disable: kube-proxy", "disable: expected a list"},
		{"disable: ['*']", "disable[0]: expected a component's name"},
		{"components:\n  -\n", "components[0]: expected a mapping"},
		{"components: [{impact: x}]", "name: missing"},
		{"expiry: {<<: 1}", "expected a mapping to merge"},
		{component("when: node-renew"), `did you mean "nodes-renew"?`},
		{certificate("file: /c, key: c.key"), "key: expected an absolute path"},
		{certificate("file: /c, key: '/*.key'"), "key: expected the path of one file"},
		{certificate("file: '/*.crt', key: /k"), "key: expected only with a file that is not a glob"},
		{certificate("kubeconfig: /k, servedAt: 'localhost:1'"), "servedAt: expected only with a file"},
		{certificate("file: /c, servedAt: 'https://localhost:1'"), "servedAt: expected host:port"},
		{certificate("file: /c, commonNames: ['']"), "commonNames[0]: expected text that is not empty"},
		{component("identity: {certificate: c.crt}"), "certificate: expected an absolute path"},
		{"{disable: [a], mustExist: [a]}", "mustExist[0]: this component is disabled"},
		{component("workload: {kind: DaemonSet}"), "containers: missing"},
		{component("workload: {containers: [{image: 'coredns:1.11'}]}"), "without tag or digest"},
		{component("rules: [{nonResourceURLs: [/a], verbs: [get], namespaceFrom: workload}]"), "namespaceFrom: cannot be mixed"},
		{component("rules: [{nonResourceURLs: [/a], verbs: [get], sinceImage: new}]"), "sinceImage: expected a version"},
		{component("identity: {}"), "no identity"},
		{component("identity: {usr: a}"), `did you mean "user"?`},
		{component("identity: {groups: [g], kubeconfig: /k}"), "not groups and kubeconfig together"},
		{component("identity: {serviceAccount: 'system:serviceaccount:a:b'}"), "expected namespace/name"},
		{component("identity: {serviceAccount: {name: a}}"), "expected text, not a mapping"},
		{component("identity: {user: a, method: credential}"), "needs a kubeconfig"},
		{component("identity: {kubeconfig: /k, method: subject}"), "its own credential"},
		{component("identity: {user: '$(HOSTNAME)'}"), "unknown substitution"},
		{component("identity: {user: '${NODE_NAME}'}"), "unknown substitution"},
		{component("identity: {groups: ['$(NODE_NAME)']}"), "not replaced here"},
		{"components: [{name: a, identity: {user: a}}, {name: a, identity: {user: b}}]", "another identity"},
		{rule("resources: [Pods]"), `"Pods" is written like a Kind; expected a resource, in lower case and plural, such as "pods"`},
		{rule("resources: [NetworkPolicy]"), `"networkpolicies"`},
		{rule("resources: [Ingress]"), `"ingresses"`},
		{rule("resources: [deployments.apps]"), `the resource "deployments" alone, with its group "apps" in apiGroups`},
		{rule("resources: [/healthz]"), "belongs in nonResourceURLs"},
		{rule("resources: ['pods, nodes']"), "expected one resource"},
		{rule("resources: []"), "resources: missing"},
		{rule("apiGroups: [apps/v1]"), `the group "apps" without a version`},
		{rule("apiGroups: [v1]"), `expected "" for the core group`},
		{rule("apiGroups: [Apps]"), "one API group in lower case"},
		{rule("apiGroups: null"), "apiGroups: missing"},
		{rule("verbs: get"), "verbs: expected a list"},
		{rule("verbs: ['']"), "not empty"},
		{rule("nonResourceURLs: [/healthz]"), "cannot be mixed"},
		{component("rules: [{nonResourceURLs: [healthz], verbs: [get]}]"), "starts with /"},
		{component("rules: [{nonResourceURLs: [/a], verb: [get]}]"), `did you mean "verbs"?`},
		{rule("namespace: '*'"), "no namespace for all"},
		{rule("fieldSelector: spec.nodeName"), "expected field=value"},
		{rule("fieldSelector: 'a = b'"), "expected field=value"},
		{rule("severity: critical"), "expected failing or warning"},
		{rule("expect: deny"), "expected allowed or denied"},
		{rule("since: 1.3"), "a Kubernetes version"},
		{rule("since: 1.30, before: 1.30"), "applies to no version"},
		{certificate(""), "no source"},
		{certificate("file: /a, endpoint: 'a:1'"), "not file and endpoint together"},
		{certificate("file: a.pem"), "an absolute path"},
		{certificate("file: '/a/[b'"), "unfinished [range]"},
		{certificate("file: /a/**/b"), "does not descend"},
		{certificate("file: '/a/$(NODE_NAME).pem'"), "not replaced here"},
		{certificate("endpoint: 'https://a:1'"), "expected host:port"},
		{certificate("endpoint: 'a:65536'"), "expected host:port"},
		{certificate("secret: {namespace: a, name: b}"), "secret.key: missing"},
		{certificate("configMap: {name: b, key: c}"), "configMap.namespace: missing"},
		{certificate("connection: client"), "expected server, service or ca"},
		{certificate("file: /a, trustedBy: {}"), "trustedBy: no source"},
		{certificate("file: /a, trustedBy: {endpoint: 'a:1'}"), "no source of trust"},
		{certificate("file: /a, usage: both"), "expected server, client or peer"},
		{certificate("file: /a, names: ['a:443']"), "with no port"},
		{certificate("file: /a, serverName: a"), "only with endpoint"},
		{certificate("file: /a, optional: maybe"), "true or false"},
		{component("required: [{file: /a, keys: [k]}]"), "only with secret or configMap"},
		{component("required: [{keys: [k]}]"), "no object or file"},
		{"accept: [{target: '**', why: x}]", "every problem"},
		{"accept: [{componnet: a}]", `did you mean "component"?`},
		{"accept: [{reason: deneid}]", `did you mean "denied"?`},
		{"accept: [{check: a, until: 01/02/2027}]", "year-month-day"},
		{"accept: [{check: a, until: 2027-02-30}]", "year-month-day"},
		{"expiry: {warning: {leaf: 30}}", "a duration"},
		{"expiry: {warning: {percent: NaN}}", "from 0 to 100"},
		{"expiry: {failing: {percent: 101}}", "from 0 to 100"},
		{"expiry: {warning: {leaf: 3d}}", "expiry.warning.leaf: the failure (1w left) would come before the warning (3d left)"},
	} {
		_, _, err := Parse("f", []byte(test.text))
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\n got: %v\nwant: %s", test.text, err, test.want)
		}
	}
}

func TestUnusualButValid(t *testing.T) {
	for _, text := range []string{
		rule(`apiGroups: ["*"], resources: ["*", "*/scale"], verbs: ["*", "impersonate-on:user-info:create"]`),
		rule(`resourceNames: ["$(NODE_NAME)"], namespace: "$(NODE_NAME)", fieldSelector: "a=$(NODE_NAME),b!="`),
		component("impact: Run $(this)., identity: {groups: [g]}"),
		certificate("endpoint: '[::1]:443', serverName: API.example.com, names: ['*.example.com', '::1'], optional: yes"),
		"accept: [{reason: expiring}, {target: '* $(NODE_NAME)'}]",
	} {
		mustParse(t, "f", text)
	}
}

func TestAllMistakesAreReportedInOrderOfLine(t *testing.T) {
	_, warnings, err := Parse("f.yaml", []byte(`components:
  - rules:
      - apiGroups: [""]
        resources:
          - pods
          - pods.v1
        verbs: [lsit]
      - {nonResourceURLs: [/a], verbs: [get]}
      - {nonResourceURLs: [/a], verbs: [get], expect: denied}
disabled: [a]
`))
	assertSame(t, `f.yaml:2: components[0].name: missing; expected the component's name
f.yaml:6: components[0].rules[0].resources[1]: expected the resource "pods" alone, with its group in apiGroups
f.yaml:9: components[0].rules[2]: conflicts with the rule at f.yaml:8: verb "get" on resource "/a" is expected to be both allowed and denied
f.yaml:10: unknown field "disabled"; did you mean "disable"?`, fmt.Sprint(err))
	assertSame(t, `[f.yaml:7: components[0].rules[0].verbs[0]: unknown verb "lsit"; did you mean "list"?]`, fmt.Sprint(warnings))
}

func TestAnUnknownVerbIsOnlyAWarning(t *testing.T) {
	if cfg, warnings, err := Parse("f", []byte(rule("verbs: [frobnicate]"))); cfg == nil || len(warnings) != 1 {
		t.Errorf("error %v, warnings %v", err, warnings)
	}
}
