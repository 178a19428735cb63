package review

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxDenialsPerFix keeps the output linear, since every denial carries its fix.
const maxDenialsPerFix = 50

// denial is a request that is wrongly refused.
type denial struct {
	// index is that of its permission.
	index   int
	request report.Request
	trials  []Trial
}

// grantFix is one command that allows all that was denied.
func grantFix(component string, who rbac.Subject, denials []denial, grants []report.Grant) string {
	if len(grants) == 0 {
		var requests []string
		for _, d := range denials {
			requests = append(requests, d.request.ForNode(d.trials[0].Node).String())
		}
		return "Allow the user of this credential to " + strings.Join(requests, "; ") + "."
	}
	intro := "Restore the grant that was lost, or add one:"
	if who.IsNode() && slices.ContainsFunc(denials, func(d denial) bool { return nodeAuthorizerGrants(d.request) }) {
		intro = "Check that the API server runs the Node authorizer. If it does, restore the grant that was lost, or add one:"
	}
	return intro + "\n" + apply(rbac.Manifests(component+"-restored", grants))
}

// apply is the command that applies YAML documents. The quotes keep the shell
// out of the text, and YAML indents every line of a value.
func apply(manifest string) string {
	return "kubectl apply -f - <<'EOF'\n" + manifest + "EOF"
}

// grantsFor returns nothing if it is not known who was denied.
func grantsFor(component plan.Component, who rbac.Subject, denials []denial) []report.Grant {
	if who.User == "" && len(who.Groups) == 0 {
		return nil
	}
	// A grant to the nodes that were tried would end the alert and leave the rest broken.
	sampled := strings.Contains(who.User, report.NodeName) && len(who.Groups) > 0
	forAll := sampled || (who.IsNode() && (component.Identity == nil || !component.Identity.Alone))
	everyNode := who.Groups
	if who.IsNode() {
		everyNode = []string{rbac.NodesGroup}
	}
	var grants []report.Grant
	for _, d := range denials {
		key, request := component.Permissions[d.index].Key(component.Name), d.request
		if sampled {
			request = onAnyNode(request)
		}
		if forAll && !request.NamesNode() {
			grants = append(grants, report.Grant{Key: key, Groups: everyNode, Request: request})
			continue
		}
		for _, trial := range d.trials {
			user := strings.ReplaceAll(who.User, report.NodeName, trial.Node)
			grants = append(grants, report.Grant{Key: key, User: user, Groups: who.Groups, Request: request.ForNode(trial.Node)})
		}
	}
	return grants
}

// onAnyNode widens request to cover the objects of every node.
func onAnyNode(request report.Request) report.Request {
	request.Name, request.FieldSelector = rbac.ObjectName(request), ""
	if strings.Contains(request.Name, report.NodeName) {
		request.Name = ""
	}
	return request
}

// nodeAuthorizerGrants reports whether request is one that a node needs no role for.
func nodeAuthorizerGrants(request report.Request) bool {
	verbs := map[string]string{
		"/nodes":        "create get list watch update patch",
		"/nodes/status": "update patch",
		"/pods":         "create get list watch delete",
		"/pods/status":  "update patch",
		"/services":     "get list watch",
		"/events":       "create update patch",

		"authentication.k8s.io/tokenreviews":             "create",
		"authorization.k8s.io/subjectaccessreviews":      "create",
		"certificates.k8s.io/certificatesigningrequests": "create get list watch",
		"coordination.k8s.io/leases":                     "create get update patch delete",
	}[request.APIGroup+"/"+request.Resource]
	if request.Resource == "leases" && request.Namespace != "kube-node-lease" {
		return false
	}
	return slices.Contains(strings.Fields(verbs), request.Verb)
}
