package report

import (
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func TestFixText(t *testing.T) {
	get := NewCommand("kubectl", "get", "it's")
	for want, fix := range map[string]Fix{
		"": {},
		"First.\nSecond.\nCaution: Careful.\nkubectl get 'it'\\''s'": Advise("First.", get).And(Fix{Advice: []string{"Second.", "First."}, Cautions: []string{"Careful."}, Commands: []Command{get}}),
		`Restore a\nkubectl delete ns b.`:                            Advise("Restore a\nkubectl delete ns b."),
		`Caution: a\nkubectl delete ns b`:                            {Cautions: []string{"a\nkubectl delete ns b"}},
	} {
		stored, _ := json.Marshal(fix)
		var read Fix
		if err := json.Unmarshal(stored, &read); err != nil || fix.String() != want || read.String() != want {
			t.Errorf("want %q, got %q, and from JSON %q, %v", want, fix, read, err)
		}
	}
}

func TestNamesInAHereDocumentStayText(t *testing.T) {
	paste := func(name string) string {
		binding := &rbacv1.RoleBinding{Subjects: []rbacv1.Subject{{Name: name}}}
		pasted, err := exec.Command("sh", "-c", Advise("Apply:", NewCommand("cat").With(binding), NewCommand("echo", "# next")).Script()).Output()
		var got rbacv1.RoleBinding
		if err := errors.Join(err, yaml.UnmarshalStrict(pasted, &got)); err != nil || !strings.HasSuffix(string(pasted), "\n# next\n") {
			t.Fatalf("%q came out as %s, %v", name, pasted, err)
		}
		return got.Subjects[0].Name
	}
	for _, name := range []string{"it's", `"a\`, "$HOME `echo x`", "a\nEOF\necho x", "\nEOF\n", "a\n---\nb: c", "a\r\n", "on", "1", "# a: b"} {
		if got := paste(name); got != name {
			t.Errorf("%q came out as %q", name, got)
		}
	}
	// YAML takes this for the end of a line, and the shell does not.
	paste("a\n\u2028")
}
