package rbac

import (
	"cmp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Escalation says what else someone who may make request could do, as a phrase
// such as "act as others". It is empty if nothing else is known.
func Escalation(request report.Request) string {
	_, gain := EscalationIn(ruleFor(request))
	return gain
}

// EscalationIn returns a request of rule that has an Escalation, if there is one.
func EscalationIn(rule rbacv1.PolicyRule) (report.Request, string) {
	request, gain := firstEscalation(rule, func(escalationPath) bool { return true })
	// Verbs such as impersonate:user-info, and resources such as uids, serve the same end.
	i := slices.IndexFunc(rule.Verbs, func(verb string) bool { return strings.HasPrefix(verb, "impersonate") })
	if gain == "" && i >= 0 {
		request = report.Request{Verb: rule.Verbs[i], APIGroup: cmp.Or(rule.APIGroups...)}
		request.Resource, gain = cmp.Or(rule.Resources...), actAsOthers
	}
	return request, gain
}

// Escalates reports whether any request of rule has an Escalation.
func Escalates(rule rbacv1.PolicyRule) bool {
	_, gain := EscalationIn(rule)
	return gain != ""
}

// UnsafeForEveryone returns a request of rule that should never be granted to everyone,
// with its Escalation. Using a security policy and reading a named Secret do not
// count, since healthy clusters grant those to everyone.
func UnsafeForEveryone(rule rbacv1.PolicyRule, namespace string) (report.Request, string) {
	request, gain := firstEscalation(rule, func(path escalationPath) bool {
		return path.verbs != "use" && (path.verbs != read || len(rule.ResourceNames) == 0)
	})
	request.Namespace, request.Name = namespace, cmp.Or(rule.ResourceNames...)
	return request, gain
}

func firstEscalation(rule rbacv1.PolicyRule, counts func(escalationPath) bool) (report.Request, string) {
	for _, path := range escalationPaths() {
		if !covers(rule.APIGroups, path.group) || !counts(path) {
			continue
		}
		for resource := range strings.FieldsSeq(path.resources) {
			for verb := range strings.FieldsSeq(path.verbs) {
				if coversResource(rule.Resources, resource) && covers(rule.Verbs, verb) {
					return report.Request{Verb: verb, APIGroup: path.group, Resource: resource}, path.gain
				}
			}
		}
	}
	return report.Request{}, ""
}

// escalationPath is a kind of request that lets its holder escalate. verbs and resources are separated by
// spaces, and gain says what the holder could do.
type escalationPath struct{ verbs, group, resources, gain string }

const read, write = "get list watch", "create update patch"

func escalationPaths() []escalationPath {
	return []escalationPath{
		{"impersonate", "", "users groups serviceaccounts", actAsOthers},
		{
			"bind escalate " + write, rbacv1.GroupName, "roles clusterroles rolebindings clusterrolebindings",
			"grant permissions",
		},
		{read, "", "secrets", "read credentials"},
		{write, "", "secrets serviceaccounts/token", "get a service account's token"},
		{write, "", "pods pods/ephemeralcontainers replicationcontrollers", runAsAnyone},
		{write, "apps", "deployments daemonsets statefulsets replicasets", runAsAnyone},
		{write, "batch", "jobs cronjobs", runAsAnyone},
		// A WebSocket connection is authorized as a get.
		{"get create", "", "pods/exec pods/attach nodes/proxy", "run commands in others' containers"},
		{write, "", "persistentvolumes", "mount a node's files"},
		{"update patch", "", "namespaces", "turn off Pod Security"},
		{"update patch", "", "nodes", "have others' pods scheduled on a node"},
		{"approve sign " + write, "certificates.k8s.io", "signers certificatesigningrequests/approval", issueCertificates},
		{"create", "certificates.k8s.io", "certificatesigningrequests/nodeclient", issueCertificates},
		{
			write, "admissionregistration.k8s.io",
			"mutatingwebhookconfigurations validatingwebhookconfigurations mutatingadmissionpolicies",
			"read or change what others write",
		},
		{write, "apiregistration.k8s.io", "apiservices", "receive others' requests"},
		{"use", "security.openshift.io", "securitycontextconstraints", runPrivileged},
		{"use", "policy", "podsecuritypolicies", runPrivileged},
	}
}

const (
	actAsOthers       = "act as others"
	runAsAnyone       = "run pods with any account and Secret of the namespace"
	runPrivileged     = "run privileged pods"
	issueCertificates = "get certificates in others' names"
)
