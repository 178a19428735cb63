package credential

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

// login is how one credential fared.
type login struct {
	credential credential
	result     report.Result
	who        rbac.Subject
	// Neither of accepted and refused is set when it is not known.
	accepted, refused bool
	// connection is set, and open, if reviews can be sent.
	connection *connection
	// probed is the answer to the review that was sent to log in.
	probed map[string]review.Answer

	// server is empty if the credential was not to be sent.
	server string
	// outage is set when the server gave no answer, or stopped giving them.
	outage bool
	// fault is equal for credentials that fail for one cause, or else empty.
	fault string
	// serverAtFault is set when a new credential would not help.
	serverAtFault bool
	skew          *time.Duration
}

func (l *login) close() {
	if l.connection != nil {
		l.connection.Close()
	}
}

// logIn tests the credential that the API server would know the component by:
// its certificate, or its token if it has no certificate or a bad one.
func (e examination) logIn(ctx context.Context, s *setup) login {
	first := e.try(ctx, s, s.credentials[0])
	if len(s.credentials) == 1 || (!first.refused && first.result.Reason != report.ReasonAnonymous) {
		return first
	}
	second := e.try(ctx, s, s.credentials[1])
	if second.result.Status == report.OK {
		second.result, second.fault = first.result, first.fault
		second.result.Status = report.Warning
		second.result.Message += fmt.Sprintf("\nThe component still logs in, with %s.", second.credential)
	} else {
		second.result.Message += "\nThe token is what counts, since " + first.result.Message
	}
	return second
}

// try judges c by its dates and, where it may be sent, by the server's answer.
func (e examination) try(ctx context.Context, s *setup, c credential) login {
	l := login{credential: c, who: c.who}
	if s.ActAs != "" {
		l.who = rbac.Subject{User: s.ActAs, Groups: s.ActAsGroups}
	}
	dates := c.judgeDates(e.policy)
	if dates.Reason == report.ReasonExpiring && e.isListed(c) {
		dates = report.Result{Status: report.OK}
	}
	if dates.Status != report.OK {
		dates.Suspects = e.resultsAbout(c.source)
	}
	switch why := s.unsafeToSend(); {
	case dates.Reason == report.ReasonExpired:
		// Presenting it would trip the API server's own alert on expiring clients.
		l.result, l.refused = dates, true
		l.result.Message += ". " + c.details
		return l
	case why != "":
		l.result = *skipped(fmt.Sprintf("%s is sent only straight to a verified server, and %s", c, why))
	case e.memory.backoff.holds(s.Server):
		l.server, l.outage, l.result = s.Server, true, e.memory.backoff.result
	default:
		e.present(ctx, s, &l)
	}
	l.weighDates(dates)
	return l
}

// present sends l's credential to the server, and fills in the rest of l.
func (e examination) present(ctx context.Context, s *setup, l *login) {
	c := l.credential
	conn, err := connect(s, c, e.now)
	if err != nil {
		l.fault = "source " + s.ca.Source
		l.result = report.Result{
			Status: report.Failing, Reason: report.ReasonMalformed,
			Message: err.Error(), Fix: restoreFile, Suspects: e.resultsAbout(s.ca.Source),
		}
		return
	}
	probe := e.memory.own.next()
	answer := conn.probe(ctx, probe.Request)
	if apierrors.IsUnauthorized(answer.Err) && !c.isCertificate() {
		// Unlike a certificate, a token is looked up, which fails while the
		// server starts or is cut off from etcd.
		if isUnready(ctx, s, e.now) {
			answer.Err = review.ErrNotReady
		} else {
			answer = conn.probe(ctx, probe.Request)
		}
	}
	l.server, l.skew = s.Server, conn.Skew()
	if err = answer.Err; errors.Is(err, review.ErrEvaluation) {
		err = nil // That concerns the rule, not the login.
	}

	request := conn.certificateRequest.Load()
	refusedUser := userRefused(err)
	switch {
	case refusedUser == rbac.Anonymous, err == nil && c.isCertificate() && request == nil:
		l.result = seenAsAnonymous(s, c)
		l.fault, l.serverAtFault = "anonymous at "+s.Server, true
	case err == nil:
		l.accepted, l.connection = true, conn
		l.probed = map[string]review.Answer{idOf(probe): answer}
		if l.who.User == "" {
			l.who = e.memory.whoIs(ctx, conn, c, e.policy.Now)
		}
		l.result = accepted(s, c, l.who)
		return
	case apierrors.IsUnauthorized(err):
		l.refused = true
		l.result, l.fault = rejected(s, c, request)
		l.result.Suspects = e.resultsAbout(c.source)
	case refusedUser != "":
		l.accepted = true
		if l.who.User == "" {
			l.who.User = refusedUser
		}
		l.result = e.reviewRefused(s, c, l.who, err)
	default:
		l.result = e.unanswered(s, err)
		l.serverAtFault = true
		if isDistrust(err) {
			l.fault = "distrust of " + s.Server
		} else {
			l.outage = true
			e.memory.backoff.fail(l, conn, e.now())
		}
	}
	conn.Close()
}

// weighDates brings what the credential's dates say into l's result. What keeps
// reviews from being sent comes first, as it is the cause of their results.
func (l *login) weighDates(dates report.Result) {
	early := dates.Reason == report.ReasonNotYetValid
	switch {
	case dates.Status == report.OK:
	case early && l.accepted && l.result.Status == report.OK:
		l.result = dates
		l.result.Status = report.Warning
		l.result.Message += ", yet the API server accepts it"
	case !l.result.Status.IsProblem(), early && !l.accepted:
		l.result, l.fault = dates, ""
	default:
		l.result.Message += "\nAlso, " + dates.Message + "."
	}
}

func (l *login) observations(component string) report.Findings {
	var findings report.Findings
	if l.accepted || l.refused {
		findings.Credentials = []report.Credential{{Component: component, Accepted: l.accepted}}
	}
	if l.who.User != "" {
		findings.Identities = []report.Identity{{Component: component, User: l.who.User, Method: report.MethodCredential}}
	}
	if expires := l.credential.claims.Expires; !expires.IsZero() {
		findings.Tokens = []report.Token{{Component: component, Source: l.credential.source, Expires: expires}}
	}
	return findings
}
