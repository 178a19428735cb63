package collector

import "github.com/kube-auth-exporter/kube-auth-exporter/internal/report"

func certificateRequests() Family {
	return Family{
		Name:   "kubeauth_certificate_requests",
		Help:   "Certificate signing requests that the API holds, by state: pending, approved (and not issued), issued, denied or failed. Signers but the kubelet's two and kubernetes.io/kube-apiserver-client count as other.",
		Labels: []string{"signer", "state"},
		samples: func(r *report.Report, emit emitter) {
			for _, requests := range r.RequestCounts {
				emit(float64(requests.Count), requests.Signer, requests.State)
			}
		},
	}
}

func oldestCertificateRequest() Family {
	return Family{
		Name:   "kubeauth_certificate_request_oldest_creation_timestamp_seconds",
		Help:   "When the oldest of those requests was made. Absent when there is none.",
		Labels: []string{"signer", "state"},
		samples: func(r *report.Report, emit emitter) {
			for _, requests := range r.RequestCounts {
				emit.timestamp(requests.Oldest, requests.Signer, requests.State)
			}
		},
	}
}
