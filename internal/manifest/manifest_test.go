package manifest

import (
	"fmt"
	"strings"
	"testing"
)

const (
	role     = "apiVersion: rbac.authorization.k8s.io/v1beta1\nkind: Role\nmetadata: {name: r}\n"
	roleJSON = `{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",` + "\n" + `"metadata": {"name": "r"}}`
	secret   = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"
)

func hook(annotations string) string {
	return strings.Replace(role, "{name: r}", "{name: r, annotations: {"+annotations+"}}", 1)
}

func TestInputAsPeopleHaveIt(t *testing.T) {
	for name, test := range map[string]struct{ text, want string }{
		"Helm's":             {"Pulled: a/b:1\nDigest: sha256:0\n---\n# Source: a\n\n---\n# Source: b\n" + role + "...\n", "Role ns/r at f:8"},
		"CRLF":               {strings.ReplaceAll("---\n--- # Next\n"+role, "\n", "\r\n"), "Role ns/r at f:3"},
		"CR":                 {strings.ReplaceAll("kind: Other\napiVersion: a/v1\nmetadata: {name: o}\n---\n"+role, "\n", "\r"), "Role ns/r at f:5"},
		"flow style":         {"--- {apiVersion: v1, kind: Namespace, metadata: {name: a, namespace: b}}", "Namespace a at f:1"},
		"a List":             {"apiVersion: v1\nkind: List\nitems:\n- {apiVersion: a/v1, kind: Role, metadata: {name: x}}\n- " + strings.ReplaceAll(role, "\n", "\n  "), "Role ns/r at f:5"},
		"a list of one kind": {`{"apiVersion": "v1", "kind": "ServiceAccountList", "items": [` + "\n\t" + `{"metadata": {"name": "a"}}]}`, "ServiceAccount ns/a at f:2"},
		"JSON values":        {roleJSON + "\n\n" + roleJSON, "Role ns/r at f:4"},
		"a repeated key":     {strings.Replace(role, "{name: r}", "{name: r, labels: {a: b, a: c}}", 1), "Role ns/r at f:1"},
		"a template as data": {hook(`note: "{{ $value }}"`), "Role ns/r at f:1"},
		"a hook":             {hook("helm.sh/hook: pre-upgrade"), "hook Role ns/r"},
		"a Helm release":     {fmt.Sprintf(`{"name": "a", "namespace": "own", "version": 2, "manifest": %q}`, role), "Role own/r at f:1"},
	} {
		set, got := NewSet("ns"), ""
		err := set.Read("f", strings.NewReader(test.text))
		for _, object := range set.Sorted() {
			got += fmt.Sprint(object.ID, " at ", object.At)
		}
		for _, object := range set.Hooks {
			got += fmt.Sprint("hook ", object.ID)
		}
		if err != nil || got != test.want || set.Count == 0 {
			t.Errorf("%s: got %q of %d, %v", name, got, set.Count, err)
		}
	}
}

func TestMistakesHaveALineAndNoSecret(t *testing.T) {
	for text, want := range map[string]string{
		role + "---\n" + role + "{{- if .Values.x }}\nrules: []\n{{- end }}\n":          "f:8: this is an unrendered template",
		strings.Replace(role, "name: r", `name: "{{ .Release.Name }}"`, 1):              "f:3: this is an unrendered template",
		role + "rules: [{verbs: [get], resources: ['${WHAT}']}]":                        "f:4: this is an unrendered template",
		role + "---\n" + secret + "stringData:\n  a: hunter2\n b: c\n":                  "this is not valid YAML",
		secret + "stringData: {a: *hunter2}":                                            "f:1: this is not valid YAML",
		secret + "stringData: {a: !!int hunter2}":                                       "f:1: this is not valid YAML",
		role + "---\n" + secret + "stringData:\n\ta: hunter2\n":                         "line 9 is indented with a tab",
		role + "rules: hunter2":                                                         "f:1: this is not a valid Role: its field rules",
		"# values\npassword: hunter2":                                                   "f:2: this is not a Kubernetes object",
		"Error: hunter2 failed":                                                         "f:1: this is not a Kubernetes object",
		roleJSON + "\n" + `{"hunter2`:                                                   "f:3: this JSON object is incomplete",
		"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization":              "kubectl kustomize",
		strings.Replace(role, "Role", "ClusterRoleBinding", 1) + "roleRef: {name: r}\n": "its roleRef names no role",
	} {
		if err := NewSet("ns").Read("f", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{role, roleJSON, secret + "data: {a: Yg==}", "kind: List\napiVersion: v1\nitems: [{}]", "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: a}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if err := NewSet("ns").Read("f", strings.NewReader(text)); err != nil && !strings.HasPrefix(err.Error(), "f:") {
			t.Errorf("no position in %v", err)
		}
	})
}
