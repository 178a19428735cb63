package credential

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// joinGrace is how old a certificate must be before its Node has to exist: the five
// minutes by which the signer backdates it, and five for the kubelet to register.
const joinGrace = 10 * time.Minute

// judgeIdentity adds the verdict on whether the kubelet's credential is that of
// its node. A certificate names its user, so most of this needs no API server.
func (o *outcome) judgeIdentity(ctx context.Context) {
	result := report.Result{
		Key:    report.Key{Check: report.CheckCredential, Component: kubelet, Target: "node identity"},
		Status: report.Failing, Reason: report.ReasonWrongIdentity, Impact: o.owner().Impact,
		Message: fmt.Sprintf("%s is for %s", o.credential, o.who),
	}
	named, given := o.who.NodeName(), o.givenNode()
	denied := slices.ContainsFunc(o.findings.Permissions, isDenied)
	// A 403 that names a token's user does not name its groups.
	groupsAreKnown := o.credential.IsCertificate() || o.connection != nil
	switch {
	case groupsAreKnown && !slices.Contains(o.who.Groups, rbac.NodesGroup) && (named != "" || denied):
		result.Message += ", who is not in the group " + rbac.NodesGroup + ", so the Node authorizer grants it nothing"
		result.Faults = report.Faults(report.WrongIdentity{Source: o.credential.Source})
	case named == "":
		// A user that all nodes share, as on RKE1, has its permissions from roles.
		result.Status = report.OK
	case given != "" && named != given:
		result.Message += ", but this node is " + given +
			", and a kubelet may act only for the node that its credential names"
		result.Faults = report.Faults(report.WrongIdentity{Source: o.credential.Source, OtherNode: true})
	case !o.onHost || given != "" || slices.Contains(o.plan.Nodes, named) || !o.nodeIsMissing(ctx, named):
		result.Status = report.OK
	case o.policy.Now.Sub(o.credential.Life.NotBefore) < joinGrace:
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
		result.Message += ". There is no Node " + named + " yet, but the credential is so new that it may be joining"
	default:
		result.Message += fmt.Sprintf(", but there is no Node %s, and that is not this host's name", named)
	}

	switch result.Status {
	case report.OK:
		result.Reason = ""
	case report.Failing:
		user := rbac.NodeUserPrefix + cmp.Or(given, "<the Node's name>")
		advice := "Issue the kubelet a credential for user " + user + " in group " + rbac.NodesGroup + ", " +
			"or correct the node's name (the kubelet's --hostname-override, the exporter's --node.name). " +
			"Then restart the kubelet."
		result.Fix = report.Advise(advice).And(o.owner().CredentialFixes().Reissue)
	}
	o.findings.Results = append(o.findings.Results, result)
}

// nodeIsMissing reports whether there is no Node with name. A Node that exists is read only once in maxAge.
// It is not enough that name differs from the host's, since overrides and cloud providers choose other names.
func (o *outcome) nodeIsMissing(ctx context.Context, name string) bool {
	if o.connection == nil || o.outage || o.policy.Now.Sub(o.state.nodeSeen) < maxAge {
		return false
	}
	nodes := corev1.SchemeGroupVersion.WithResource("nodes")
	if apierrors.IsNotFound(o.connection.Get(ctx, nodes, "", name, &corev1.Node{})) {
		return true
	}
	o.state.nodeSeen = o.policy.Now
	return false
}
