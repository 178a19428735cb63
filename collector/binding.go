package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func brokenBindings() Family {
	return Family{
		Name: "kubeauth_broken_bindings",
		Help: "How many RoleBindings and ClusterRoleBindings name a role that does not exist, harmless ones included. Absent when unknown.",
		samples: func(r *report.Report, emit emitter) {
			for _, bindings := range r.Bindings {
				emit(float64(bindings.Broken))
			}
		},
	}
}
