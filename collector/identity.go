package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func identityInfo() Family {
	return Family{
		Name:   "kubeauth_identity_info",
		Help:   "As which user, and by which method, the component's permissions are reviewed. Always 1.",
		Labels: []string{"component", "user", "method"},
		samples: func(r *report.Report, emit emitter) {
			for _, identity := range r.Identities {
				emit(1, identity.Component, identity.User, string(identity.Method))
			}
		},
	}
}
