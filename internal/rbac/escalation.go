package rbac

import (
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Escalation says what more than request its holder could then do, as a phrase
// such as "act as others". It is empty if no such way is known.
func Escalation(request report.Request) string {
	const read, write = "get list watch", "create update patch"
	if request.Verb == "impersonate" {
		return "act as others"
	}
	for _, way := range []struct{ verbs, group, resources, gain string }{
		{"bind escalate " + write, "rbac.authorization.k8s.io", "roles clusterroles rolebindings clusterrolebindings", "hand out permissions"},
		{read, "", "secrets", "read credentials"},
		{write, "", "secrets serviceaccounts/token", "get a service account's token"},
		{write, "", "pods pods/ephemeralcontainers replicationcontrollers", runAsAnyone},
		{write, "apps", "deployments daemonsets statefulsets replicasets", runAsAnyone},
		{write, "batch", "jobs cronjobs", runAsAnyone},
		// A WebSocket opens with a get.
		{"get create", "", "pods/exec pods/attach nodes/proxy", "run commands in others' containers"},
		{write, "", "persistentvolumes", "mount a node's files"},
		{"update patch", "", "namespaces", "lift Pod Security"},
		{"update patch", "", "nodes", "draw others' pods to a node"},
		{"approve sign " + write, "certificates.k8s.io", "signers certificatesigningrequests/approval", issueCertificates},
		{"create", "certificates.k8s.io", "certificatesigningrequests/nodeclient", issueCertificates},
		{write, "admissionregistration.k8s.io", "mutatingwebhookconfigurations validatingwebhookconfigurations mutatingadmissionpolicies", "read or change what others write"},
		{write, "apiregistration.k8s.io", "apiservices", "receive others' requests"},
		{"use", "security.openshift.io", "securitycontextconstraints", runPrivileged},
		{"use", "policy", "podsecuritypolicies", runPrivileged},
	} {
		if way.group == request.APIGroup && hasWord(way.verbs, request.Verb) && hasWord(way.resources, request.Resource) {
			return way.gain
		}
	}
	return ""
}

const (
	runAsAnyone       = "run pods with any account and Secret of the namespace"
	runPrivileged     = "run privileged pods"
	issueCertificates = "get certificates in others' names"
)

func hasWord(words, word string) bool { return slices.Contains(strings.Fields(words), word) }
