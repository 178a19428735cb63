package binding

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

func TestFurtherBindingsAreCounted(t *testing.T) {
	for broken, last := range map[int]string{maxWarnings: "ClusterRoleBinding b49 names", maxWarnings + 7: "7 more bindings"} {
		// A tenant's broken binding is counted in the gauge alone.
		bindings := []*rbac.Binding{{Ref: rbac.Ref{Name: "tenant"}, Users: []string{"jane"}}}
		for i := range broken {
			bindings = append(bindings, &rbac.Binding{Ref: rbac.Ref{Name: fmt.Sprintf("b%02d", i)}, Groups: []string{rbac.NodesGroup}})
		}
		found := Find(&cluster.View{Objects: cluster.Objects{Policy: rbac.NewPolicy(nil, bindings)}}, &plan.Plan{}, nil)
		results := found.Results
		if got := results[len(results)-1].Message; len(results) != min(broken, maxWarnings+1) || !strings.HasPrefix(got, last) || found.Bindings[0].Broken != broken+1 {
			t.Errorf("of %d: %d results, ending in %q, and the count %v", broken, len(results), got, found.Bindings)
		}
	}
}
