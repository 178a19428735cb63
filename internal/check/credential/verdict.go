package credential

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func failing(reason report.Reason, message, advice string, faults ...report.Fault) report.Result {
	return report.Result{
		Status: report.Failing, Reason: reason, Message: message, Fix: report.Advise(advice), Faults: faults,
	}
}

func skipped(message string) *report.Result {
	return &report.Result{Status: report.Skipped, Reason: report.ReasonNotVisible, Message: message}
}

func accepted(s *setup, c credential.Credential, who rbac.Subject) report.Result {
	message := fmt.Sprintf("%s accepts %s", s.Server, c)
	if who.User != "" {
		message += ", as " + who.String()
	}
	return report.Result{Status: report.OK, Message: message}
}

const checkProxy = "Check that no proxy or load balancer ends TLS before the API server, and that the API server "

func treatedAsAnonymous(s *setup, c credential.Credential) report.Result {
	message := fmt.Sprintf("%s ignores %s, and takes its client for %s. %s", s.Server, c, rbac.Anonymous, c.Details)
	advice := checkProxy + "is set up for this kind of credential."
	return failing(report.ReasonAnonymous, message, advice, report.TreatedAsAnonymous{Server: s.Server})
}

// rejected explains a 401. request is nil if the server asked for no certificate.
func rejected(s *setup, c credential.Credential, request *tls.CertificateRequestInfo) report.Result {
	message := fmt.Sprintf("%s answers 401 to %s. %s", s.Server, c, c.Details)
	fault := report.Rejected{Validity: c.Life.Validity}
	if !c.IsCertificate() {
		return failing(report.ReasonUnauthenticated, message, "Give the component a fresh token. If that fails too, "+
			"check that its account exists, and that every API server has the token's issuer and signing key.", fault)
	}
	fault.Certificate, fault.Issuer = c.ID(), pki.DescribeIssuer(c.Certificate())
	advice := "Add its issuer to the API server's --client-ca-file, " +
		"or issue the certificate anew from a CA in that file and restart the component."
	switch err := pki.CheckUsage(c.Certificate(), config.UsageClient); {
	case err != nil:
		fault.Issuer = ""
		message += fmt.Sprintf(" It is not a client's certificate: %v.", err)
		advice = "Issue the certificate anew, with the usage clientAuth. Then restart the component."
	case request == nil:
		message += " The server asked for no client certificate."
		advice = checkProxy + "has a --client-ca-file."
	case c.Who.User == "":
		fault.Issuer = ""
		message += " It has no common name, so it names no user."
		advice = "Issue the certificate anew, with the user as its common name. Then restart the component."
	case len(request.AcceptableCAs) == 0:
		message += " The server advertises no CAs."
	case c.MatchesRequest(request):
		message += " The server advertises " + advertised(request) + ". The issuer's name is among them, " +
			"so that CA has another key, is out of date, or is trusted only for the front proxy."
	default:
		message += " The server advertises only " + advertised(request) + "."
	}
	return failing(report.ReasonUnauthenticated, message, advice, fault)
}

// advertised lists the CAs of a handshake, which carries only their names.
func advertised(request *tls.CertificateRequestInfo) string {
	return report.List(kube.ParseNames(request.AcceptableCAs), func(name pkix.Name) string {
		return fmt.Sprintf("%.200q", pki.Name(name))
	})
}

// reviewRefused explains a 403 to a client that did log in.
func (k kubeconfig) reviewRefused(s *setup, c credential.Credential, who rbac.Subject, err error) report.Result {
	result := accepted(s, c, who)
	switch {
	case s.ActAs.User != "" && strings.Contains(err.Error(), "cannot impersonate"):
		message := fmt.Sprintf("%s accepts %s, but does not let it act as %s", s.Server, c, who)
		return failing(report.ReasonDenied, message,
			`Allow the credential's own user to impersonate that identity, or take "as" out of the kubeconfig.`)
	case slices.ContainsFunc(k.components, func(c plan.Component) bool { return len(c.Permissions) > 0 }):
		result.Status, result.Reason = report.Unknown, report.ReasonDenied
		result.Message += ", but does not let it review its own permissions"
		result.Faults = report.Faults(report.Stalled{Needs: []report.Need{{Request: createSelfReview()}}})
		result.Fix = report.Advise("Restore the ClusterRole and the ClusterRoleBinding system:basic-user. " +
			"To get the command, run kube-auth-exporter check in the cluster scope.")
	}
	return result
}

// withoutVerdict explains a request that failed without accepting or refusing the credential.
func (k kubeconfig) withoutVerdict(s *setup, err error) report.Result {
	result := report.Result{
		Status: report.Unknown, Reason: access.Unknown(k.key(), err).Reason,
		Message: fmt.Sprintf("no verdict from %s: %v", s.Server, err),
		Fix:     report.Advise("Check that the API server is up, ready, and reachable from here at that address."),
	}
	if result.Reason == report.ReasonDenied {
		result.Reason = report.ReasonServerError // A 403 that names no user is a proxy's.
	}
	return result
}

// serverUnverified explains why the component's client rejects its server's certificate.
func (k kubeconfig) serverUnverified(s credential.Endpoint, failure *tls.CertificateVerificationError) report.Result {
	result := failing(kube.ReasonFor(failure),
		fmt.Sprintf("the certificate of %s does not verify for %s: %v", s.Server, k.path, failure.Err),
		"Check this host's clock, and that the kubeconfig has the right server and CA.")
	switch {
	case result.Reason == report.ReasonNameMismatch:
		mismatch, _ := errors.AsType[x509.HostnameError](failure)
		served := pki.Fingerprint(failure.UnverifiedCertificates[0])
		result.Faults = report.Faults(report.Unsuitable{Certificate: served, Demand: "name " + mismatch.Host})
		result.Fix = report.Advise("Issue the API server's certificate with that name, " +
			"or set the kubeconfig's server or tls-server-name to a name that it has.")
	case s.CA.IsSet():
		if chain := k.judgeChain(s, failure.UnverifiedCertificates); chain.Status == report.Failing {
			result.Reason, result.Fix, result.Faults = chain.Reason, chain.Fix, chain.Faults
			result.Message = fmt.Sprintf("the certificate of %s does not verify. %s", s.Server, chain.Message)
		}
		if result.Reason == report.ReasonUnknownAuthority {
			result = result.Renewable(k.embedCAFix(s, failure.UnverifiedCertificates))
		}
	case result.Reason == report.ReasonUnknownAuthority:
		// Its client trusts the roots of its own system, which need not be ours.
		result.Status = report.Unknown
		result.Message += ". The kubeconfig names no CA, so the exporter's system roots were tried"
		result.Fix = report.Advise("Give the kubeconfig a certificate-authority.")
	}
	return result
}

// judgeChain says what is wrong with a served chain, as the certificate check would.
func (k kubeconfig) judgeChain(s credential.Endpoint, served []*x509.Certificate) report.Result {
	trusted, _ := pki.Parse(s.CA.Data) // The handshake has just used it.
	subject := pki.Subject{
		Source: s.Server, ServedBy: s.Server, Bundle: pki.Bundle{Certificates: served}, Usage: config.UsageServer,
	}
	trust := pki.Trust{Source: s.CA.Source, Pool: pki.NewPool(trusted.Certificates)}
	return pki.Policy{Now: k.policy.Now}.Chain(k.key(), subject, trust).Results[0]
}

// judgeClock compares this host's clock with the Date headers of the run's responses. Of
// several servers, it takes the one that differs most.
func judgeClock(outcomes []*outcome) report.Findings {
	var worst *outcome
	for _, o := range outcomes {
		// During an outage, what answers may be a proxy.
		if o.skew != nil && !o.outage && (worst == nil || o.skew.Abs() > worst.skew.Abs()) {
			worst = o
		}
	}
	if worst == nil {
		return report.Findings{}
	}
	skew := *worst.skew
	result := report.Result{
		Key:     report.Key{Check: report.CheckCredential, Component: "host", Target: "clock"},
		Status:  report.OK,
		Message: fmt.Sprintf("this host's clock is within %s of that of %s", kube.MaxSkew, worst.server),
	}
	if skew.Abs() > kube.MaxSkew {
		message := fmt.Sprintf("this host's clock is %s that of %s", kube.DescribeSkew(skew), worst.server)
		result = kube.SkewWarning(result.Key, report.ClockSkew{Skew: skew}, message)
	}
	return report.Findings{Results: []report.Result{result}, Clocks: []report.Clock{{Skew: skew}}}
}
