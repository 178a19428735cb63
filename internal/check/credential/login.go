package credential

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// login is the result of logging in with one credential.
type login struct {
	credential credential.Credential
	result     report.Result
	who        rbac.Subject
	// If the server gave no verdict, neither accepted nor refused is set.
	accepted, refused bool
	// connection is set, and open, if reviews can be sent.
	connection *kube.IsolatedClient
	// probed is the answer to the review that was sent to log in.
	probed map[access.ID]access.Answer

	// server is empty if the credential was not to be sent.
	server string
	// outage is set when the server gave no answer, or stopped giving them.
	outage bool
	// unanswered is set when the server is why the result is unknown.
	unanswered bool
	// serverAtFault is set when a new credential would not help.
	serverAtFault bool
	skew          *time.Duration
}

// canReview reports whether the login succeeded and the server still answers.
func (l *login) canReview() bool { return l.connection != nil && !l.outage }

func (l *login) close() {
	if l.connection != nil {
		l.connection.Close()
	}
}

// logIn tests the credential that the API server would know the component by:
// its certificate, or its token if it has no certificate or a bad one.
func (k kubeconfig) logIn(ctx context.Context, s *setup) login {
	first := k.try(ctx, s, s.credentials[0])
	if len(s.credentials) == 1 || (!first.refused && first.result.Reason != report.ReasonAnonymous) {
		return first
	}
	second := k.try(ctx, s, s.credentials[1])
	if second.result.Status == report.OK {
		second.result = first.result
		second.result.Status = report.Warning
		second.result.Message += fmt.Sprintf("\nThe component still logs in, with %s.", second.credential)
	} else {
		second.result.Message += "\nThe token is what counts, since " + first.result.Message
	}
	return second
}

// try judges c by its dates and, where it may be sent, by the server's answer.
func (k kubeconfig) try(ctx context.Context, s *setup, c credential.Credential) login {
	l := login{credential: c, who: c.Who}
	if s.ActAs.User != "" {
		l.who = s.ActAs
	}
	dates := c.JudgeDates(k.policy.ForRenewer(c.RenewerOnHost()))
	if dates.Reason == report.ReasonExpiring && k.isListed(c) {
		dates = report.Result{Status: report.OK}
	}
	switch _, unsafe := s.Target(); {
	case dates.Reason == report.ReasonExpired:
		l.result, l.refused = dates, true
		l.result.Message += ". " + c.Details
		return l
	case unsafe != nil:
		l.result = *skipped(fmt.Sprintf("%s is sent only straight to a verified server, and %s", c, unsafe))
	case k.state.backoff.isPaused(s.Server):
		l.server, l.result = s.Server, k.state.backoff.result
		l.outage, l.unanswered = true, true
	default:
		k.present(ctx, s, &l)
	}
	l.mergeDates(dates)
	return l
}

// present sends l's credential to the server, and fills in the rest of l.
func (k kubeconfig) present(ctx context.Context, s *setup, l *login) {
	c, probe := l.credential, k.state.own.next()
	var answer access.Answer
	got, conn := s.Present(ctx, c, k.now, func(client *kube.Client) error {
		if answer = access.NewPass(client).May(ctx, probe.Request); errors.Is(answer.Err, access.ErrEvaluation) {
			return nil // An authorizer failed on this request, so the login itself worked.
		}
		return answer.Err
	})
	switch got.Outcome {
	case credential.NotSent: // It has expired since the run began.
		l.result = *skipped(got.Err.Error())
		return
	case credential.BadCA:
		l.result = failing(report.ReasonMalformed, got.Err.Error(), restoreFile, report.Unusable{Source: s.CA.Source})
		return
	}
	l.server, l.skew = s.Server, conn.Skew()
	switch {
	case got.Outcome == credential.TreatedAsAnonymous:
		l.result, l.serverAtFault = treatedAsAnonymous(s, c), true
	case got.Err == nil:
		l.accepted, l.connection = true, conn
		l.probed = map[access.ID]access.Answer{probe.ID(): answer}
		if l.who.User == "" {
			l.who = k.state.whoIs(ctx, conn, c, k.policy.Now)
		}
		l.result = accepted(s, c, l.who)
		return
	case got.Outcome == credential.Refused:
		l.result, l.refused = rejected(s, c, conn.CertificateRequest()), true
	case got.Outcome == credential.Accepted:
		l.accepted, l.who.User = true, cmp.Or(l.who.User, got.User)
		l.result = k.reviewRefused(s, c, l.who, got.Err)
	case got.Outcome == credential.Distrusted:
		failure, _ := errors.AsType[*tls.CertificateVerificationError](got.Err)
		l.result, l.serverAtFault = k.serverUnverified(s.Endpoint, failure), true
	default:
		l.result, l.serverAtFault = k.withoutVerdict(s, got.Err), true
		l.outage, l.unanswered = true, true
		k.state.backoff.fail(l, conn, k.now())
	}
	conn.Close()
}

// mergeDates merges the verdict on the credential's dates into l's result. It keeps a problem
// that prevents reviews, since the results of those reviews name it as their cause.
func (l *login) mergeDates(dates report.Result) {
	early := dates.Reason == report.ReasonNotYetValid
	switch {
	case dates.Status == report.OK:
	case early && l.accepted && l.result.Status == report.OK:
		l.result = dates
		l.result.Status = report.Warning
		l.result.Message += ", yet the API server accepts it"
	case !l.result.Status.IsProblem(), early && !l.accepted:
		l.result, l.unanswered = dates, false
	default:
		l.result.Message += "\nAlso, " + dates.Message + "."
	}
}

func (l *login) observations(key report.Key, policy pki.Policy) report.Findings {
	component := key.Component
	var findings report.Findings
	if l.accepted || l.refused {
		findings.Credentials = []report.Credential{{Key: key, Source: l.credential.Source, Accepted: l.accepted}}
	}
	if l.who.User != "" {
		findings.Identities = []report.Identity{{Component: component, User: l.who.User, Method: report.MethodCredential}}
	}
	if c := l.credential; c.IsToken() {
		findings.Tokens = []report.Token{c.Observe(component, policy, c.RenewerOnHost())}
	}
	return findings
}

// isListed reports whether c is among the component's certificates, so that the
// certificate check already warns of its expiry.
func (k kubeconfig) isListed(c credential.Credential) bool {
	return c.IsCertificate() && slices.ContainsFunc(k.owner().Certificates, func(listed config.Certificate) bool {
		return listed.Kubeconfig == k.path || listed.File == c.Source
	})
}

// whoAmI sends a SelfSubjectReview. It returns the zero subject if that fails, as it does before Kubernetes 1.28.
func whoAmI(ctx context.Context, c *kube.IsolatedClient) rbac.Subject {
	// A struct of our own keeps the API group out of the binary.
	type review struct {
		Status struct {
			UserInfo struct {
				Username string
				Groups   []string
			}
		}
	}
	need := report.Request{Verb: "create", APIGroup: "authentication.k8s.io", Resource: "selfsubjectreviews"}
	resource := schema.GroupVersionResource{Group: need.APIGroup, Version: "v1", Resource: need.Resource}
	request := c.Request(http.MethodPost, resource, "").
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte("{}"))
	answer, err := kube.SendJSON[review](ctx, request, need)
	if err != nil {
		return rbac.Subject{}
	}
	return rbac.Subject{User: answer.Status.UserInfo.Username, Groups: answer.Status.UserInfo.Groups}
}
