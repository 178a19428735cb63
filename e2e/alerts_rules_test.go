//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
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
					Summary string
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
		if !strings.HasPrefix(rule.Annotations.Summary, "{{ with or $labels.cluster $externalLabels.cluster }}") {
			t.Errorf("the summary of %s does not name the cluster", rule.Alert)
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

func TestAlertsFallBackOnTheChartsClusterName(t *testing.T) {
	t.Parallel()
	const name = "eu \"1\" }} {{ `\\ http://é"
	values := fmt.Sprintf("{clusterName: %q, prometheusRule: {enabled: true}}", name)
	output, err := tool(t, "helm", "template", chartDir, "--show-only", "templates/prometheusrule.yaml",
		"--values", writeFile(t, "values.yaml", values))
	must(t, err)
	var rule struct{ Spec json.RawMessage }
	must(t, yaml.Unmarshal([]byte(output), &rule))

	tests := fmt.Sprintf("rule_files: [%q]\ntests:", writeFile(t, "rules.json", string(rule.Spec)))
	for external, want := range map[string]string{"{}": name, "{cluster: hub}": "hub"} {
		tests += fmt.Sprintf(`
  - interval: 1m
    external_labels: %s
    input_series:
      - series: kubeauth_problem{component="dns", target="t", reason="denied", status="failing", instance="a:1"}
        values: 1x10
    alert_rule_test:
      - eval_time: 9m
        alertname: KubeAuthPermissionDenied
        exp_alerts:
          - exp_labels: {component: dns, severity: critical}
            exp_annotations: {summary: %q, description: %q}`,
			external, want+": dns is refused a request that it needs.",
			"dns: t (denied), across the cluster\nFor the fix, run from the network of cluster "+want+
				":\ncurl 'http://a:1/status.txt?id='\n\nReported from 1 place(s).")
	}
	if output, err := tool(t, "promtool", "test", "rules", writeFile(t, "tests.yaml", tests)); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
