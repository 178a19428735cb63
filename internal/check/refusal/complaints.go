package refusal

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// maxComplaints is how many of one workload's are followed up.
	maxComplaints = 3
	// handshakeTimeout is short, since from outside the cluster no Service answers.
	handshakeTimeout = 2 * time.Second
	// maxUnread bounds the workloads that are named because their logs may not be read.
	maxUnread = 20
)

// complaint is what a workload says of a 401 or a certificate.
type complaint struct {
	refusal.LoggedError
	source string
	// needsProof is set for a healthy program's log, which also tells of other people's servers.
	needsProof bool
	// served is the certificate at fault, if a handshake has shown it.
	served *x509.Certificate
}

func (v *scan) isHarmed() bool { return v.crashing || v.unready }

// complaintsIn takes a text that was said so many times.
func (v *scan) complaintsIn(text []byte, times int, source string, isLog bool) []complaint {
	tally := refusal.Tally{Only: func(refusal.Refusal) bool { return false }}
	_ = tally.Scan(bytes.NewReader(text)) // Memory gives no error.
	var found []complaint
	for _, c := range tally.LoggedErrors {
		// An expiry does not pass by itself.
		isLasting := c.Count*times >= minRepeats || (c.Reason == report.ReasonExpired && !isLog)
		if v.isHarmed() || isLasting {
			found = append(found, complaint{LoggedError: c.LoggedError, source: source, needsProof: isLog && !v.isHarmed() && !c.FromClientGo})
		}
	}
	return found
}

// isOwnComplaint reports whether an event is the word of v's present pods. Those about images,
// sandboxes, volumes and webhooks are a node's or the API server's.
func (v *scan) isOwnComplaint(event *corev1.Event, pods []*corev1.Pod) bool {
	seen, _ := kube.Occurrences(event)
	about := event.InvolvedObject
	isOfOthers := slices.ContainsFunc([]string{"pull image", "sandbox", "Volume", "failed calling webhook"}, func(words string) bool {
		return strings.Contains(event.Message, words)
	})
	if about.Kind == "Pod" {
		return !isOfOthers && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return pod.Name == about.Name && (about.UID == "" || about.UID == pod.UID)
		})
	}
	isReplaced := len(pods) > 0 && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return !pod.CreationTimestamp.After(seen) })
	return !isOfOthers && !isReplaced && about.Kind == v.workload.Kind && about.Name == v.workload.Name
}

// weigh keeps the complaints that stand, after a handshake with each server that may be called.
func (v *scan) weigh(ctx context.Context, complaints []complaint, now time.Time) []complaint {
	complaints = report.Distinct(complaints, func(c complaint) [2]string { return [2]string{string(c.Reason), c.Server} }, nil)
	complaints = report.Prefer(complaints, func(c complaint) bool { return !c.needsProof })
	complaints = report.Prefer(complaints, func(c complaint) bool { return !c.needsProof && c.Server == "" }) // Tenants may choose servers.
	var standing []complaint
	for _, c := range complaints[:min(len(complaints), maxComplaints)] {
		var isRefuted bool
		if v.vouched {
			c.served, isRefuted = shakeHands(ctx, c.LoggedError, now)
		}
		// The certificate that has ended may be the caller's own copy of a CA.
		if c.served != nil || (!c.needsProof && (!isRefuted || v.isHarmed())) {
			standing = append(standing, c)
		}
	}
	return standing
}

// shakeHands returns the served certificate that bears c out. Only the caller knows whom it trusts, so just
// dates and names can be tested. Whoever writes a log chooses the server, so it must be within the cluster.
func shakeHands(ctx context.Context, c refusal.LoggedError, now time.Time) (served *x509.Certificate, isRefuted bool) {
	host, _, _ := net.SplitHostPort(c.Server)
	address, _ := netip.ParseAddr(host)
	isInside := isInternal(address) || namespaceOf(host) != ""
	if !isInside || (c.Reason != report.ReasonExpired && c.Reason != report.ReasonNameMismatch) {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	answer, err := kube.Handshake(ctx, kube.Target{Address: c.Server})
	if err != nil {
		return nil, false
	}
	for i, cert := range answer.Chain {
		hasEnded := now.After(cert.NotAfter) && (c.NotAfter.IsZero() || c.NotAfter.Equal(cert.NotAfter))
		if c.Reason == report.ReasonExpired && hasEnded || c.Reason == report.ReasonNameMismatch && i == 0 && cert.VerifyHostname(host) != nil {
			return cert, false
		}
	}
	return nil, true
}

// namespaceOf returns that of the Service which host names, or "".
func namespaceOf(host string) string {
	rest, isService := strings.CutSuffix(strings.TrimSuffix(host, ".cluster.local"), ".svc")
	if dot := strings.LastIndex(rest, "."); isService && dot > 0 {
		return rest[dot+1:]
	}
	return ""
}

// complained has a result for each component's logins, and for the certificates that it meets.
func (s *podScanner) complained(platform *needs.Platform) []report.Result {
	var results []report.Result
	for _, name := range slices.Sorted(maps.Keys(s.scans)) {
		v := s.scans[name]
		component, _ := platform.ComponentOf(v.workload.User())
		for _, c := range report.Prefer(v.complaints, func(c complaint) bool { return c.served != nil }) {
			results = append(results, v.judge(platform, c, component.Name))
		}
	}
	return results
}

func (v *scan) judge(platform *needs.Platform, c complaint, component string) report.Result {
	restart := "restart its pods"
	if v.vouched && v.workload.RollsOut() {
		restart = "run `" + kube.RestartCommand(v.workload.String()).Line + "`"
	}
	result := report.Result{
		Key:    report.Key{Check: report.CheckRefusal, Component: component, Target: "certificates"},
		Status: report.Warning, Reason: c.Reason, Fix: c.Advice(restart),
		Impact:  "It cannot do the work that takes this login or certificate.",
		Faults:  report.Faults(report.LoggedAuthError{Component: component, Reason: c.Reason}),
		Message: fmt.Sprintf("%s says %s, in %s.", v.workload, c.LoggedError, c.source),
	}
	if c.Reason == report.ReasonUnauthenticated {
		result.Target = "logins"
	}
	if c.served == nil {
		result.Message += " Nothing confirms it."
		return result
	}
	fingerprint := pki.Fingerprint(c.served)
	result.Message += fmt.Sprintf("\nA handshake confirms it: the server presents %s, issued by %s.", pki.Describe(c.served), pki.DescribeIssuer(c.served))
	host, _, _ := net.SplitHostPort(c.Server)
	if c.Reason == report.ReasonNameMismatch {
		result.Faults = report.Faults(report.Unsuitable{Certificate: fingerprint, Demand: "name " + host})
	} else {
		result.Faults = report.Faults(report.OutOfDate{Certificate: fingerprint, Validity: report.Validity{NotAfter: c.served.NotAfter}})
	}
	// Any other server may be a tenant's.
	if namespace := namespaceOf(host); v.isHarmed() && namespace != "" && (platform.Trusts(namespace) || strings.HasPrefix(host, "kubernetes.default.")) {
		result.Status = report.Failing
	}
	return result
}

// unread names the workloads that are in harm for no known reason, and whose logs may not be read.
func (s *podScanner) unread() []report.Result {
	var scans []*scan
	for _, name := range slices.Sorted(maps.Keys(s.scans)) {
		if v := s.scans[name]; v.unreadLog != nil && len(v.reported)+len(v.complaints) == 0 {
			scans = append(scans, v)
		}
	}
	var results []report.Result
	for _, v := range report.Prefer(scans, isVouched)[:min(len(scans), maxUnread)] {
		command := v.unreadLog.IntoExplain()
		result := skipped("log of "+v.workload.String(), report.ReasonNotVisible,
			"%s is unready or restarting, and the exporter may not get pods/log there. "+
				"A new image may need a request that its role never allowed, and only its log would say so.", v.workload)
		result.Fix = report.Advise("This shows what it is refused:", command)
		results = append(results, result)
	}
	if len(scans) > maxUnread {
		results = append(results, skipped("further logs", report.ReasonTooLarge,
			"The logs of %d more workloads that are unready or restarting may not be read.", len(scans)-maxUnread))
	}
	return results
}

// logsCommand prints the log of the most telling of pods, or else of all that the workload has.
func logsCommand(w *kube.Workload, pods []*corev1.Pod) report.Command {
	which := "--selector=" + w.Selector
	if len(pods) > 0 {
		which = pods[0].Name
	}
	return report.NewCommand("kubectl", "--namespace="+w.Namespace, "logs", which, "--all-containers", "--ignore-errors", "--tail=1000")
}
