package credential

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// judgeKubelet adds a result if the kubelet seems to go on with a certificate that its files no longer
// hold. One that rotates its own loads it at once, so nothing is asked until the former has stopped working.
func (o *outcome) judgeKubelet(ctx context.Context) {
	if !o.onHost || !o.credential.IsCertificate() {
		return
	}
	h, now := &o.memory.history, o.policy.Now
	if h.seen.IsZero() {
		h.held = version{id: o.credential.ID(), life: o.credential.Life}
	}
	if h.note(o.credential, now, now); h.held.id == h.stored.id {
		h.isHeldRefused = o.refused
		return
	}
	hasEnded := now.After(h.held.life.NotAfter)
	// A restart is no cure unless the file's credential works.
	if (!hasEnded && !h.isHeldRefused) || o.connection == nil || o.outage || len(o.nodes()) == 0 || now.Sub(h.unseen) < maxAge {
		return
	}
	lease := o.readLease(ctx, corev1.NamespaceNodeLease, o.nodes()[0])
	uselessSince := h.held.life.NotAfter
	if h.isHeldRefused {
		uselessSince = h.since
	}
	switch {
	case lease.renewed.IsZero():
		h.unseen = now
	case lease.stale:
		former := pki.Lifetime(h.held.life, now)
		if !hasEnded {
			former = "was refused"
		}
		o.findings.Results = append(o.findings.Results, report.Result{
			Key: o.processKey(), Status: report.Failing, Reason: report.ReasonNotReloaded, Impact: o.owner().Impact,
			Message: fmt.Sprintf("%s was replaced at %s or later, and works. The former one %s, and the kubelet has not renewed "+
				"its Node's Lease since %s. If it is running, it still sends the former one.",
				o.credential, credential.Timestamp(h.since), former, credential.Timestamp(lease.renewed)),
			Fix:    o.restartOfKubelet(),
			Faults: report.Faults(report.NotRestarted{}),
		})
	case lease.renewed.Sub(uselessSince) > startSlack:
		h.held, h.isHeldRefused = h.stored, false
	}
}

// restartOfKubelet leaves out the advice on renewal, where there are commands for the restart alone.
func (o *outcome) restartOfKubelet() report.Fix {
	fix, restart := report.Advise("Restart the kubelet on this host. Its files work, and need no renewal."), o.owner().CredentialFixes().Restart
	if len(restart.Commands) > 0 {
		restart = report.Advise("The command is for a root shell on this host.", restart.Commands...)
	}
	return fix.And(restart)
}
