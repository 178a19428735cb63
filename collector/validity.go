package collector

import (
	"strconv"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// validity returns the metrics about the lifetimes and the renewal of certificates and tokens.
func validity() []Family {
	return []Family{
		certificateTimes("kubeauth_certificate_not_after_timestamp_seconds",
			"When the certificate expires. Kept after it has expired.",
			func(c *report.Certificate) time.Time { return c.NotAfter }),
		certificateTimes("kubeauth_certificate_not_before_timestamp_seconds",
			"When the certificate starts to be valid.",
			func(c *report.Certificate) time.Time { return c.NotBefore }),
		{
			Name:   "kubeauth_certificate_chain_valid",
			Help:   "Whether the certificate in source verifies against the CAs in trust: 1 is healthy.",
			Labels: []string{"component", "source", "trust"},
			samples: func(r *report.Report, emit emitter) {
				for _, chain := range r.Chains {
					emit.boolean(chain.Valid, chain.Component, chain.Source, chain.Trust)
				}
			},
		},
		{
			Name:   "kubeauth_certificate_chain_not_after_timestamp_seconds",
			Help:   "When the best verified chain expires, which may be before its leaf does. Absent when no chain verifies.",
			Labels: []string{"component", "source", "trust"},
			samples: func(r *report.Report, emit emitter) {
				for _, chain := range r.Chains {
					emit.timestamp(chain.NotAfter, chain.Component, chain.Source, chain.Trust)
				}
			},
		},
		{
			Name: "kubeauth_ca_dependents",
			Help: "What would break without a CA that shares a bundle with another, by kind: " +
				"credential (certificates that chain to it alone), trust (kubeconfigs and CA files that hold it alone), " +
				"and uncounted (places that could not be read) if there are any. Absent while every bundle has one CA.",
			Labels: []string{"subject_cn", "key_id", "kind"},
			samples: func(r *report.Report, emit emitter) {
				for _, ca := range r.Authorities {
					emit(float64(len(ca.Credentials)), ca.Subject, ca.KeyID, "credential")
					emit(float64(len(ca.TrustedAloneBy)), ca.Subject, ca.KeyID, "trust")
					if len(ca.NotCounted) > 0 {
						emit(float64(len(ca.NotCounted)), ca.Subject, ca.KeyID, "uncounted")
					}
				}
			},
		},
		{
			Name:   "kubeauth_token_expiration_timestamp_seconds",
			Help:   "When the token expires. Absent for a token that states no expiry.",
			Labels: []string{"component", "source"},
			samples: func(r *report.Report, emit emitter) {
				for _, token := range r.Tokens {
					emit.timestamp(token.Expires, token.Component, token.Source)
				}
			},
		},
		lifetimeInfo(),
		{
			Name: "kubeauth_clock_skew_seconds",
			Help: "How far this host's clock is ahead of the API server's, to the nearest second; negative when behind. " +
				"Absent when no component's credential got an answer.",
			samples: func(r *report.Report, emit emitter) {
				for _, clock := range r.Clocks {
					emit(clock.Skew.Seconds())
				}
			},
		},
		{
			Name: "kubeauth_certificate_requests",
			Help: "Certificate signing requests that the API holds, by state: " +
				"pending, approved (and not issued), issued, denied or failed. " +
				"All signers except the kubelet's two and kubernetes.io/kube-apiserver-client count as other.",
			Labels: []string{"signer", "state"},
			samples: func(r *report.Report, emit emitter) {
				for _, requests := range r.RequestCounts {
					emit(float64(requests.Count), requests.Signer, requests.State)
				}
			},
		},
		{
			Name: "kubeauth_certificate_request_oldest_creation_timestamp_seconds",
			Help: "When the oldest certificate signing request of that signer and state was made. " +
				"Absent when there is none.",
			Labels: []string{"signer", "state"},
			samples: func(r *report.Report, emit emitter) {
				for _, requests := range r.RequestCounts {
					emit.timestamp(requests.Oldest, requests.Signer, requests.State)
				}
			},
		},
	}
}

func certificateTimes(name, help string, moment func(*report.Certificate) time.Time) Family {
	return Family{
		Name:   name,
		Help:   help,
		Labels: []string{"component", "source", "index", "subject_cn", "issuer_cn"},
		samples: func(r *report.Report, emit emitter) {
			for _, c := range r.Certificates {
				emit.timestamp(moment(c), c.Component, c.Source, strconv.Itoa(c.Index), c.SubjectCN, c.IssuerCN)
			}
		},
	}
}

func lifetimeInfo() Family {
	return Family{
		Name: "kubeauth_lifetime_info",
		Help: "The verdict on a certificate's or token's own dates, and what renews it. " +
			"A token has an issuer and no index. " +
			"Except for the first, a certificate that is ok and has no known renewer is left out. Always 1.",
		Labels: []string{"component", "source", "index", "issuer", "status", "renewed_by", "automatic"},
		samples: func(r *report.Report, emit emitter) {
			for i, c := range r.Certificates {
				// The first is always exported, so that a query can tell "all are ok" from "no data".
				if i == 0 || c.Lifetime != report.OK || c.Renewer.Name != "" {
					emit(1, c.Component, c.Source, strconv.Itoa(c.Index), "",
						string(c.Lifetime), c.Renewer.Name, strconv.FormatBool(c.Renewer.Automatic))
				}
			}
			for _, t := range r.Tokens {
				emit(1, t.Component, t.Source, "", truncate(t.Issuer),
					string(t.Lifetime), t.Renewer.Name, strconv.FormatBool(t.Renewer.Automatic))
			}
		},
	}
}
