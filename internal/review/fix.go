package review

import (
	"slices"
	"strings"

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

// grant is what one subject is to be allowed.
type grant struct {
	who      rbac.Subject
	requests []report.Request
}

// grantFix is one command that allows all that was denied.
func grantFix(component string, who rbac.Subject, denials []denial) string {
	if who.User == "" && len(who.Groups) == 0 {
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
	var manifests []string
	for _, g := range grantsFor(who, denials) {
		manifests = append(manifests, rbac.Manifest(component+"-restored", g.who, g.requests))
	}
	return intro + "\n" + apply(manifests...)
}

// apply is the command that applies YAML documents. The quotes keep the shell
// out of the text, and YAML indents every line of a value.
func apply(manifests ...string) string {
	return "kubectl apply -f - <<'EOF'\n" + strings.Join(manifests, "---\n") + "EOF"
}

func grantsFor(who rbac.Subject, denials []denial) []grant {
	var grants []grant
	add := func(to rbac.Subject, request report.Request) {
		i := slices.IndexFunc(grants, func(g grant) bool { return g.who.User == to.User })
		if i < 0 {
			i, grants = len(grants), append(grants, grant{who: to})
		}
		grants[i].requests = append(grants[i].requests, request)
	}
	// A grant to the nodes that were tried would end the alert and leave the rest broken.
	sampled := strings.Contains(who.User, report.NodeName) && len(who.Groups) > 0
	everyNode := rbac.Subject{Groups: who.Groups}
	if who.IsNode() {
		everyNode.Groups = []string{rbac.NodesGroup}
	}
	for _, d := range denials {
		request := d.request
		if sampled {
			request = onAnyNode(request)
		}
		if (sampled || who.IsNode()) && !request.NamesNode() {
			add(everyNode, request)
			continue
		}
		for _, trial := range d.trials {
			user := strings.ReplaceAll(who.User, report.NodeName, trial.Node)
			add(rbac.Subject{User: user, Groups: who.Groups}, request.ForNode(trial.Node))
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
