package credential

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// startSlack allows for start times being cut to the second, and for a process
	// reading its file a moment after it starts.
	startSlack = 2 * time.Second
	// leaseSlack is how long a Lease may stay expired, as it does while the leader changes.
	leaseSlack = time.Minute
	// kubeadmLife is the default time from kubeadm's signing of a certificate to its expiry.
	kubeadmLife = 365 * 24 * time.Hour
	// kubeadmDelay is how long after that signing time kubeadm may write the file. It takes the time
	// at its own start, and can then wait a minute or more for its configuration from the cluster.
	kubeadmDelay = 10 * time.Minute
)

// version identifies one credential, and holds no secret.
type version struct {
	id   report.Fingerprint
	life pki.Life
}

// reloadTracker follows a credential that its process reads only at start.
type reloadTracker struct {
	// stored is the credential in the file. It was written no earlier than since,
	// and was last read at seen.
	stored      version
	since, seen time.Time
	// inUse is the credential that the process is believed to use, or zero if that is not known.
	inUse version
	// loaded is set once the process is known to use stored. Nothing more is asked then.
	loaded bool
	// inUseRefused is set if the API server refused inUse while the file had it.
	inUseRefused bool
	// lastInconclusive is when the API server last gave no evidence of when the process started.
	lastInconclusive time.Time
}

// record notes that the file, last written at written, holds c.
func (h *reloadTracker) record(c credential.Credential, written, now time.Time) {
	current := version{id: c.ID(), life: c.Life}
	switch {
	case h.seen.IsZero():
		h.since = issued(c, written)
	case current.id != h.stored.id:
		// A file that was moved into place may bring an older date with it.
		h.since = slices.MaxFunc([]time.Time{written, h.seen}, time.Time.Compare)
		h.loaded, h.lastInconclusive = current.id == h.inUse.id, time.Time{}
	}
	h.stored, h.seen = current, now
}

// issued returns a time before which the file cannot have held c. The file's own
// date proves nothing alone, since a copy or a restore changes it too.
func issued(c credential.Credential, written time.Time) time.Time {
	// kubeadm backdates a certificate, in some versions to the start of its CA.
	signed := c.Life.NotAfter.Add(-kubeadmLife)
	if delay := written.Sub(signed); delay > -time.Minute && delay < kubeadmDelay {
		return slices.MinFunc([]time.Time{written, signed}, time.Time.Compare)
	}
	return slices.MinFunc([]time.Time{written, c.Life.NotBefore}, time.Time.Compare)
}

// judgeProcess adds a result if the component still uses a credential that its
// kubeconfig no longer holds. client-go never reloads an embedded credential.
func (o *outcome) judgeProcess(ctx context.Context, node *outcome) {
	if o == node {
		o.judgeKubelet(ctx)
	}
	if o.owner().Process == nil || !o.embeds(o.credential.Source) {
		return
	}
	info, err := o.fs.Stat(o.path)
	if err != nil {
		return
	}
	h, now := &o.state.reload, o.policy.Now
	h.record(o.credential, info.ModTime(), now)
	if o.refused && h.inUse == (version{}) {
		h.inUse = h.stored // Its expiry is reported once it has been replaced.
	}
	// A restart helps only if the credential in the file works.
	if h.loaded || !o.canReview() {
		return
	}
	started, evidence := o.startByPort(ctx)
	if evidence == "" {
		if now.Sub(h.lastInconclusive) < maxAge {
			o.reportUnknownStart()
			return
		}
		started, evidence = o.startByPod(ctx, node)
	}
	predates := func(t time.Time) bool { return h.since.Sub(t) > startSlack }
	if evidence != "" && !predates(started) {
		h.inUse, h.loaded = h.stored, true
		return
	}

	name := o.owner().Name
	lease := o.readLease(ctx, metav1.NamespaceSystem, o.owner().Process.Lease)
	replaced := fmt.Sprintf("%s was replaced at %s or later", o.credential, credential.Timestamp(h.since))
	const stillSends = "It reads that file only at start, so it still sends the former credential."
	switch {
	case evidence != "":
		o.reportNotRestarted(fmt.Sprintf("%s has run since %s, by %s, and %s. %s",
			name, credential.Timestamp(started), evidence, replaced, stillSends), lease, true)
	case lease.ours && !lease.stale && predates(lease.acquired):
		o.reportNotRestarted(fmt.Sprintf("%s on this host has been the leader since %s, and %s. %s",
			name, credential.Timestamp(lease.acquired), replaced, stillSends), lease, true)
	case lease.stale && predates(lease.acquired):
		o.reportNotRestarted(fmt.Sprintf("%s, and no %s has become the leader since. It reads that file only at start, "+
			"so if it is running, it likely still sends the former credential.", replaced, name), lease, false)
	default:
		// Acquiring the Lease later does not prove a restart, since a standby does so without one.
		h.lastInconclusive = now
		if h.inUse == (version{}) {
			h.inUse = h.stored
		}
		o.reportUnknownStart()
	}
}

func (o *outcome) processKey() report.Key {
	target := o.path + " in the running process"
	return report.Key{Check: report.CheckCredential, Component: o.owner().Name, Target: target}
}

// reportUnknownStart adds a skipped result if the credential was seen to be replaced,
// and nothing shows whether the process has restarted since.
func (o *outcome) reportUnknownStart() {
	if h := o.state.reload; h.inUse.id != h.stored.id {
		result := skipped(fmt.Sprintf("%s was replaced, which takes a restart of %s. "+
			"Neither its port nor its mirror pod shows when it started.", o.credential, o.owner().Name))
		result.Key = o.processKey()
		o.findings.Results = append(o.findings.Results, *result)
	}
}

// reportNotRestarted reports a process that still uses the former credential.
// running is set if the process is known to predate its file.
func (o *outcome) reportNotRestarted(message string, lease leaseStatus, running bool) {
	advice := "Restart " + o.owner().Name + " on this host. Its file works, and needs no renewal."
	result := report.Result{
		Key: o.processKey(), Status: report.Warning, Reason: report.ReasonNotReloaded,
		Message: message, Impact: o.owner().Impact,
		Fix:    report.Advise(advice).And(o.owner().CredentialFixes().Restart),
		Faults: report.Faults(report.NotRestarted{}),
	}
	if h := o.state.reload; h.inUse.id != h.stored.id && !h.inUse.life.NotAfter.IsZero() {
		result.Message += fmt.Sprintf("\nThe former one %s.", pki.Lifetime(h.inUse.life, o.policy.Now))
		if status, _ := o.policy.Judge(h.inUse.life); status == report.Failing {
			result.Status = report.Failing
		}
	}
	if lease.stale {
		result.Message += fmt.Sprintf("\nNobody has renewed the Lease %s since %s.",
			o.owner().Process.Lease, credential.Timestamp(lease.renewed))
		if running {
			result.Status = report.Failing
		}
	}
	o.findings.Results = append(o.findings.Results, result)
}

// startByPort returns when the process started, and the evidence for that, or "" if there is none. It reads
// the certificate that the process makes for itself, whose name is "localhost@" and the Unix time.
func (o *outcome) startByPort(ctx context.Context) (started time.Time, evidence string) {
	address, isLocal := kube.LocalAddress(o.owner().Process.Address)
	if !isLocal {
		return time.Time{}, ""
	}
	served, err := kube.Handshake(ctx, kube.Target{Address: address})
	if err != nil {
		return time.Time{}, ""
	}
	stamp, isOwn := strings.CutPrefix(served.Chain[0].Subject.CommonName, "localhost@")
	seconds, err := strconv.ParseInt(stamp, 10, 64)
	if !isOwn || err != nil {
		return time.Time{}, ""
	}
	return time.Unix(seconds, 0), "the certificate that it serves at " + address
}

// startByPod is like startByPort, but reads the mirror pod with the kubelet's credential.
// It uses a list, since a node is refused a get of a pod that does not exist.
func (o *outcome) startByPod(ctx context.Context, node *outcome) (started time.Time, evidence string) {
	if node == nil || !node.canReview() || node.who.NodeName() == "" {
		return time.Time{}, ""
	}
	name := o.owner().Process.Pod + "-" + node.who.NodeName()
	selector := fields.Set{"spec.nodeName": node.who.NodeName(), "metadata.name": name}
	var pods corev1.PodList
	err := node.connection.List(ctx, corev1.SchemeGroupVersion.WithResource("pods"), metav1.NamespaceSystem,
		metav1.ListOptions{FieldSelector: selector.String()}, &pods)
	if err != nil || len(pods.Items) != 1 {
		return time.Time{}, ""
	}
	for _, container := range pods.Items[0].Status.ContainerStatuses {
		if running := container.State.Running; container.Name == o.owner().Name && running != nil {
			return running.StartedAt.Time, "its pod " + name
		}
	}
	return time.Time{}, ""
}

// leaseStatus is what a leader's or a node's Lease says. It is zero if the Lease cannot be read.
type leaseStatus struct {
	acquired, renewed time.Time
	// ours is set when a process on this host holds it, and stale when it has run out.
	ours, stale bool
}

// leaseSpec is what we need of a Lease. Linking its API group would cost every agent memory.
type leaseSpec struct {
	HolderIdentity         *string
	AcquireTime, RenewTime *metav1.MicroTime
	LeaseDurationSeconds   *int32
}

func (o *outcome) readLease(ctx context.Context, namespace, name string) leaseStatus {
	if name == "" {
		return leaseStatus{}
	}
	need := report.Request{APIGroup: "coordination.k8s.io", Resource: "leases", Namespace: namespace, Name: name}
	lease, err := kube.GetObject[struct{ Spec leaseSpec }](ctx, o.connection.Client, need)
	spec := lease.Spec
	if err != nil || spec.HolderIdentity == nil || spec.RenewTime == nil || spec.LeaseDurationSeconds == nil {
		return leaseStatus{}
	}
	now := o.policy.Now
	if o.skew != nil {
		now = now.Add(-*o.skew)
	}
	holder, _, _ := strings.Cut(*spec.HolderIdentity, "_")
	hostname, _ := os.Hostname() // The Node's name is tried too.
	return leaseStatus{
		acquired: cmp.Or(spec.AcquireTime, spec.RenewTime).Time, renewed: spec.RenewTime.Time,
		ours:  holder != "" && (holder == hostname || slices.Contains(o.plan.Nodes, strings.ToLower(holder))),
		stale: now.Sub(spec.RenewTime.Time) > time.Duration(*spec.LeaseDurationSeconds)*time.Second+leaseSlack,
	}
}
