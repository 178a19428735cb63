package collector

import (
	"strconv"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// access returns the metrics about permissions, identities and credentials.
func access() []Family {
	return []Family{
		permissions(false, "kubeauth_permission_allowed",
			"Whether the API server allows a request that the component needs: 1 is healthy. Absent when unknown."),
		permissions(true, "kubeauth_forbidden_permission_allowed",
			"Whether the API server allows a request that it must refuse: 0 is healthy. Absent when unknown."),
		{
			Name: "kubeauth_broken_bindings",
			Help: "How many RoleBindings and ClusterRoleBindings name a role that does not exist, " +
				"harmless ones included. Absent when unknown.",
			samples: func(r *report.Report, emit emitter) {
				for _, bindings := range r.Bindings {
					emit(float64(bindings.Broken))
				}
			},
		},
		{
			Name: "kubeauth_watched_workloads",
			Help: "How many workloads are watched, by depth: profile, history, bindings or account. " +
				"A depth with no workloads is left out.",
			Labels: []string{"depth"},
			samples: func(r *report.Report, emit emitter) {
				for _, depth := range report.Depths() {
					if r.Coverage != nil && r.Coverage.Count(depth) > 0 {
						emit(float64(r.Coverage.Count(depth)), string(depth))
					}
				}
			},
		},
		{
			Name: "kubeauth_audit_events_total",
			Help: "Lines of the audit log, by outcome: forbidden, not_admitted, unauthenticated, stale_token, other, " +
				"or skipped if too long or malformed. " +
				"followed is true for lines that may become a problem. Updated once per interval.",
			Labels: []string{"outcome", "followed"},
			samples: func(r *report.Report, emit emitter) {
				for kind, count := range r.Audited {
					emit(float64(count), kind.Outcome, strconv.FormatBool(kind.Followed))
				}
			},
		},
		{
			Name:   "kubeauth_identity_info",
			Help:   "As which user, and by which method, the component's permissions are reviewed. Always 1.",
			Labels: []string{"component", "user", "method"},
			samples: func(r *report.Report, emit emitter) {
				for _, identity := range r.Identities {
					emit(1, identity.Component, identity.User, string(identity.Method))
				}
			},
		},
		{
			Name: "kubeauth_credential_accepted",
			Help: "1 if the API server accepts the component's own credential, 0 on a 401 or when it has expired. " +
				"Absent otherwise.",
			Labels: []string{"component"},
			samples: func(r *report.Report, emit emitter) {
				for _, credential := range r.Credentials {
					emit.boolean(credential.Accepted, credential.Component)
				}
			},
		},
	}
}

func permissions(forbidden bool, name, help string) Family {
	return Family{
		Name: name,
		Help: help,
		Labels: []string{
			"component", "verb", "api_group", "resource", "resource_namespace", "resource_name", "field_selector",
		},
		samples: func(r *report.Report, emit emitter) {
			for _, p := range r.Permissions {
				if q := p.Request; p.Forbidden == forbidden {
					emit.boolean(p.Allowed, p.Component, q.Verb, q.APIGroup, q.Resource, q.Namespace, q.Name, q.FieldSelector)
				}
			}
		},
	}
}
