package credential

import (
	"context"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// kubeconfig is one that a run tests, with all that the test needs.
type kubeconfig struct {
	fs     *host.FS
	now    func() time.Time
	onHost bool
	plan   *plan.Plan
	policy pki.Policy
	// components are all that use the kubeconfig.
	components []plan.Component
	memory     *memory
}

// outcome is what testing a kubeconfig found. Its connection is still open.
type outcome struct {
	kubeconfig
	login
	// findings are all but the verdict on the credential.
	findings report.Findings
}

// owner is the component that reports the faults of the kubeconfig.
func (k kubeconfig) owner() plan.Component { return k.components[0] }

func (k kubeconfig) key() report.Key {
	return report.Key{Check: report.CheckCredential, Component: k.owner().Name, Target: k.owner().Identity.Kubeconfig}
}

func (k kubeconfig) run(ctx context.Context) *outcome {
	o := &outcome{kubeconfig: k}
	if setup, obstacle := k.read(); obstacle != nil {
		o.result = *obstacle
	} else {
		o.login = k.logIn(ctx, setup)
	}
	if o.connection == nil {
		k.memory.forget()
		for _, component := range k.components {
			o.findings.Add(o.unasked(component))
		}
	} else {
		k.memory.loggedInAs(o.server, o.who)
		o.findings = o.reviewOwn(ctx)
	}
	if k.owner().Name == kubelet && o.who.User != "" {
		o.judgeIdentity(ctx)
	}
	return o
}

// conclude returns each component's verdict on the credential, ahead of the
// other findings.
func (o *outcome) conclude() report.Findings {
	if !o.outage {
		o.memory.backoff = backoff{}
	}
	var findings report.Findings
	for _, component := range o.components {
		verdict := o.result
		verdict.Key, verdict.Impact, verdict.Source = o.key(), component.Impact, o.key().Target
		verdict.Component = component.Name
		if verdict.Status.IsProblem() && verdict.Faults == nil {
			verdict.Faults = report.Faults(report.Unusable{Source: verdict.Source})
		}
		if !o.serverAtFault && renewalCures(verdict) {
			cures := o.owner().Cures()
			if verdict.Reason == report.ReasonExpiring || verdict.Reason == report.ReasonExpired {
				verdict = verdict.Renewable(cures.Renew)
			} else {
				verdict = verdict.Renewable(cures.Reissue)
			}
		}
		findings.Results = append(findings.Results, verdict)
		findings.Add(o.observations(verdict.Key))
	}
	findings.Add(o.findings)
	return findings
}

func renewalCures(result report.Result) bool {
	return result.Status.IsFault() && slices.Contains([]report.Reason{
		report.ReasonExpiring, report.ReasonExpired, report.ReasonUnauthenticated, report.ReasonAnonymous,
		report.ReasonKeyMismatch, report.ReasonMissing, report.ReasonEmpty, report.ReasonMalformed,
	}, result.Reason)
}
