//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const fillAdded = `{{- include "exporter.fillAdded" . }}` + "\n"

// oldReleases are installed with these values.
var oldReleases = []struct{ commit, values string }{
	{"2249785", "cluster.replicas=3,node.controlPlane.enabled=true,dashboards.enabled=true,commonLabels.team=a"},
	{"7c9865e", "clusterName=lab,rbac.podLogs=true,node.tolerations[0].key=gpu"},
}

func TestChartTakesOldValues(t *testing.T) {
	t.Parallel()
	t.Run("each template fills in the added values", templatesFillAddedValues)
	t.Run("null and false are kept", nullAndFalseAreKept)
	t.Run("old defaults render as today's", oldDefaultsRenderAlike)
}

// chartAt returns a directory with the chart of a commit.
func chartAt(t *testing.T, commit string) string {
	t.Helper()
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "chart.tar")
	for _, args := range [][]string{
		{"git", "-C", "..", "archive", "--output", archive, commit + ":" + strings.TrimPrefix(chartDir, "../")},
		{"tar", "-xf", archive, "-C", dir},
	} {
		if output, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("the chart of %s, which a shallow clone lacks: %v\n%s", commit, err, output)
		}
	}
	return dir
}

// Helm promises no order of templates, so each must do it.
func templatesFillAddedValues(t *testing.T) {
	must(t, filepath.WalkDir(chartDir+"/templates", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), "_") {
			return err
		}
		if !strings.HasPrefix(readFile(t, path), fillAdded) {
			t.Errorf("%s does not start with %s", path, fillAdded)
		}
		return nil
	}))
}

// renderWithDefaults renders today's chart with the values.yaml of another, as --reuse-values does.
// The output includes the values that the templates saw.
func renderWithDefaults(t *testing.T, other string, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(chartDir)))
	must(t, os.WriteFile(dir+"/values.yaml", []byte(readFile(t, other+"/values.yaml")), 0o600))
	must(t, os.WriteFile(dir+"/templates/seen.yaml", []byte(fillAdded+"seen: {{ toYaml .Values | nindent 2 }}"), 0o600))
	output, err := helmTemplate(t, append([]string{release, dir, "--kube-version=1.36.0"}, args...)...)
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return output
}

func oldDefaultsRenderAlike(t *testing.T) {
	for _, values := range []string{
		"--set=distribution=kubeadm",
		"--values=promises/testdata/0.1.0/values-all.yaml",
		// Newer values may be given along with --reuse-values.
		"--set=rbac.create=false,serviceAccount.name=own,nameOverride=auth,resourceQuota.enabled=true",
	} {
		today := renderWithDefaults(t, chartDir, values)
		for _, old := range oldReleases {
			if diff := cmp.Diff(today, renderWithDefaults(t, chartAt(t, old.commit), values)); diff != "" {
				t.Errorf("from %s with %s, does templates/_added.tpl lack a default of values.yaml?\n%s", old.commit, values, diff)
			}
		}
	}
}

func nullAndFalseAreKept(t *testing.T) {
	for _, off := range []string{"null", "false"} {
		got := renderWithDefaults(t, chartDir,
			"--set=node.tolerations=null,serviceAccount.create=false,rbac.create="+off)
		for _, unwanted := range []string{"\nkind: ClusterRole\n", "\nkind: ServiceAccount\n"} {
			if strings.Contains(got, unwanted) {
				t.Errorf("with %s, it renders %q", off, unwanted)
			}
		}
		if tolerations := rendered(got).specs()["worker"].Tolerations; len(tolerations) > 0 {
			t.Errorf("got the tolerations %v", tolerations)
		}
	}
}

// upgradeAndRollBack upgrades twice: first with the values that old was installed with, and then with --reuse-values.
func (c cluster) upgradeAndRollBack(t *testing.T, old, values string) {
	unpinned(t)
	oldTag, newTag := appVersionOf(t, old), appVersionOf(t, chartDir)
	if oldTag == newTag {
		t.Fatalf("the image tag is still %s, so a node may keep the old image", oldTag)
	}
	c.helmRelease(t, "install", release, old, "--create-namespace", unvalidatedFlag, "--set="+values)
	defer c.helmRelease(t, "uninstall", release)
	c.requireImageTag(t, oldTag)
	installed := c.helmRelease(t, "get", "manifest", release)

	account := c.accountKubeconfig(t, release, release)
	flags := append([]string{"--state.configmap=" + release + "/" + historyName}, "--kubeconfig", account)
	e := startExporter(t, append(flags, "--interval=4s")...)
	defer e.Kill()
	c.helmRelease(t, "upgrade", release, chartDir, unvalidatedFlag, "--set="+values)
	c.requireImageTag(t, newTag)
	upgraded := c.helmRelease(t, "get", "manifest", release)
	e.awaitWatched(t, release+"/"+release)
	e.awaitSilence(t)
	// Until the upgrade it had the old role, under which some of its own requests are refused.
	e.requireEpisodes(t, func(e report.Episode) bool { return e.Component == "exporter" && e.Status == report.Unknown })

	c.helmRelease(t, "rollback", release, "1")
	c.requireImageTag(t, oldTag)
	if diff := cmp.Diff(installed, c.helmRelease(t, "get", "manifest", release)); diff != "" {
		t.Errorf("the rollback's manifest differs:\n%s", diff)
	}
	// The rollback takes rights from it. It may warn of that until its pod is replaced, but must not page.
	e.awaitNextReviews(t)
	e.requireEpisodes(t, func(e report.Episode) bool {
		return e.Status != report.Failing && (e.Component == "exporter" || e.Component == release+"/"+release)
	})
	e.Kill()

	c.helmRelease(t, "upgrade", release, chartDir, unvalidatedFlag, "--reuse-values")
	c.requireImageTag(t, newTag)
	if diff := cmp.Diff(upgraded, c.helmRelease(t, "get", "manifest", release)); diff != "" {
		t.Errorf("--reuse-values changes the manifest:\n%s", diff)
	}
	runCheck(t, flags...).requireSilent(t)
}

// awaitNextReviews waits for a run of the permission check that has started after this call.
func (e exporter) awaitNextReviews(t *testing.T) {
	t.Helper()
	now := float64(time.Now().UnixMilli()) / 1000
	eventually(t, "the permissions are reviewed again", func() error {
		scraped := e.scrape(t)
		of := func(name string) float64 { return scraped.series(name, "check", report.CheckPermission).sum() }
		if of("kubeauth_check_last_run_timestamp_seconds")-of("kubeauth_check_duration_seconds") < now {
			return errors.New("they are not")
		}
		return nil
	})
}

// requireEpisodes judges every problem so far, including those that ended between two scrapes.
func (e exporter) requireEpisodes(t *testing.T, isAllowed func(report.Episode) bool) {
	t.Helper()
	var status struct{ Episodes []report.Episode }
	must(t, json.Unmarshal([]byte(e.get(t, "/status.json")), &status))
	for _, episode := range status.Episodes {
		if !isAllowed(episode) {
			t.Errorf("it raised %s [%s], and now says:\n%s", episode.Status, episode.Key, e.results(t))
		}
	}
}

func appVersionOf(t *testing.T, chart string) string {
	t.Helper()
	var metadata struct{ AppVersion string }
	must(t, yaml.Unmarshal([]byte(readFile(t, chart+"/Chart.yaml")), &metadata))
	return metadata.AppVersion
}

// helmRelease runs helm in the release's namespace.
func (c cluster) helmRelease(t *testing.T, args ...string) string {
	t.Helper()
	output, err := runHelm(t, append(args, "--namespace="+release, "--kubeconfig="+c.Kubeconfig)...)
	if err != nil {
		t.Fatalf("helm %s: %v\n%s", args[0], err, output)
	}
	return output
}

func (c cluster) requireImageTag(t *testing.T, tag string) {
	t.Helper()
	images := strings.Fields(c.kubectl(t, "get", "deployments,daemonsets", "-n", release, "-o=jsonpath={..image}"))
	if len(images) < 2 {
		t.Fatalf("got the images %q, want one for each scope", images)
	}
	for _, image := range images {
		if !strings.HasSuffix(image, ":"+tag) {
			t.Errorf("got the image %s, want the tag %s", image, tag)
		}
	}
}
