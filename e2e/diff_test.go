//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func (c cluster) snapshot(t *testing.T) string {
	t.Helper()
	taken := run(t, "snapshot", "--kubeconfig", c.Kubeconfig)
	if taken.exitCode != 0 {
		t.Fatalf("%+v", taken)
	}
	return taken.stdout
}

func (c cluster) diff(t *testing.T, args ...string) outcome {
	t.Helper()
	return outcomeOf(t, run(t, append([]string{"diff", "-o", "json", "--kubeconfig", c.Kubeconfig}, args...)...))
}

func (c cluster) bindAddOn(t *testing.T, role string) {
	t.Helper()
	c.apply(t, roleOf(role, "list", "services, endpoints")+bindingOf(role, role, "ServiceAccount dns-sync/dns-sync"))
}

func TestDiffAcrossAnUpgrade(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{Version: "1.33.4", ControllerManager: true})
	must(t, c.InstallAddons(t.Context()))
	c.apply(t, `{apiVersion: v1, kind: Namespace, metadata: {name: dns-sync}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: dns-sync, namespace: dns-sync}}`)
	c.bindAddOn(t, "dns-sync-v1")
	taken, oldRoles := c.snapshot(t), c.roleRequests(t)
	if secret := regexp.MustCompile(`-----BEGIN|eyJhbGci`).FindString(taken); secret != "" {
		t.Errorf("the snapshot holds %s", secret)
	}
	before := writeFile(t, "before.json", taken)
	if same := c.diff(t, before); len(same.results) != 1 || same.exitCode != 0 {
		t.Errorf("nothing has changed, and got %+v", same.results)
	}

	must(t, c.Upgrade(t.Context(), "1.34.3"))
	c.bindAddOn(t, "dns-sync-v2")
	c.kubectl(t, "delete", "clusterrole/dns-sync-v1", "clusterrolebinding/dns-sync-v1")
	// Without the label, the controller would soon find that kube-proxy has no node to run on.
	c.apply(t, "{apiVersion: v1, kind: Node, metadata: {name: replacement, labels: {kubernetes.io/os: linux}}}")
	c.kubectl(t, "delete", "node", lab.NodeName)
	upgraded := c.diff(t, before)
	upgraded.requireSilent(t)
	requireSays(t, run(t, "diff", "--kubeconfig", c.Kubeconfig, before).stdout, "user system:kube-scheduler: Gained.")

	// An API server adds rules to stock roles and takes none away, so each true
	// change is a request that some role lists now, and did not before.
	gains := upgraded.matching(want{check: report.CheckGrant})
	added := slices.DeleteFunc(c.roleRequests(t), func(r [2]string) bool { return slices.Contains(oldRoles, r) })
	for _, gain := range gains {
		if !slices.ContainsFunc(added, func(r [2]string) bool { return r[1] == gain.Target }) || strings.Contains(gain.Component, "dns-sync") {
			t.Errorf("not a true change: %+v", gain)
		}
	}
	if len(gains) == 0 || len(gains) != len(upgraded.results)-1 {
		t.Errorf("want gains and nothing else, got %+v", upgraded.results)
	}

	c.dropResource(t, "dns-sync-v2", "endpoints")
	c.requireRefused(t, c.accountKubeconfig(t, "dns-sync", "dns-sync"), "/api/v1/endpoints", "Forbidden")
	c.check(t).requireSilent(t)
	unprofiled := want{component: "service account dns-sync/dns-sync", target: "list endpoints", status: report.Warning}
	live := c.diff(t, before)
	live.requireProblems(t, unprofiled)
	live.require(t, want{target: "list endpoints", says: []string{"the API server now refuses it", "ClusterRole dns-sync-v2"}})
	live.requireExit(t, 1)
	c.diff(t, before, "--fail-on=failing").requireExit(t, 0)
	c.diff(t, before, "--config.file", writeFile(t, "config.yaml", "accept: [{check: grant, target: list endpoints}]")).requireSilent(t)

	c.dropResource(t, "system:coredns", "services")
	needed := func(verb string) want {
		return want{check: report.CheckGrant, component: "service account kube-system/coredns", target: verb + " services", status: report.Failing}
	}
	cause := want{check: report.CheckGrant, component: "service account kube-system/coredns", status: report.Failing, says: []string{"list services, watch services"}}
	after := c.snapshot(t)
	offline := outcomeOf(t, runWith(t, after, "diff", "-o", "json", before, "-"))
	live = c.diff(t, before)
	for _, got := range []outcome{live, offline} {
		got.requireProblems(t, unprofiled, cause)
		got.requireConsequences(t, cause, needed("list"), needed("watch"))
		got.requireExit(t, 2)
	}
	c.paste(t, live.root(t, unprofiled).Fix)
	c.paste(t, live.root(t, cause).Fix)
	forget := markTranscript(t)
	eventually(t, "both are mended", func() error {
		if mended := c.diff(t, before); mended.exitCode != 0 {
			return errors.New(mended.String())
		}
		return nil
	})
	forget()
	c.requireServed(t, c.accountKubeconfig(t, "dns-sync", "dns-sync"), "/api/v1/endpoints")

	foreign := writeFile(t, "foreign.json", strings.Replace(taken, `"cluster": "`, `"cluster": "0`, 1))
	requireSays(t, run(t, "diff", "--kubeconfig", c.Kubeconfig, foreign).stderr, "cannot compare the cluster")
	c.API.Kill()
	if failed := run(t, "snapshot", "--kubeconfig", c.Kubeconfig); failed.exitCode != 3 || failed.stdout != "" {
		t.Errorf("with no API server: %+v", failed)
	}
}

// roleRequests returns each role's name with each request that it lists.
func (c cluster) roleRequests(t *testing.T) [][2]string {
	t.Helper()
	var roles rbacv1.RoleList
	must(t, json.Unmarshal([]byte(c.kubectl(t, "get", "clusterroles,roles", "-A", "-o", "json")), &roles))
	var listed [][2]string
	for _, role := range roles.Items {
		for _, rule := range role.Rules {
			expanded := config.Rule{
				Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames,
				NonResourceURLs: rule.NonResourceURLs, Namespace: role.Namespace,
			}
			for _, request := range expanded.Requests() {
				listed = append(listed, [2]string{role.Name, request.String()})
			}
		}
	}
	return listed
}
