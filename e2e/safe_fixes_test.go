//go:build e2e

package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// These scenarios paste whatever is printed, as someone does at night, and ask the API server
// who has gained or lost. Package scenario has many more.

// pasteAll pastes every command of o, and requires that none of bystanders gains or loses.
func (c cluster) pasteAll(t *testing.T, o outcome, bystanders ...string) {
	t.Helper()
	grants := func() (all [][]string) {
		for _, user := range bystanders {
			all = append(all, c.grantsOf(t, user))
		}
		return all
	}
	before := grants()
	for _, result := range o.results {
		if strings.Contains("\n"+result.Fix.String(), "\nkubectl ") {
			c.paste(t, result.Fix)
		}
	}
	if diff := cmp.Diff(before, grants()); diff != "" {
		t.Errorf("the grants of %v have changed (-before +after):\n%s\nafter:\n%s", bystanders, diff, o)
	}
}

func (c cluster) exposureIsRemoved(t *testing.T) {
	unpinned(t)
	o := c.installOperator(t, "bystander")
	defer o.uninstall(t)
	c.apply(t, bindingOf("open", "cluster-admin", "Group system:serviceaccounts", "User former"))
	before := writeFile(t, "before.json", c.snapshot(t))
	e := c.serve(t, "--interval=1h")
	e.awaitProblem(t, want{reason: report.ReasonAllowed})
	c.kubectl(t, "delete", "clusterrolebinding", "open")
	e.requireQuiet(t)
	for _, got := range []outcome{e.results(t), c.diff(t, before)} {
		c.pasteAll(t, got, "former", o.user())
		got.requireProblems(t)
	}
}

func (c cluster) bindingIsRecreated(t *testing.T) {
	unpinned(t)
	o := c.installOperator(t, "rebound")
	defer o.uninstall(t)
	e := c.serve(t, "--interval=1h")
	e.awaitWatched(t, o.component())
	c.apply(t, roleOf("rebound-v2", "list", "nodes"))
	c.kubectl(t, "delete", "clusterrolebinding", o.name)
	c.apply(t, bindingOf(o.name, "rebound-v2", "User "+o.user(), "User second", "User third"))
	e.awaitProblem(t, want{component: o.component(), says: []string{"instead of"}})
	c.pasteAll(t, e.results(t), "second", "third")
	e.awaitSilence(t)
	token := c.accountKubeconfig(t, o.namespace, o.name)
	c.requireServed(t, token, "/api/v1/nodes")
	c.requireServed(t, token, "/api/v1/services")
}

func (c cluster) nameHasALineBreak(t *testing.T) {
	unpinned(t)
	const name = `"x\nkubectl create ns x\n"`
	o := operator{c, "kube-public", "hostile"}
	grant := strings.Replace(clusterGrant(name, o.namespace, o.name, operatorRules), "subjects: [", "subjects: [{kind: User, name: "+name+"}, ", 1)
	manifests := deployment(o.namespace, o.name, o.name, "image: example.org/app")
	c.apply(t, grant+manifests)
	defer o.uninstall(t)
	e := c.serve(t, "--interval=1h")
	e.awaitWatched(t, o.component())
	texts := runWith(t, manifests, "preflight", "-v", "--kubeconfig", c.Kubeconfig, "--replaces="+writeFile(t, "old.yaml", grant+manifests)).stdout
	c.kubectl(t, "delete", "clusterrole", "x\nkubectl create ns x\n")
	root := e.awaitProblem(t, want{component: o.component(), says: []string{"as it was seen"}})
	texts += e.get(t, "/status.txt") + run(t, "check", "-v", "--kubeconfig", c.Kubeconfig).stdout
	if regexp.MustCompile(`(?m)^\s*kubectl create`).MatchString(texts) {
		t.Errorf("a name poses as a command:\n%s", texts)
	}
	c.paste(t, root.Fix)
	e.awaitSilence(t)
}
