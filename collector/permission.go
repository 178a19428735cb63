package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func permissionAllowed() Family {
	return permissions(false, "kubeauth_permission_allowed",
		"Whether the API server allows a request that the component needs: 1 is healthy. Absent when unknown.")
}

func forbiddenPermissionAllowed() Family {
	return permissions(true, "kubeauth_forbidden_permission_allowed",
		"Whether the API server allows a request that it must refuse: 0 is healthy. Absent when unknown.")
}

func permissions(forbidden bool, name, help string) Family {
	return Family{
		Name:   name,
		Help:   help,
		Labels: []string{"component", "verb", "api_group", "resource", "resource_namespace", "resource_name", "field_selector"},
		samples: func(r *report.Report, emit emitter) {
			for _, p := range r.Permissions {
				if q := p.Request; p.Forbidden == forbidden {
					emit.flag(p.Allowed, p.Component, q.Verb, q.APIGroup, q.Resource, q.Namespace, q.Name, q.FieldSelector)
				}
			}
		},
	}
}
