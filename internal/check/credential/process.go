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
	// kubeadmDelay is how much later it may write the file. It counts from its own
	// start, and can then wait a minute or more for its configuration from the cluster.
	kubeadmDelay = 10 * time.Minute
)

// version tells one credential from the next, and holds no secret.
type version struct {
	id   report.Fingerprint
	life pki.Life
}

// history follows a credential that its process reads only at start.
type history struct {
	// stored is the credential in the file. It was written no earlier than since,
	// and was last read at seen.
	stored      version
	since, seen time.Time
	// held is the credential that the process is believed to use, or zero if that is not known.
	held version
	// loaded is set once the process is known to use stored. Nothing more is asked then.
	loaded bool
	// isHeldRefused is set if the API server refused held while the file had it.
	isHeldRefused bool
	// unseen is when the API server last failed to tell when the process started.
	unseen time.Time
}

// note records that the file, last written at written, holds c.
func (h *history) note(c credential.Credential, written, now time.Time) {
	current := version{id: c.ID(), life: c.Life}
	switch {
	case h.seen.IsZero():
		h.since = issued(c, written)
	case current.id != h.stored.id:
		// A file that was moved into place may bring an older date with it.
		h.since = slices.MaxFunc([]time.Time{written, h.seen}, time.Time.Compare)
		h.loaded, h.unseen = current.id == h.held.id, time.Time{}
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

// judgeProcess adds a result if the component goes on with a credential that its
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
	h, now := &o.memory.history, o.policy.Now
	h.note(o.credential, info.ModTime(), now)
	if o.refused && h.held == (version{}) {
		h.held = h.stored // Its expiry is reported once it has been replaced.
	}
	// A restart is no cure unless the file's credential works.
	if h.loaded || o.connection == nil || o.outage {
		return
	}
	started, sign := o.startByPort(ctx)
	if sign == "" && now.Sub(h.unseen) < maxAge {
		o.noteUnseen()
		return
	}
	if sign == "" {
		started, sign = o.startByPod(ctx, node)
	}
	predates := func(t time.Time) bool { return h.since.Sub(t) > startSlack }
	if sign != "" && !predates(started) {
		h.held, h.loaded = h.stored, true
		return
	}

	lease := o.readLease(ctx, metav1.NamespaceSystem, o.owner().Process.Lease)
	replaced := fmt.Sprintf("%s was replaced at %s or later", o.credential, credential.Timestamp(h.since))
	switch {
	case sign != "":
		o.noteStale(fmt.Sprintf("%s has run since %s, by %s, and %s. It reads that file only at start, so it still sends the former credential.",
			o.owner().Name, credential.Timestamp(started), sign, replaced), lease, true)
	case lease.ours && !lease.stale && predates(lease.acquired):
		o.noteStale(fmt.Sprintf("%s has led from this host since %s, and %s. It reads that file only at start, so it still sends the former credential.",
			o.owner().Name, credential.Timestamp(lease.acquired), replaced), lease, true)
	case lease.stale && predates(lease.acquired):
		o.noteStale(fmt.Sprintf("%s, and no %s has taken the lead since. It reads that file only at start, so if it is running, it likely still sends the former credential.",
			replaced, o.owner().Name), lease, false)
	default:
		// A later lead is no proof of a restart: a standby takes it without one.
		h.unseen = now
		if h.held == (version{}) {
			h.held = h.stored
		}
		o.noteUnseen()
	}
}

func (o *outcome) processKey() report.Key {
	return report.Key{Check: report.CheckCredential, Component: o.owner().Name, Target: o.path + " in the running process"}
}

// noteUnseen adds a skipped result if the credential was seen to be replaced,
// and nothing shows whether the process has restarted since.
func (o *outcome) noteUnseen() {
	if h := o.memory.history; h.held.id != h.stored.id {
		result := skipped(fmt.Sprintf("%s was replaced, which takes a restart of %s. Neither its port nor its mirror pod shows when it started.", o.credential, o.owner().Name))
		result.Key = o.processKey()
		o.findings.Results = append(o.findings.Results, *result)
	}
}

// noteStale reports a process that still uses the former credential.
// running is set if the process is known to predate its file.
func (o *outcome) noteStale(message string, lease leadership, running bool) {
	restart := o.owner().CredentialFixes().Restart
	result := report.Result{
		Key: o.processKey(), Status: report.Warning, Reason: report.ReasonNotReloaded, Message: message, Impact: o.owner().Impact,
		Fix:    report.Advise("Restart " + o.owner().Name + " on this host. Its file works, and needs no renewal.").And(restart),
		Faults: report.Faults(report.NotRestarted{}),
	}
	if h := o.memory.history; h.held.id != h.stored.id && !h.held.life.NotAfter.IsZero() {
		result.Message += fmt.Sprintf("\nThe former one %s.", pki.Lifetime(h.held.life, o.policy.Now))
		if status, _ := o.policy.Judge(h.held.life); status == report.Failing {
			result.Status = report.Failing
		}
	}
	if lease.stale {
		result.Message += fmt.Sprintf("\nNobody has renewed the Lease %s since %s.", o.owner().Process.Lease, credential.Timestamp(lease.renewed))
		if running {
			result.Status = report.Failing
		}
	}
	o.findings.Results = append(o.findings.Results, result)
}

// startByPort reads the start from the certificate that the process makes for
// itself, whose name is "localhost@" and the Unix time. It costs the API server nothing.
func (o *outcome) startByPort(ctx context.Context) (started time.Time, sign string) {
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

// startByPod asks for the mirror pod as the kubelet. It lists, since a node is
// refused a get of a pod that does not exist.
func (o *outcome) startByPod(ctx context.Context, node *outcome) (started time.Time, sign string) {
	if node == nil || node.connection == nil || node.outage || node.who.NodeName() == "" {
		return time.Time{}, ""
	}
	name := o.owner().Process.Pod + "-" + node.who.NodeName()
	selector := fields.Set{"spec.nodeName": node.who.NodeName(), "metadata.name": name}
	var pods corev1.PodList
	err := node.connection.List(ctx, corev1.SchemeGroupVersion.WithResource("pods"), metav1.NamespaceSystem, metav1.ListOptions{FieldSelector: selector.String()}, &pods)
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

// leadership is what a leader's or a node's Lease says, and zero if there is none to be read.
type leadership struct {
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

func (o *outcome) readLease(ctx context.Context, namespace, name string) leadership {
	if name == "" {
		return leadership{}
	}
	need := report.Request{APIGroup: "coordination.k8s.io", Resource: "leases", Namespace: namespace, Name: name}
	lease, err := kube.GetObject[struct{ Spec leaseSpec }](ctx, o.connection.Client, need)
	spec := lease.Spec
	if err != nil || spec.HolderIdentity == nil || spec.RenewTime == nil || spec.LeaseDurationSeconds == nil {
		return leadership{}
	}
	now := o.policy.Now
	if o.skew != nil {
		now = now.Add(-*o.skew)
	}
	holder, _, _ := strings.Cut(*spec.HolderIdentity, "_")
	hostname, _ := os.Hostname() // The Node's name is tried too.
	return leadership{
		acquired: cmp.Or(spec.AcquireTime, spec.RenewTime).Time, renewed: spec.RenewTime.Time,
		ours:  holder != "" && (holder == hostname || slices.Contains(o.plan.Nodes, strings.ToLower(holder))),
		stale: now.Sub(spec.RenewTime.Time) > time.Duration(*spec.LeaseDurationSeconds)*time.Second+leaseSlack,
	}
}
