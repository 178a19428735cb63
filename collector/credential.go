package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func credentialAccepted() Family {
	return Family{
		Name:   "kubeauth_credential_accepted",
		Help:   "1 if the API server takes the component's own credential, 0 on a 401 or when it has expired. Absent otherwise.",
		Labels: []string{"component"},
		samples: func(r *report.Report, emit emitter) {
			for _, credential := range r.Credentials {
				emit.flag(credential.Accepted, credential.Component)
			}
		},
	}
}
