package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func chainValid() Family {
	return Family{
		Name:   "kubeauth_certificate_chain_valid",
		Help:   "Whether the certificate in source verifies against the CAs in trust: 1 is healthy.",
		Labels: []string{"component", "source", "trust"},
		samples: func(r *report.Report, emit emitter) {
			for _, chain := range r.Chains {
				emit.flag(chain.Valid, chain.Component, chain.Source, chain.Trust)
			}
		},
	}
}

func chainNotAfter() Family {
	return Family{
		Name:   "kubeauth_certificate_chain_not_after_timestamp_seconds",
		Help:   "When the best verified chain ends, which may be before its leaf does. Absent when there is none.",
		Labels: []string{"component", "source", "trust"},
		samples: func(r *report.Report, emit emitter) {
			for _, chain := range r.Chains {
				emit.timestamp(chain.NotAfter, chain.Component, chain.Source, chain.Trust)
			}
		},
	}
}
