// Package release holds the file VERSION against the generated files and the earlier releases.
package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/version"
)

const (
	root      = "../.."
	chart     = "deploy/helm/kube-auth-exporter/Chart.yaml"
	manifests = "deploy/manifests/kube-auth-exporter.yaml"
)

// untagged are the releases from before each had a tag.
var untagged = []string{"2249785", "7c9865e"}

// product selects what goes into the binary, the image, the chart and the manifests.
var product = []string{
	"cmd", "collector", "internal", "docs/runbooks", "go.mod", "go.sum", "Dockerfile", "deploy",
	":!*_test.go", ":!*.test.yaml", ":!*/testdata/*", ":!internal/scenario", ":!internal/pki/pkitest",
}

var chartVersion = regexp.MustCompile(`(?m)^version: (.*)$`)

func TestGeneratedFilesHaveTheVersion(t *testing.T) {
	want := strings.TrimSpace(read(t, root, "VERSION"))
	for _, place := range []struct{ file, pattern string }{
		{chart, chartVersion.String()},
		{chart, `(?m)^appVersion: (.*)$`},
		{manifests, `app\.kubernetes\.io/version: (.*)`},
		{manifests, `image: "kube-auth-exporter:(.*)"`},
	} {
		matches := regexp.MustCompile(place.pattern).FindAllStringSubmatch(read(t, root, place.file), -1)
		if len(matches) == 0 {
			t.Errorf("%s has no match for %s", place.file, place.pattern)
		}
		if i := slices.IndexFunc(matches, func(m []string) bool { return m[1] != want }); i >= 0 {
			t.Errorf("%s has %q, but VERSION is %s: run make generate", place.file, matches[i][0], want)
		}
	}
}

func TestAChangedProductHasANewVersion(t *testing.T) {
	if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
		t.Skip("not a git clone, so the releases are unknown")
	}
	if git(t, root, "rev-parse", "--is-shallow-repository") == "true" {
		t.Skip("a shallow clone lacks the releases: run git fetch --unshallow --tags")
	}
	for _, fault := range versionFaults(t, root, untagged) {
		t.Error(fault)
	}
}

// versionFaults holds the work tree in dir against the given commits and the tags v*.
func versionFaults(t *testing.T, dir string, commits []string) (faults []string) {
	t.Helper()
	current := parse(t, read(t, dir, "VERSION"))
	tags := strings.Fields(git(t, dir, "tag", "--list", "v[0-9]*"))
	for _, release := range slices.Concat(commits, tags) {
		match := chartVersion.FindStringSubmatch(git(t, dir, "show", release+":"+chart))
		if match == nil {
			t.Fatalf("the chart of %s has no version", release)
		}
		released := parse(t, match[1])
		// A later release that this branch does not contain is no fault of the branch.
		contained := git(t, dir, "rev-list", "-1", "HEAD.."+release) == ""
		switch {
		case current.LessThan(released) && contained:
			faults = append(faults, "VERSION is below "+match[1]+", which was released as "+release)
		case current.EqualTo(released):
			changed := git(t, dir, append([]string{"diff", "--name-only", release, "--"}, product...)...)
			added := git(t, dir, append([]string{"ls-files", "--others", "--exclude-standard", "--"}, product...)...)
			if files := strings.Fields(changed + " " + added); len(files) > 0 {
				faults = append(faults, "raise VERSION and run make generate: "+release+" is "+match[1]+
					" too, and differs in files such as "+strings.Join(files[:min(len(files), 5)], ", "))
			}
		}
	}
	return faults
}

func TestVersionFaults(t *testing.T) {
	for name, test := range map[string]struct{ version, file, want string }{
		"nothing changed":      {"1.1.0", "", ""},
		"a page changed":       {"1.1.0", "docs/install.md", ""},
		"a test changed":       {"1.1.0", "cmd/main_test.go", ""},
		"the code changed":     {"1.1.0", "cmd/main.go", "raise VERSION"},
		"a template was added": {"1.1.0", filepath.Dir(chart) + "/templates/new.yaml", "raise VERSION"},
		"the version rose":     {"1.10.0", "cmd/main.go", ""},
		"the version fell":     {"1.0.0", "", "VERSION is below 1.1.0"},
	} {
		t.Run(name, func(t *testing.T) {
			// The user's settings could sign commits or run hooks.
			t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
			dir := t.TempDir()
			write(t, dir, chart, "version: 1.1.0\n")
			write(t, dir, "cmd/main.go", "released")
			git(t, dir, "init")
			git(t, dir, "add", ".")
			git(t, dir, "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "Release")
			git(t, dir, "tag", "v1.1.0")

			write(t, dir, "VERSION", test.version+"\n")
			if test.file != "" {
				write(t, dir, test.file, "changed")
			}
			got := strings.Join(versionFaults(t, dir, nil), "\n")
			if (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func parse(t *testing.T, text string) *version.Version {
	t.Helper()
	v, err := version.ParseSemantic(strings.TrimSpace(text))
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func git(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "git", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("git %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}
