//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kube-auth-exporter/kube-auth-exporter/collector"
	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

// tool runs one of the lab's tools, and returns all that it printed.
func tool(t *testing.T, name string, args ...string) (string, error) {
	t.Helper()
	path, err := lab.Tool(name)
	must(t, err)
	output, err := exec.CommandContext(t.Context(), path, args...).CombinedOutput()
	return string(output), err
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	const dir = "../deploy/alerts/"
	if output, err := tool(t, "promtool", "test", "rules", dir+"alerts.test.yaml", dir+"behaviour.test.yaml"); err != nil {
		t.Errorf("%v\n%s", err, output)
	}

	source, tests := readFile(t, dir+"rules.yaml"), readFile(t, dir+"alerts.test.yaml")
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations struct {
					Runbook string `json:"runbook_url"`
				}
			}
		}
	}
	must(t, yaml.Unmarshal([]byte(source), &file))
	for _, rule := range file.Groups[0].Rules {
		if rule.Alert == "" {
			continue
		}
		if !strings.Contains(tests, rule.Alert+", exp_alerts: []") || !strings.Contains(tests, rule.Alert+"\n        exp_alerts:\n") {
			t.Errorf("%s lacks a test of firing, or of not firing", rule.Alert)
		}
		if runbook := readFile(t, filepath.Join("../docs/runbooks", rule.Alert+".md")); !strings.HasPrefix(runbook, "# "+rule.Alert+"\n") ||
			!strings.Contains(rule.Annotations.Runbook, "/runbooks/"+rule.Alert+"{{") {
			t.Errorf("%s links to another alert's runbook", rule.Alert)
		}
	}

	exported := map[string]bool{"kubeauth_build_info": true}
	for _, family := range collector.Families() {
		exported[family.Name] = true
	}
	for _, match := range regexp.MustCompile(`[ (](kubeauth_\w+)`).FindAllStringSubmatch(source, -1) {
		if !exported[match[1]] {
			t.Errorf("the rules use %s, which is not exported", match[1])
		}
	}
}
