//go:build e2e && measure

package e2e

import (
	"flag"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

var upgrades = flag.String("upgrades", "", "A directory with a folder for each add-on, as docs/development.md describes it.")

// TestNewImageUnderOldRole holds profiles against two versions of their makers' manifests.
func TestNewImageUnderOldRole(t *testing.T) {
	unpinned(t)
	folders, err := filepath.Glob(filepath.Join(*upgrades, "*", "expected.yaml"))
	if err != nil || len(folders) == 0 {
		t.Fatalf("-upgrades names no add-ons: %v", err)
	}
	c := startCluster(t, lab.Options{})
	isWorkload := regexp.MustCompile(`(?m)^kind: (Deployment|DaemonSet|StatefulSet)$`).MatchString
	for _, path := range folders {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			unpinned(t)
			var expected struct {
				Components []string
				// Added is "component: request" for each need that the old role does not meet.
				Added []string
			}
			must(t, yaml.UnmarshalStrict([]byte(readFile(t, path)), &expected))
			checkWith := func(manifest string) outcome {
				defer c.installAddon(t, manifest)()
				got := c.check(t)
				got.requireAddons(t, expected.Components...)
				return got
			}
			old, current := readFile(t, filepath.Join(*upgrades, name, "old.yaml")), readFile(t, filepath.Join(*upgrades, name, "current.yaml"))
			checkWith(old).requireSilent(t)
			checkWith(current).requireSilent(t)

			roles := slices.DeleteFunc(strings.Split(old, "\n---\n"), isWorkload)
			workloads := slices.DeleteFunc(strings.Split(current, "\n---\n"), func(object string) bool { return !isWorkload(object) })
			var denied []string
			for _, grant := range checkWith(strings.Join(append(roles, workloads...), "\n---\n")).matching(want{check: report.CheckPermission, reason: report.ReasonDenied}) {
				if !strings.Contains(grant.Message, "The API server refuses") { // That is a cause that several share.
					denied = append(denied, grant.Component+": "+grant.Target)
				}
			}
			if diff := cmp.Diff(expected.Added, denied, cmpopts.EquateEmpty(), cmpopts.SortSlices(strings.Compare)); diff != "" {
				t.Errorf("under the old role (-want +got):\n%s", diff)
			}
		})
	}
}
