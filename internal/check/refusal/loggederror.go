package refusal

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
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
	// maxLoggedErrors bounds the errors of one workload that are followed up.
	maxLoggedErrors = 3
	// handshakeTimeout is short, since from outside the cluster no Service answers.
	handshakeTimeout = 2 * time.Second
)

// loggedError is a 401 or a certificate error in a workload's log, events or termination message.
type loggedError struct {
	refusal.LoggedError
	source string
	// needsProof is set for a healthy program's log, which may be about other people's servers.
	needsProof bool
	// served is the certificate at fault, if a handshake has shown it.
	served *x509.Certificate
}

// loggedErrorsIn returns the errors that matter in text, which occurred the given number of times.
func (w *workloadScan) loggedErrorsIn(text []byte, times int, source string, isLog bool) []loggedError {
	tally := refusal.Tally{Only: func(refusal.Refusal) bool { return false }}
	_ = tally.Scan(bytes.NewReader(text)) // Reading from memory cannot fail.
	var found []loggedError
	for _, e := range tally.LoggedErrors {
		// An expired certificate does not recover by itself.
		isLasting := e.Count*times >= minRepeats || (e.Reason == report.ReasonExpired && !isLog)
		if w.isHarmed() || isLasting {
			needsProof := isLog && !w.isHarmed() && !e.FromClientGo
			found = append(found, loggedError{LoggedError: e.LoggedError, source: source, needsProof: needsProof})
		}
	}
	return found
}

// isOwnEvent reports whether the error in event is that of the workload's current pods.
// Errors about images, sandboxes, volumes and webhooks are those of a node or the API server.
func (w *workloadScan) isOwnEvent(event *corev1.Event, pods []*corev1.Pod) bool {
	seen, _ := kube.Occurrences(event)
	about := event.InvolvedObject
	for _, topic := range []string{"pull image", "sandbox", "Volume", "failed calling webhook"} {
		if strings.Contains(event.Message, topic) {
			return false
		}
	}
	if about.Kind == "Pod" {
		return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
			return pod.Name == about.Name && (about.UID == "" || about.UID == pod.UID)
		})
	}
	existedThen := func(pod *corev1.Pod) bool { return !pod.CreationTimestamp.After(seen) }
	isReplaced := len(pods) > 0 && !slices.ContainsFunc(pods, existedThen)
	return !isReplaced && about.Kind == w.workload.Kind && about.Name == w.workload.Name
}

// verify returns the errors that still count after a handshake with each server that may be contacted.
func (w *workloadScan) verify(ctx context.Context, all []loggedError, now time.Time) []loggedError {
	all = report.Distinct(all, func(e loggedError) [2]string { return [2]string{string(e.Reason), e.Server} }, nil)
	all = report.Prefer(all, func(e loggedError) bool { return !e.needsProof })
	// Errors that name no server go first, since a tenant may have chosen the servers.
	all = report.Prefer(all, func(e loggedError) bool { return !e.needsProof && e.Server == "" })
	var standing []loggedError
	for _, e := range all[:min(len(all), maxLoggedErrors)] {
		var isRefuted bool
		if w.vouched {
			e.served, isRefuted = probe(ctx, e.LoggedError, now)
		}
		// A good handshake does not clear a harmed workload, whose own copy of a CA may have expired.
		if e.served != nil || (!e.needsProof && (!isRefuted || w.isHarmed())) {
			standing = append(standing, e)
		}
	}
	return standing
}

// probe returns the served certificate that confirms e. It can test only dates and names, since only the workload
// knows which CAs it trusts. The author of a log chooses the server, so only servers inside the cluster are contacted.
func probe(ctx context.Context, e refusal.LoggedError, now time.Time) (served *x509.Certificate, isRefuted bool) {
	host, _, _ := net.SplitHostPort(e.Server)
	address, _ := netip.ParseAddr(host)
	isInside := isInternal(address) || namespaceOf(host) != ""
	if !isInside || (e.Reason != report.ReasonExpired && e.Reason != report.ReasonNameMismatch) {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	answer, err := kube.Handshake(ctx, kube.Target{Address: e.Server})
	if err != nil {
		return nil, false
	}
	for i, cert := range answer.Chain {
		hasExpired := now.After(cert.NotAfter) && (e.NotAfter.IsZero() || e.NotAfter.Equal(cert.NotAfter))
		lacksName := i == 0 && cert.VerifyHostname(host) != nil
		if (e.Reason == report.ReasonExpired && hasExpired) || (e.Reason == report.ReasonNameMismatch && lacksName) {
			return cert, false
		}
	}
	return nil, true
}

// namespaceOf returns the namespace of the Service that host names, or "".
func namespaceOf(host string) string {
	rest, isService := strings.CutSuffix(strings.TrimSuffix(host, ".cluster.local"), ".svc")
	if dot := strings.LastIndex(rest, "."); isService && dot > 0 {
		return rest[dot+1:]
	}
	return ""
}

// judge returns the result for one of the workload's errors.
func (w *workloadScan) judge(platform *needs.Platform, e loggedError) report.Result {
	component, _ := platform.ComponentOf(w.workload.User())
	restart := "restart its pods"
	if w.vouched && w.workload.RollsOut() {
		restart = "run `" + kube.RestartCommand(w.workload.String()).Line + "`"
	}
	result := report.Result{
		Key: keyOf(component.Name, "certificates"), Status: report.Warning, Reason: e.Reason, Fix: e.Advice(restart),
		Impact:  "It cannot do the work that needs this login or certificate.",
		Faults:  report.Faults(report.LoggedAuthError{Component: component.Name, Reason: e.Reason}),
		Message: fmt.Sprintf("%s says %s, in %s.", w.workload, e.LoggedError, e.source),
	}
	if e.Reason == report.ReasonUnauthenticated {
		result.Target = "logins"
	}
	if e.served == nil {
		result.Message += " Nothing confirms it."
		return result
	}
	fingerprint := pki.Fingerprint(e.served)
	result.Message += fmt.Sprintf("\nA handshake confirms it: the server presents %s, issued by %s.",
		pki.Describe(e.served), pki.DescribeIssuer(e.served))
	host, _, _ := net.SplitHostPort(e.Server)
	if e.Reason == report.ReasonNameMismatch {
		result.Faults = report.Faults(report.Unsuitable{Certificate: fingerprint, Demand: "name " + host})
	} else {
		validity := report.Validity{NotAfter: e.served.NotAfter}
		result.Faults = report.Faults(report.OutOfDate{Certificate: fingerprint, Validity: validity})
	}
	// Only the platform's servers make it failing, since any other may be a tenant's.
	namespace := namespaceOf(host)
	if w.isHarmed() && namespace != "" && (platform.Trusts(namespace) || strings.HasPrefix(host, "kubernetes.default.")) {
		result.Status = report.Failing
	}
	return result
}
