package secret

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// judgeToken verifies a service account token by its signature. It never
// presents the token, because the API server would record that use in the Secret.
func (r *run) judgeToken(s stored) report.Result {
	key, token := keyOf(s.source(corev1.ServiceAccountTokenKey)), s.Data[corev1.ServiceAccountTokenKey]
	skipped := func(reason report.Reason, message string) report.Result {
		return report.Result{Key: key, Status: report.Skipped, Reason: reason, Message: message}
	}
	if len(token) == 0 {
		return skipped(report.ReasonEmpty, s.ref().String()+" has not been given a token yet.")
	}
	stored := credential.FromToken(key.Target, string(token))
	r.findings.Tokens = append(r.findings.Tokens, stored.Observe(component, r.plan.At(r.now()), report.Renewer{}))
	const restart = " Then restart the pods that mount it, and replace any copy."
	kubectl := func(args ...string) report.Command {
		return report.NewCommand(append([]string{"kubectl", "--namespace", s.Namespace}, args...)...)
	}
	reissue := report.Advise("Remove the token from the Secret, and the controller-manager writes a new one."+restart,
		kubectl("patch", "secret", s.Name, "--type=merge", "--patch", `{"data":{"token":null}}`))

	const invalidSince = "kubernetes.io/legacy-token-invalid-since"
	if s.Labels[invalidSince] != "" {
		if len(s.pods()) == 0 {
			return skipped(report.ReasonExpired, "Kubernetes has retired the unused token in "+s.ref().String()+".")
		}
		fix := report.Advise("Remove the label, and move the pods to projected tokens.",
			kubectl("label", "secret", s.Name, invalidSince+"-"))
		return s.refused(key, report.ReasonUnauthenticated, "Kubernetes has marked it invalid, after long disuse", fix)
	}
	signature, isSigned := credential.SignatureOf(string(token))
	if !isSigned {
		return s.refused(key, report.ReasonMalformed, "it is not a signed token", reissue)
	}
	keys, err := r.keys()
	switch {
	case apierrors.IsNotFound(err):
		return skipped(report.ReasonNotVisible, "The API server publishes no signing keys.")
	case err != nil:
		return kube.SkipIfForbidden(key, err)
	case signature.IsVerifiedBy(keys):
		message := "A key that the API server publishes signed the token in " + s.ref().String() + "."
		return report.Result{Key: key, Status: report.OK, Message: message}
	}
	signer := fmt.Sprintf("%.64q", signature.KeyID())
	result := s.refused(key, report.ReasonUnauthenticated,
		"none of the keys that the API server publishes signed it, and its key ID is "+signer,
		report.Advise("If the former key was lost by mistake, add it to every API server's --service-account-key-file. "+
			"That makes all of its tokens valid again."))
	result.Faults = report.Faults(report.Rejected{Issuer: "token key " + signer})
	return result.Renewable(reissue)
}

// refused returns the result for a token that does not work.
// It is only a warning if nothing is known to use the token.
func (s stored) refused(key report.Key, reason report.Reason, why string, fix report.Fix) report.Result {
	status := report.Warning
	if s.selected || len(s.pods()) > 0 {
		status = report.Failing
	}
	return report.Result{
		Key: key, Status: status, Reason: reason, Source: key.Target,
		Message: fmt.Sprintf("The token in %s is refused: %s.", s.ref(), why), Impact: s.impact(), Fix: fix,
	}
}
