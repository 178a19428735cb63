package collector

import (
	"strconv"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func certificateNotAfter() Family {
	return certificateTimes("kubeauth_certificate_not_after_timestamp_seconds",
		"When the certificate ends. Kept after it has expired.",
		func(c report.Certificate) time.Time { return c.NotAfter })
}

func certificateNotBefore() Family {
	return certificateTimes("kubeauth_certificate_not_before_timestamp_seconds",
		"When the certificate starts to be valid.",
		func(c report.Certificate) time.Time { return c.NotBefore })
}

func certificateTimes(name, help string, moment func(report.Certificate) time.Time) Family {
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
