//go:build e2e

package promises

import (
	"regexp"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

func TestChartValuesStillRender(t *testing.T) {
	helm, err := lab.Tool("helm")
	if err != nil {
		t.Fatal(err)
	}
	// A value that holds such a word must arrive in the output, and not merely be allowed.
	marker := regexp.MustCompile(`kept-[a-z-]+`)
	for _, values := range []string{"values-default.yaml", "values-all.yaml"} {
		t.Run(values, func(t *testing.T) {
			output := run(t, helm, "template", "auth", "../../deploy/helm/kube-auth-exporter", "--kube-version=1.36.0", "--values", release+values)
			for _, word := range marker.FindAllString(string(read(t, release+values)), -1) {
				if !strings.Contains(output, word) {
					t.Errorf("the value with %s has no effect", word)
				}
			}
		})
	}
}
