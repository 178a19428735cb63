package credential

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// judgeKubelet adds a result if the kubelet seems to still use a certificate that its files no longer hold.
// A kubelet loads a certificate that it rotated itself at once, so no request is sent until the former one
// has stopped working.
func (o *outcome) judgeKubelet(ctx context.Context) {
	if !o.onHost || !o.credential.IsCertificate() {
		return
	}
	h, now := &o.state.reload, o.policy.Now
	if h.seen.IsZero() {
		h.inUse = version{id: o.credential.ID(), life: o.credential.Life}
	}
	h.record(o.credential, now, now)
	if h.inUse.id == h.stored.id {
		h.inUseRefused = o.refused
		return
	}
	hasExpired := now.After(h.inUse.life.NotAfter)
	if !hasExpired && !h.inUseRefused {
		return
	}
	// A restart helps only if the credential in the file works.
	if !o.canReview() || len(o.nodes()) == 0 || now.Sub(h.lastInconclusive) < maxAge {
		return
	}
	lease := o.readLease(ctx, corev1.NamespaceNodeLease, o.nodes()[0])
	invalidSince := h.inUse.life.NotAfter
	if h.inUseRefused {
		invalidSince = h.since
	}
	switch {
	case lease.renewed.IsZero():
		h.lastInconclusive = now
	case lease.stale:
		former := pki.Lifetime(h.inUse.life, now)
		if !hasExpired {
			former = "was refused"
		}
		o.findings.Results = append(o.findings.Results, report.Result{
			Key: o.processKey(), Status: report.Failing, Reason: report.ReasonNotReloaded, Impact: o.owner().Impact,
			Message: fmt.Sprintf("%s was replaced at %s or later, and works. The former one %s, "+
				"and the kubelet has not renewed its Node's Lease since %s. "+
				"If the kubelet is running, it still sends the former one.",
				o.credential, credential.Timestamp(h.since), former, credential.Timestamp(lease.renewed)),
			Fix:    o.kubeletRestartFix(),
			Faults: report.Faults(report.NotRestarted{}),
		})
	case lease.renewed.Sub(invalidSince) > startSlack:
		h.inUse, h.inUseRefused = h.stored, false
	}
}

// kubeletRestartFix uses the profile's restart commands, if any, without its advice, which may be about renewal.
func (o *outcome) kubeletRestartFix() report.Fix {
	fix := report.Advise("Restart the kubelet on this host. Its files work, and need no renewal.")
	restart := o.owner().CredentialFixes().Restart
	if len(restart.Commands) > 0 {
		restart = report.Advise("The command is for a root shell on the node that was checked.", restart.Commands...)
	}
	return fix.And(restart)
}
