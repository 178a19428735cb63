package secret

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// entry is the credential in one key of a Secret.
type entry struct {
	credential.Stored
	key    string
	parses bool
}

func isArgoCluster(s stored) bool { return s.Labels["argocd.argoproj.io/secret-type"] == "cluster" }

func isClusterAPIKubeconfig(s stored) bool {
	return s.Name == s.Labels["cluster.x-k8s.io/cluster-name"]+"-kubeconfig"
}

func credentialsIn(s stored) []entry {
	if isArgoCluster(s) {
		cluster, parses := credential.ParseArgoCluster(s.source("config"), s.Data)
		return []entry{{cluster, "config", parses}}
	}
	var found []entry
	for _, key := range slices.Sorted(maps.Keys(s.Data)) {
		value, isKubeconfig := s.Data[key], key == "value" && isClusterAPIKubeconfig(s)
		switch {
		// An empty tls.crt is a placeholder that its issuer has yet to fill.
		case key == corev1.TLSCertKey && len(value) > 0:
			pair := credential.Stored{Certificate: value, Key: s.Data[corev1.TLSPrivateKeyKey]}
			found = append(found, entry{pair, key, true})
		case isKubeconfig, bytes.Contains(value, []byte("contexts")):
			// Only Cluster API's kubeconfig is reported when it does not parse. Any other value may not be one.
			if kubeconfig, parses := credential.ParseKubeconfig(s.source(key), value); parses || isKubeconfig {
				found = append(found, entry{kubeconfig, key, parses})
			}
		}
	}
	return found
}

func failing(source string, reason report.Reason, problem string) report.Result {
	return report.Result{
		Key: keyOf(source), Status: report.Failing, Reason: reason, Source: source,
		Message: source + " " + problem + ".",
		Fix:     report.Advise("Have whatever manages the Secret write it again, and restart what has read it."),
	}
}

func (r *run) judgeCredential(ctx context.Context, s stored, c entry) {
	source, policy := s.source(c.key), r.plan.At(r.now())
	var findings report.Findings
	if !c.parses {
		findings.Results = append(findings.Results, failing(source, report.ReasonMalformed, "cannot be parsed"))
	}
	certificates := func(source string, data, privateKey []byte) {
		if len(data) == 0 {
			return
		}
		bundle, err := pki.Parse(data)
		if err != nil {
			result := failing(source, pki.ReasonFor(err), "holds no certificate that can be used")
			findings.Results = append(findings.Results, result)
			return
		}
		subject := pki.Subject{Component: component, Source: source, Bundle: bundle, IsCopy: c.key != corev1.TLSCertKey}
		if !subject.IsCopy && s.Annotations["cert-manager.io/certificate-name"] != "" {
			subject.Renewer = r.plan.CertManager()
		}
		// A CA's key is never opened.
		if len(privateKey) > 0 && len(bundle.Certificates) > 0 && !pki.IsCA(bundle.Certificates[0]) {
			subject.KeyFile, subject.KeyErr = "in "+s.ref().String(), pki.MatchKey(bundle.Certificates[0], privateKey)
		}
		findings.Add(policy.Certificates(keyOf(source), subject))
	}
	certificates(source, c.Certificate, c.Key)
	certificates(source+"/ca", c.CA.Data, nil)
	token := credential.FromToken(source+"/token", c.Token)
	if c.Token != "" {
		findings.Tokens = append(findings.Tokens, token.Observe(component, policy, report.Renewer{}))
	}
	if life := token.Life; !life.NotAfter.IsZero() {
		result := failing(source+"/token", "", pki.Lifetime(life, policy.Now))
		result.Status, result.Reason = policy.Judge(life)
		if result.Status == report.OK {
			result.Fix = report.Fix{}
		}
		findings.Results = append(findings.Results, result)
	}

	sendable := c.key != corev1.TLSCertKey
	for i, result := range findings.Results {
		if result.Status.IsFault() {
			findings.Results[i].Impact = s.impact()
			sendable = sendable && result.Reason == report.ReasonExpiring
		}
	}
	r.findings.Add(findings)
	if kubeconfig, isOwn := r.classify(s, c); sendable && (isOwn || s.login) {
		r.logins = append(r.logins, func() []report.Result { return r.judgeOnline(ctx, s, kubeconfig, isOwn) })
	}
}

// logIn sends c to the server that it names. The result quotes nothing of the server's response.
func (r *run) logIn(ctx context.Context, s stored, c entry) report.Result {
	source := s.source(c.key) + "/login"
	notSent := report.Result{
		Key: keyOf(source), Status: report.Skipped, Reason: report.ReasonNotVisible,
		Message: "It has no embedded credential, or no server that can be reached directly and verified.",
	}
	server, err := c.Target()
	credentials := c.Credentials(source)
	if err != nil || len(credentials) == 0 {
		return notSent
	}
	login := c.LogIn(ctx, credentials[0], r.now)
	if len(credentials) > 1 && (login.Outcome == credential.Refused || login.Outcome == credential.TreatedAsAnonymous) {
		login = c.LogIn(ctx, credentials[1], r.now)
	}
	var result report.Result
	switch {
	case login.Outcome == credential.NotSent, login.Outcome == credential.BadCA:
		return notSent
	case login.Outcome == credential.Refused, login.User == rbac.Anonymous:
		result = failing(source, report.ReasonUnauthenticated, "is refused by "+server.Address)
	case login.Outcome == credential.Accepted, login.Err == nil:
		return report.Result{Key: notSent.Key, Status: report.OK, Message: server.Address + " accepts it."}
	case login.Outcome == credential.Distrusted:
		result = failing(source, kube.ReasonFor(login.Err), "cannot verify "+server.Address+", so it was not sent")
	default:
		return report.Result{
			Key: notSent.Key, Status: report.Unknown, Reason: kube.ReasonFor(login.Err),
			Message: fmt.Sprintf("%s gave no verdict on the credential in %s.", server.Address, s.ref()),
			Fix:     report.Advise("Check that it is up, and reachable from the exporter."),
		}
	}
	result.Impact = s.impact()
	return result
}
