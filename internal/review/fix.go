package review

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/shell"
)

// grantFix says how to allow request, and as little else as RBAC can express.
func grantFix(component string, who rbac.Subject, request report.Request, denied []Trial) string {
	if who.User == "" && len(who.Groups) == 0 {
		return "Allow the user of this credential to " + request.String() + "."
	}
	lines := []string{"Restore the grant that was lost, or add one:"}
	if strings.HasPrefix(who.User, "system:node:") && slices.Contains(who.Groups, "system:nodes") {
		lines[0] = "Check that the API server runs the Node authorizer. If it does, restore the grant that was lost, or add one:"
	}
	perNode := strings.Contains(who.User, report.NodeName)
	if perNode && len(who.Groups) > 0 {
		// A grant to the sampled nodes would end the alert and leave the rest broken.
		request.Name = objectName(request)
		request.FieldSelector = ""
		if strings.Contains(request.Name, report.NodeName) {
			request.Name = ""
		}
		if !request.NamesNode() {
			return strings.Join(append(lines, grantCommands(component, rbac.Subject{Groups: who.Groups}, request)...), "\n")
		}
	}
	for _, trial := range denied {
		onNode := rbac.Subject{User: strings.ReplaceAll(who.User, report.NodeName, trial.Node), Groups: who.Groups}
		owner := component
		if perNode {
			owner += ":" + trial.Node
		}
		for _, command := range grantCommands(owner, onNode, request.ForNode(trial.Node)) {
			if !slices.Contains(lines, command) {
				lines = append(lines, command)
			}
		}
	}
	return strings.Join(lines, "\n")
}

// grantCommands create a role for request alone, and bind who to it.
func grantCommands(owner string, who rbac.Subject, request report.Request) []string {
	kind := "clusterrole"
	var scope []string
	if request.Namespace != "" {
		kind, scope = "role", []string{"--namespace=" + request.Namespace}
	}

	resource, flag := request.Resource, "--non-resource-url="
	if !request.IsNonResource() {
		resource, flag = qualifiedResource(request), "--resource="
	}
	rule := []string{"--verb=" + request.Verb, flag + resource}
	parts := []string{owner, request.Verb, strings.TrimPrefix(resource, "/")}
	if object := objectName(request); object != "" {
		rule, parts = append(rule, "--resource-name="+object), append(parts, object)
	}
	// RBAC names may hold anything but these two, and kubectl takes a leading dash for a flag.
	name := strings.TrimLeft(strings.NewReplacer("/", "-", "%", "-").Replace(strings.Join(parts, ":")), "-")

	return []string{
		shell.Command(slices.Concat([]string{"kubectl", "create", kind, name}, scope, rule)...),
		shell.Command(slices.Concat([]string{"kubectl", "create", kind + "binding", name}, scope, []string{"--" + kind + "=" + name, subjectFlag(who)})...),
	}
}

// qualifiedResource is kubectl's "resource.group/subresource".
func qualifiedResource(request report.Request) string {
	return strings.TrimSpace(report.Request{APIGroup: request.APIGroup, Resource: request.Resource}.String())
}

func subjectFlag(who rbac.Subject) string {
	if namespace, name, ok := who.ServiceAccount(); ok {
		return "--serviceaccount=" + namespace + ":" + name
	}
	if who.User != "" {
		return "--user=" + who.User
	}
	return "--group=" + who.Groups[0]
}
