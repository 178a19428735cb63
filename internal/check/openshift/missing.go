package openshift

import (
	"context"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
)

// maxMissing bounds what one condition can add to a report. The API server,
// which needs the most, has about 40 objects.
const maxMissing = 64

var (
	// As in "missing required resources: [configmaps: a,b-6, secrets: c-6]".
	installerList = regexp.MustCompile(`\b(secret|configmap)s: ([^\s\]]+)`)
	// As in `RevisionControllerDegraded: secret "c" not found`.
	revisionSource = regexp.MustCompile(`\b(secret|configmap)s? "([^"]+)" not found`)
)

// readMissing returns the objects that the operand's ClusterOperator is degraded
// for lack of. The message runs ahead of the status, which waits out what a
// roll-out causes in passing, so only a true condition counts.
func readMissing(ctx context.Context, client *kube.Client, o profile.Operand) ([]kube.Ref, error) {
	status, err := readStatus[struct {
		Conditions []struct{ Type, Status, Message string }
	}](ctx, client, configGroup, "clusteroperators", o.Name)
	for _, condition := range status.Conditions {
		if condition.Type == "Degraded" && condition.Status == string(metav1.ConditionTrue) {
			return missingIn(condition.Message, o.Namespace()), err
		}
	}
	return nil, err
}

// missingIn reads a message, which has a line for each controller. It takes
// nothing from it but valid names.
func missingIn(message, namespace string) []kube.Ref {
	var refs []kube.Ref
	for line := range strings.Lines(message) {
		var matches [][]string
		if _, list, ok := strings.Cut(line, "missing required resources: "); ok {
			matches = installerList.FindAllStringSubmatch(list, maxMissing)
		} else if strings.HasPrefix(line, "RevisionControllerDegraded: ") {
			matches = revisionSource.FindAllStringSubmatch(line, maxMissing)
		}
		for _, match := range matches {
			ref := kube.Ref{Kind: kube.ConfigMap, Namespace: namespace}
			if match[1] == "secret" {
				ref.Kind = kube.Secret
			}
			for ref.Name = range strings.SplitSeq(match[2], ",") {
				if len(refs) < maxMissing && len(validation.IsDNS1123Subdomain(ref.Name)) == 0 && !slices.Contains(refs, ref) {
					refs = append(refs, ref)
				}
			}
		}
	}
	return refs
}
