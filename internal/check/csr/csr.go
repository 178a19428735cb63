// Package csr checks that kubelets get the certificates that they ask for, and
// that the API server trusts the client certificates that the cluster issues.
// It may import the layers from facts down, and no other check.
package csr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const maxRequests = 100_000

// Check is an engine.Check.
type Check struct {
	client *kube.Client
	now    func() time.Time
}

// New returns the check.
func New(client *kube.Client, now func() time.Time) *Check {
	return &Check{client: client, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckCSR }

func keyOf(component, target string) report.Key {
	return report.Key{Check: report.CheckCSR, Component: component, Target: target}
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	resource := certificatesv1.SchemeGroupVersion.WithResource("certificatesigningrequests")
	seen := newTally(c.now(), sync.OnceValue(func() clientCAs { return readClientCAs(ctx, c.client) }))
	listing := kube.Listing{Resource: resource, Limit: maxRequests}
	err := kube.Each(ctx, c.client, listing, &certificatesv1.CertificateSigningRequestList{}, seen.add)
	switch {
	case errors.Is(err, kube.ErrTooMany):
		return report.Findings{Results: []report.Result{{
			Key: keyOf(report.ExporterKey().Component, resource.Resource), Status: report.Unknown, Reason: report.ReasonTooLarge,
			Message: fmt.Sprintf("There are more certificate requests than the limit of %d.", maxRequests),
			Fix: report.Advise("Find what creates them, " +
				"and check that kube-controller-manager runs: it deletes old requests."),
		}}}
	case err != nil:
		return report.Findings{Results: []report.Result{kube.RequestFailed(report.ExporterKey(), err)}}
	}
	return seen.findings(p)
}

func (t *tally) findings(p *plan.Plan) report.Findings {
	var results []report.Result
	for _, signer := range []string{kubeletClient, kubeletServing} {
		results = append(results, t.judgeBacklog(p, signer, pending), t.judgeBacklog(p, signer, approved))
	}
	for _, signer := range []string{kubeletClient, anyClient} {
		results = append(results, t.judgeTrust(signer)...)
	}
	results = slices.DeleteFunc(results, func(r report.Result) bool { return slices.Contains(p.Disabled, r.Component) })
	return report.Findings{Results: results, RequestCounts: t.counts}
}
