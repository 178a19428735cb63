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
	denied := slices.ContainsFunc(o.findings.Permissions, func(p report.Permission) bool { return !p.Allowed && !p.Forbidden })
	// A 403 that names a token's user does not name its groups.
	groupsAreKnown := o.credential.IsCertificate() || o.connection != nil
	node := cmp.Or(given, "<the Node's name>")
	switch {
	case groupsAreKnown && !slices.Contains(o.who.Groups, rbac.NodesGroup) && (named != "" || denied):
		result.Message += fmt.Sprintf(", who is not in the group %s, so the Node authorizer grants it nothing", rbac.NodesGroup)
		result.Faults = report.Faults(report.WrongIdentity{Source: o.credential.Source})
	case named == "":
		// A user that all nodes share, as on RKE1, has its permissions from roles.
		result.Status = report.OK
	case given != "" && named != given:
		result.Message += fmt.Sprintf(", but this node is %s, and a kubelet may act only for the node that its credential names", given)
		result.Faults = report.Faults(report.WrongIdentity{Source: o.credential.Source, OtherNode: true})
	case !o.onHost || given != "" || slices.Contains(o.plan.Nodes, named) || !o.nodeIsMissing(ctx, named):
		result.Status = report.OK
	case o.policy.Now.Sub(o.credential.Life.NotBefore) < joinGrace:
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
		result.Message += fmt.Sprintf(". There is no Node %s yet, but the credential is so new that it may be joining", named)
	default:
		result.Message += fmt.Sprintf(", but there is no Node %s, and that is not this host's name", named)
	}

	switch result.Status {
	case report.OK:
		result.Reason = ""
	case report.Failing:
		result.Fix = report.Advise(fmt.Sprintf(
			"Issue the kubelet a credential for user %s%s in group %s, or correct the node's name (the kubelet's --hostname-override, the exporter's --node.name). Then restart the kubelet.",
			rbac.NodeUserPrefix, node, rbac.NodesGroup)).And(o.owner().CredentialFixes().Reissue)
	}
	o.findings.Results = append(o.findings.Results, result)
}

// nodeIsMissing reports whether there is no such Node. One that exists is asked for
// once in maxAge. A name that is not the host's proves nothing by itself,
// since overrides and cloud providers choose other names.
func (o *outcome) nodeIsMissing(ctx context.Context, name string) bool {
	if o.connection == nil || o.outage || o.policy.Now.Sub(o.memory.nodeSeen) < maxAge {
		return false
	}
	if apierrors.IsNotFound(o.connection.Get(ctx, corev1.SchemeGroupVersion.WithResource("nodes"), "", name, &corev1.Node{})) {
		return true
	}
	o.memory.nodeSeen = o.policy.Now
	return false
}
