package openshift

import (
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	operatorGroup = "operator.openshift.io"
	configGroup   = "config.openshift.io"
)

// Revisions are the two ends of a roll-out, and equal when there is none.
type Revisions struct {
	// Current is the oldest that a node runs. It is zero where none does: the
	// control plane is hosted elsewhere, or still being installed.
	Current int
	// Target is the one that every node is headed for.
	Target int
}

// readRevisions says how far an operand's roll-out is.
func readRevisions(ctx context.Context, client *kube.Client, o profile.Operand) (Revisions, error) {
	status, err := readStatus[struct {
		LatestAvailableRevision int
		NodeStatuses            []struct{ CurrentRevision, TargetRevision int }
	}](ctx, client, operatorGroup, o.Resource, "cluster")

	r := Revisions{Target: status.LatestAvailableRevision}
	for _, node := range status.NodeStatuses {
		// A node that has just joined is at zero.
		if node.CurrentRevision > 0 && (r.Current == 0 || node.CurrentRevision < r.Current) {
			r.Current = node.CurrentRevision
		}
		r.Target = max(r.Target, node.CurrentRevision, node.TargetRevision)
	}
	return r, err
}

// readStatus returns the zero status for an object that does not exist.
func readStatus[Status any](ctx context.Context, client *kube.Client, group, resource, name string) (Status, error) {
	request := client.Request(http.MethodGet, schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}, "").Name(name)
	decoded, err := kube.SendJSON[struct{ Status Status }](ctx, request, report.Request{Verb: "get", APIGroup: group, Resource: resource, Name: name})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return decoded.Status, err
}
