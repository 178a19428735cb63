package openshift

import (
	"context"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// rollOut holds the revisions at both ends of a roll-out. They are equal when there is none.
type rollOut struct {
	// current is the oldest that a node runs, or zero if no node runs any.
	current int
	// target is the revision that is being rolled out.
	target int
}

// readRevisions says how far an operand's roll-out is.
func readRevisions(ctx context.Context, client *kube.Client, o profile.Operand) (rollOut, error) {
	status, err := readStatus[struct {
		LatestAvailableRevision int
		NodeStatuses            []struct{ CurrentRevision, TargetRevision int }
	}](ctx, client, "operator.openshift.io", o.Resource, "cluster")

	r := rollOut{target: status.LatestAvailableRevision}
	for _, node := range status.NodeStatuses {
		// A node that has just joined is at zero.
		if node.CurrentRevision > 0 && (r.current == 0 || node.CurrentRevision < r.current) {
			r.current = node.CurrentRevision
		}
		r.target = max(r.target, node.CurrentRevision, node.TargetRevision)
	}
	return r, err
}

// readStatus returns the zero status for an object that does not exist.
func readStatus[Status any](ctx context.Context, client *kube.Client, group, resource, name string) (Status, error) {
	need := report.Request{APIGroup: group, Resource: resource, Name: name}
	decoded, err := kube.GetObject[struct{ Status Status }](ctx, client, need)
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return decoded.Status, err
}

// maxMissing bounds what one condition can add to a report. The API server,
// which needs the most, has about 40 objects.
const maxMissing = 64

var (
	// As in "missing required resources: [configmaps: a,b-6, secrets: c-6]".
	installerList = regexp.MustCompile(`\b(secret|configmap)s: ([^\s\]]+)`)
	// As in `RevisionControllerDegraded: secret "c" not found`.
	revisionSource = regexp.MustCompile(`\b(secret|configmap)s? "([^"]+)" not found`)
)

// readMissing returns the objects that the operand's ClusterOperator reports as
// missing. Its message also names those that a roll-out lacks for a moment, so
// the message counts only once the Degraded condition is true.
func readMissing(ctx context.Context, client *kube.Client, o profile.Operand) ([]kube.Ref, error) {
	status, err := readStatus[struct {
		Conditions []struct{ Type, Status, Message string }
	}](ctx, client, "config.openshift.io", "clusteroperators", o.Name)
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
