//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// root returns the one root problem that is like w.
func (o outcome) root(t *testing.T, w want) report.Result {
	t.Helper()
	var found []report.Result
	for _, result := range o.matching(w) {
		if result.IsRootProblem() {
			found = append(found, result)
		}
	}
	if len(found) != 1 {
		t.Fatalf("want one root problem like %+v, got %d among:\n%s", w, len(found), o)
	}
	return found[0]
}

func (o outcome) consequencesOf(root report.Result) []report.Result {
	var found []report.Result
	for _, result := range o.results {
		if result.CausedBy != nil && *result.CausedBy == root.Key {
			found = append(found, result)
		}
	}
	return found
}

// requireConsequences asserts that the root problem like cause has a consequence like each of wants.
func (o outcome) requireConsequences(t *testing.T, cause want, wants ...want) {
	t.Helper()
	consequences := outcome{invocation: o.invocation, results: o.consequencesOf(o.root(t, cause))}
	for _, w := range wants {
		consequences.require(t, w)
	}
}

// commandsOf returns a fix from its first kubectl line on.
func commandsOf(t *testing.T, fix fmt.Stringer) string {
	t.Helper()
	_, rest, found := strings.Cut("\n"+fix.String(), "\nkubectl ")
	if !found {
		t.Fatalf("the fix has no command: %s", fix)
	}
	return "kubectl " + rest
}

// paste gives a shell the commands of a fix, as they are printed.
func (c cluster) paste(t *testing.T, fix fmt.Stringer) {
	t.Helper()
	kubectl, err := lab.Tool("kubectl")
	must(t, err)
	shell := exec.CommandContext(t.Context(), "sh", "-e")
	shell.Stdin = strings.NewReader(commandsOf(t, fix) + "\n")
	shell.Env = []string{"PATH=" + filepath.Dir(kubectl), "KUBECONFIG=" + c.Kubeconfig, "HOME=" + t.TempDir()}
	shell.Env = append(shell.Env, lab.Thrift()...)
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", fix, err, output)
	}
}

// requireMended holds a diagnosis to its word: once root is repaired, neither it
// nor any of its consequences is a problem in what check says next. What else
// it says may still be changing, and is not pinned.
func (o outcome) requireMended(t *testing.T, root report.Result, check func() outcome) {
	t.Helper()
	defer markTranscript(t)()
	eventually(t, "the repair of "+root.String()+" mends its consequences", func() error {
		after := report.ByKey(check().results)
		for _, result := range append(o.consequencesOf(root), root) {
			if now := after[result.Key]; now.Status.IsProblem() {
				return fmt.Errorf("%s is still %s: %s", result.Key, now.Status, now.Message)
			}
		}
		return nil
	})
}

// mend pastes the fix of the root problem that is like w, and requires it to work.
func (c cluster) mend(t *testing.T, o outcome, w want, args ...string) {
	t.Helper()
	root := o.root(t, w)
	c.paste(t, root.Fix)
	o.requireMended(t, root, func() outcome { return c.check(t, args...) })
}

// mendEach pastes the fix of one root problem after another, and requires each to work.
func (c cluster) mendEach(t *testing.T, o outcome, args ...string) {
	t.Helper()
	for _, root := range o.results {
		if root.IsRootProblem() {
			c.paste(t, root.Fix)
			o.requireMended(t, root, func() outcome { return c.check(t, args...) })
		}
	}
}

// revokePasted deletes the grants that pasted fixes have added.
func (c cluster) revokePasted(t *testing.T) {
	t.Helper()
	admin := newDirectClient(t, c.Config())
	for _, kind := range []string{"clusterrole", "clusterrolebinding", "role", "rolebinding"} {
		var list metav1.PartialObjectMetadataList
		must(t, admin.call(t.Context(), http.MethodGet, "/apis/"+rbacV1+"/"+kind+"s", nil, &list))
		for _, object := range list.Items {
			if strings.Contains(object.Name, "-restored-") {
				c.kubectl(t, "delete", "--namespace="+object.Namespace, kind, object.Name)
			}
		}
	}
}
