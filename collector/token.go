package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func tokenExpiration() Family {
	return Family{
		Name:   "kubeauth_token_expiration_timestamp_seconds",
		Help:   "When the token ends. Absent for a token that states no end.",
		Labels: []string{"component", "source"},
		samples: func(r *report.Report, emit emitter) {
			for _, token := range r.Tokens {
				emit.timestamp(token.Expires, token.Component, token.Source)
			}
		},
	}
}
