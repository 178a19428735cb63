package profile

import (
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
)

func builtIn(t *testing.T) []config.Component {
	t.Helper()
	components, err := Components()
	if err != nil {
		t.Fatal(err)
	}
	merged, err := config.Merge(components, nil)
	if err != nil {
		t.Fatal(err)
	}
	if len(merged) != len(components) {
		t.Fatalf("%d entries have only %d names", len(components), len(merged))
	}
	return merged
}

func TestEveryImpactIsASentence(t *testing.T) {
	for _, component := range builtIn(t) {
		if !strings.HasSuffix(component.Impact, ".") {
			t.Errorf("%s: impact is %q", component.Origin, component.Impact)
		}
		for _, rule := range component.Rules {
			if rule.Impact != "" && !strings.HasSuffix(rule.Impact, ".") {
				t.Errorf("%s: impact is %q", rule.Origin, rule.Impact)
			}
		}
	}
}

func TestKubeletStaysWithinItsBudget(t *testing.T) {
	requests := 0
	for _, component := range builtIn(t) {
		for _, rule := range component.Rules {
			if component.Name == "kubelet" {
				requests += len(rule.Requests())
			}
		}
	}
	if requests == 0 || requests > 14 {
		t.Errorf("the kubelet has %d requests, want 1 to 14", requests)
	}
}

func TestABareAPIServerGetsFortyReviews(t *testing.T) {
	requests := 0
	for _, component := range builtIn(t) {
		for _, rule := range component.Rules {
			if component.Name != "kubelet" && component.Workload == nil && (component.When == "" || component.When == config.WhenSelfManaged) && rule.When == "" && rule.Since == 0 && rule.Before == 0 {
				requests += len(rule.Requests())
			}
		}
	}
	if requests < 40 {
		t.Errorf("%d requests need no node, account or version, want at least 40", requests)
	}
}

func TestControllersAreNamedAfterTheirAccounts(t *testing.T) {
	for _, component := range builtIn(t) {
		if component.Origin.File != "built-in components/controllers.yaml" {
			continue
		}
		if component.When != config.WhenAccountExists || component.Identity.ServiceAccount != "kube-system/"+component.Name {
			t.Errorf("%s has account %q and condition %q", component.Name, component.Identity.ServiceAccount, component.When)
		}
	}
}
