package credential

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// examination is one run's work on one kubeconfig.
type examination struct {
	fs     *hostfs.FS
	now    func() time.Time
	onHost bool
	plan   *plan.Plan
	policy pki.Policy
	// components are all that use the kubeconfig.
	components []plan.Component
	memory     *memory
}

// outcome is what an examination found. Its connection is still open.
type outcome struct {
	examination
	login
	// findings are all but the verdict on the credential.
	findings report.Findings
}

// owner is the component that reports the faults of the kubeconfig.
func (e examination) owner() plan.Component { return e.components[0] }

func (e examination) key() report.Key {
	return report.Key{Check: report.CheckCredential, Component: e.owner().Name, Target: e.owner().Identity.Kubeconfig}
}

func (e examination) run(ctx context.Context) *outcome {
	o := &outcome{examination: e}
	if setup, obstacle := e.read(); obstacle != nil {
		o.result = *obstacle
	} else {
		o.login = e.logIn(ctx, setup)
	}
	if o.connection == nil {
		e.memory.forget()
		for _, component := range e.components {
			o.findings.Add(o.unasked(component))
		}
	} else {
		e.memory.loggedInAs(o.server, o.who)
		o.findings = o.reviewOwn(ctx)
	}
	if e.owner().Name == kubelet && o.who.User != "" {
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
	for i, component := range o.components {
		verdict := o.result
		verdict.Key, verdict.Impact = o.key(), component.Impact
		verdict.Component = component.Name
		if i > 0 {
			verdict.Suspects = []report.Key{o.key()}
		}
		if !o.serverAtFault && renewalCures(verdict) {
			verdict.Fix = o.withRenewal(verdict.Fix)
		}
		findings.Results = append(findings.Results, verdict)
		findings.Add(o.observations(component.Name))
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

// withRenewal adds to fix how the credential is renewed on this distribution.
func (e examination) withRenewal(fix string) string {
	return strings.TrimSpace(fix + "\n" + e.owner().Fix)
}
