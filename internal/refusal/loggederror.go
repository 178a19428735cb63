package refusal

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// LoggedError is a 401 or a certificate verification error that a program has logged.
// It holds only what Go's libraries wrote, since the rest of a line may be secret.
type LoggedError struct {
	Reason report.Reason
	// Quote is the text of the error, without the time at which it happened.
	Quote string
	// Server is the host:port that was called, if the line names it.
	Server string
	// NotAfter is when the certificate expired, if the line gives the time.
	NotAfter time.Time
	// FromClientGo is set for a 401 that an informer or a leader election got.
	FromClientGo bool
}

const (
	timePattern = `\d{4}-\d\d-\d\dT[\d:]{8}(?:Z|[+-][\d:]{5})`
	namePattern = `[\w.:*-]+`
)

var (
	x509Error = lazyRegexp(`x509: (?:` +
		`(certificate has expired or is not yet valid)` +
		`(?:: current time ` + timePattern + ` is (after|before) (` + timePattern + `))?|` +
		`certificate is valid for (?:` + namePattern + `, ){1,8}(?:not [\w.*-]+)?|` +
		`certificate signed by unknown authority|certificate specifies an incompatible key usage|` +
		`certificate is not valid for any names|certificate relies on legacy Common Name field|` +
		`cannot validate certificate for [\da-f.:]{1,45})`)
	calledServer = lazyRegexp(`https://((?:[a-z0-9.-]+|\[[\da-f:]{1,45}\]))(?::(\d{1,5}))?[/"\\]`)
	// An HTTP status such as "401 Unauthorized" does not match. It comes from another server or an access log.
	unauthorized = lazyRegexp(`(?:^|[^\d ] ?|\t)\bUnauthorized\b(?:$|[^ ]| [^a-z])|` +
		`the server has asked for the client to provide credentials`)
	clientGo = lazyRegexp(`(?:reflector|leaderelection)\.go:\d+|failed to list \*?(?:v\d|unstructured)|` +
		`retrieving resource lock`)
)

// FindLoggedError returns the 401 or certificate error in one line or message.
func FindLoggedError(text string) (e LoggedError, found bool) {
	// These are a server's errors about its clients.
	if strings.Contains(text, authenticationFailed) || strings.Contains(text, "TLS handshake error from") {
		return e, false
	}
	if !strings.Contains(text, "x509: ") {
		e = LoggedError{Reason: report.ReasonUnauthenticated, Quote: "Unauthorized"}
		e.FromClientGo = clientGo().MatchString(text)
		return e, unauthorized().MatchString(strings.TrimSpace(text))
	}
	at := x509Error().FindStringIndex(text)
	if at == nil {
		return e, false
	}
	m := x509Error().FindStringSubmatch(text[at[0]:at[1]])
	e = LoggedError{Reason: pki.ReasonIn(m[0]), Quote: fmt.Sprintf("%.*s", maxField, strings.TrimSuffix(m[0], ", "))}
	if m[1] != "" {
		e.Quote = "x509: " + m[1]
	}
	if m[2] == "after" {
		e.NotAfter, _ = time.Parse(time.RFC3339, m[3]) // Zero stands for unknown.
		e.NotAfter = e.NotAfter.UTC()
	}
	call := text[max(0, strings.LastIndex(text[:at[0]], "https://")):at[0]]
	if server := calledServer().FindStringSubmatch(call); server != nil && len(server[1]) < maxField {
		e.Server = server[1] + ":" + cmp.Or(server[2], "443")
	}
	return e, true
}

func (e LoggedError) String() string {
	text := fmt.Sprintf("%q", e.Quote)
	if !e.NotAfter.IsZero() {
		text += ", of a certificate that expired at " + report.Second(e.NotAfter)
	}
	if e.Server != "" {
		text += ", when it calls " + e.Server
	}
	return text
}

// Advice says what to do about the error. restart is a clause that says how to restart the program.
func (e LoggedError) Advice(restart string) report.Fix {
	switch {
	case e.Reason == report.ReasonUnauthenticated:
		return report.Advise("If the program logs in as its service account, " + restart + " to get a new token. " +
			"Otherwise renew its kubeconfig or token.")
	case e.Reason == report.ReasonNotYetValid:
		return report.Advise("Compare the clock of the program's node with the clock of the certificate's issuer.")
	case e.Reason == report.ReasonExpired && e.Server == "":
		return report.Advise("Find the certificate that expired at that time, and renew it. " +
			"If it has been renewed already, the program still holds the old one, so " + restart + ".")
	case e.Reason == report.ReasonExpired:
		return report.Advise("Renew that server's certificate, or its CA. " +
			"If it has been renewed already, restart that server.")
	case e.Reason == report.ReasonNameMismatch:
		return report.Advise("Add the name that is called to the server's certificate, " +
			"or call the server by a name in its certificate.")
	default:
		return report.Advise("Compare the CAs that the program trusts with the issuer of the certificate. " +
			"If the CAs were replaced after the program started, " + restart + ".")
	}
}
