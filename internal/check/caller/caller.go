// Package caller checks the expiry of the credential of whoever runs a command. It sends no request.
// It may import the layers from facts down, and no other check.
package caller

import (
	"context"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	component = "caller"
	impact    = "Whoever uses this kubeconfig is locked out of the cluster."
	advice    = "Get a new kubeconfig, and replace the copies of this one."
	// projectedDir holds the tokens that a kubelet keeps fresh for a pod.
	projectedDir = "/var/run/secrets/"
)

// Check is an engine.Check.
type Check struct {
	config *rest.Config
	now    func() time.Time
}

// New returns the check. It ignores a credential that comes from a plugin, since the plugin renews it.
func New(config *rest.Config, now func() time.Time) *Check { return &Check{config: config, now: now} }

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckCaller }

func keyOf(source string) report.Key {
	return report.Key{Check: report.CheckCaller, Component: component, Target: source}
}

// Run implements engine.Check.
func (c *Check) Run(_ context.Context, p *plan.Plan) (findings report.Findings) {
	policy := p.For(component, c.now())
	if bundle, err := pki.Parse(c.config.CertData); err == nil {
		const source = "kubeconfig#client-certificate"
		subject := pki.Subject{Component: component, Source: source, Bundle: bundle, IsCopy: true}
		findings = policy.Certificates(keyOf(source), subject)
	}
	if token := credential.FromToken("kubeconfig#token", strings.TrimSpace(c.config.BearerToken)); token.IsToken() {
		var renewer report.Renewer
		if strings.HasPrefix(c.config.BearerTokenFile, projectedDir) {
			renewer = report.Renewer{Name: "the kubelet", Automatic: true}
		}
		result := token.JudgeDates(policy.ForRenewer(renewer))
		result.Key = keyOf(token.Source)
		findings.Results = append(findings.Results, result)
		findings.Tokens = append(findings.Tokens, token.Observe(component, policy, renewer))
	}
	for i, result := range findings.Results {
		if result.Status.IsFault() {
			findings.Results[i].Impact, findings.Results[i].Fix = impact, report.Advise(advice)
		}
	}
	return findings
}
