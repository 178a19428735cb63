package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/prometheus/common/model"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func mustParse(t *testing.T, name, text string) *Config {
	t.Helper()
	cfg, warnings, err := Parse(name, []byte(text))
	if err != nil || len(warnings) > 0 {
		t.Fatalf("error %v, warnings %v", err, warnings)
	}
	return cfg
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func assertSame[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(Position{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestExampleReadsAlikeHoweverItIsSaved(t *testing.T) {
	want := Default()
	want.Components = []Component{{
		Name: "legacy-cni", Impact: "Pods cannot get a network.",
		Identity: &Identity{User: "system:node", Groups: []string{"system:nodes"}},
		Rules: []Rule{
			{
				APIGroups: []string{"crd.projectcalico.org"}, Resources: []string{"clusterinformations"},
				Verbs: []string{"get"}, ResourceNames: []string{"default"}, Severity: report.Failing,
			},
			{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"delete"}, Expect: ExpectDenied},
		},
	}, {
		Name:         "signer",
		Certificates: []Certificate{{Source: Source{File: "/etc/ssl/signer/*.pem"}, TrustedBy: &Source{File: "/etc/ssl/ca.pem"}}},
		Required:     []Required{{Secret: &Object{"signing", "csr-signer"}, Keys: []string{"tls.crt", "tls.key"}}},
	}}
	want.Disable = []string{"kube-proxy"}
	want.Accept = []Acceptance{{
		Component: "coredns", Target: "*endpoints*", Reason: report.ReasonDenied, Why: "Not used here",
		Until: Date{time.Date(2027, 6, 30, 0, 0, 0, 0, time.UTC)},
	}}

	clean := read(t, "testdata/example.yaml")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	var tree any
	if err := yaml.Unmarshal([]byte(strings.Replace(clean, "2027-06-30", `"2027-06-30"`, 1)), &tree); err != nil {
		t.Fatal(err)
	}
	asJSON, err := json.MarshalIndent(tree, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "byte-order mark": "\ufeff" + clean,
		"UTF-16": utf16, "JSON": string(asJSON), "document markers": "---\n" + clean + "---\n",
	} {
		t.Run(name, func(t *testing.T) { assertSame(t, want, mustParse(t, "f", text)) })
	}
}

func TestWhatIsNotWrittenKeepsItsDefault(t *testing.T) {
	for _, text := range []string{"", "# nothing yet\n", "---\n", "{}", "version:\ncomponents:\nexpiry:\n"} {
		assertSame(t, Default(), mustParse(t, "f", text))
	}
	want := Default()
	want.Expiry.Warning.Leaf = model.Duration(14 * 24 * time.Hour)
	assertSame(t, want, mustParse(t, "f", "expiry: {warning: {leaf: 2w}}"))
}

func TestAnchorsAndMergeKeysReadAsIfSpeltOut(t *testing.T) {
	assertSame(t, mustParse(t, "f", `
accept:
  - {component: a, why: first}
  - {component: b, target: t, why: first}
  - {component: a, target: t, why: own}
`), mustParse(t, "f", `
accept:
  - &a {component: a, why: &why first}
  - &b {component: b, target: t, why: *why}
  - {<<: [*a, *b], why: own}
`))
}

func TestUnquotedVersionKeepsItsZero(t *testing.T) {
	cfg := mustParse(t, "f", rule("since: 1.20, before: 1.30"))
	assertSame(t, []Minor{20, 30}, []Minor{cfg.Components[0].Rules[0].Since, cfg.Components[0].Rules[0].Before})
}

func TestLoad(t *testing.T) {
	if _, err := Read("testdata/absent.yaml"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent file gives %v", err)
	}
	path := filepath.Join(t.TempDir(), "big.yaml")
	for size, wantError := range map[int]bool{maxFileBytes: false, maxFileBytes + 1: true} {
		if err := os.WriteFile(path, []byte(strings.Repeat("#", size)), 0o600); err != nil {
			t.Fatal(err)
		}
		files, _ := Read(path)
		if _, _, err := Join(files); (err != nil) != wantError {
			t.Errorf("%d bytes give %v", size, err)
		}
	}
}

func TestInputPastALimitIsRefused(t *testing.T) {
	list := func(n int) string { return "[" + strings.Repeat("get,", n) + "]" }
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 64; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	half := fmt.Sprintf("{apiGroups: [a], resources: %s, verbs: %s}", list(100), list(50))
	mustParse(t, "f", component("rules: ["+half+","+half+"]"))
	for name, test := range map[string]struct{ text, want string }{
		"nested aliases":  {bomb, "200000 values"},
		"circular alias":  {"&a {<<: *a}", "200000 values"},
		"long alias":      {"disable: [&a " + strings.Repeat("x", 1<<19) + strings.Repeat(", *a", 9) + "]", "4 MiB of text"},
		"sum of rules":    {component("rules: [" + half + "," + half + ",{nonResourceURLs: [/], verbs: [get]}]"), "rules[2]: with this rule the file expands to more than the limit of 10000 requests"},
		"one huge rule":   {component("rules: [{apiGroups: &l " + list(5000) + ", resources: *l, verbs: *l, resourceNames: *l}]"), "10000 requests"},
		"lots of errors":  {"disable: [" + strings.Repeat("[],", 60) + "]", "and 10 more"},
		"a megabyte file": {strings.Repeat(" ", maxFileBytes+1), "limit of 1 MiB"},
	} {
		if _, _, err := Parse("f", []byte(test.text)); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestErrorsNeverQuoteASecret(t *testing.T) {
	const secret = "s3cr3tT0ken"
	for _, text := range []string{
		"apiVersion: v1\nkind: Config\nusers: [{user: {token: X}}]", "X", "X: X", "token: X", "version: X",
		"disable: X", "disable: *X", "version: !!int X", "version: !X X", "accept: [{until: X, reason: X}]",
		"expiry: {warning: {leaf: X, percent: X}}", "{X: 1, X: 2}",
		component("certificates: [{endpoint: 'https://me:X@host', optional: X}]"),
		component("rules: [{apiGroups: [X/X], resources: [X, X.X], verbs: [X], fieldSelector: X}]"),
	} {
		_, warnings, err := Parse("f", []byte(strings.ReplaceAll(text, "X", secret)))
		if said := fmt.Sprint(err, warnings); err == nil || strings.Contains(strings.ToLower(said), strings.ToLower(secret)) {
			t.Errorf("%q gives %s", text, said)
		}
	}
}

func TestTheManualsExamplesAreValid(t *testing.T) {
	for _, page := range []string{"configuration.md", "config-reference.md", "workloads.md"} {
		examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, "../../docs/"+page), -1)
		if len(examples) == 0 {
			t.Fatalf("%s has no examples", page)
		}
		for _, example := range examples {
			mustParse(t, page, example[1])
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		read(f, "testdata/example.yaml"), rule("since: 1.20, fieldSelector: a=b"), `{"expiry": {"failing": {"ca": "1d"}}}`,
		"accept: [&a {check: x}, {<<: [*a]}]", "&a [*a]", "---\n---\n? [a]\n: b",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, _, err := Parse("f", data)
		if (cfg == nil) == (err == nil) {
			t.Fatalf("config %v with error %v", cfg, err)
		}
		if err == nil {
			_, err = Merge(nil, cfg.Components)
		}
		if err == nil {
			return
		}
		for line := range strings.Lines(err.Error()) {
			if !strings.HasPrefix(line, "f:") && !strings.HasPrefix(line, "and ") {
				t.Errorf("no position in %q", line)
			}
		}
	})
}
