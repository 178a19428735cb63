package refusal

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// LoggedError is a program's own word that it got 401, or could not verify a certificate.
// It holds only what Go's libraries wrote, since the rest of a line may be secret.
type LoggedError struct {
	Reason report.Reason
	// Quote is the error, without the time at which it happened.
	Quote string
	// Server is the host:port that was called, if the line says.
	Server string
	// NotAfter is when the certificate ended, if the line says.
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
		`(certificate has expired or is not yet valid)(?:: current time ` + timePattern + ` is (after|before) (` + timePattern + `))?|` +
		`certificate is valid for (?:` + namePattern + `, ){1,8}(?:not [\w.*-]+)?|` +
		`certificate signed by unknown authority|certificate specifies an incompatible key usage|` +
		`certificate is not valid for any names|certificate relies on legacy Common Name field|` +
		`cannot validate certificate for [\da-f.:]{1,45})`)
	calledServer = lazyRegexp(`https://((?:[a-z0-9.-]+|\[[\da-f:]{1,45}\]))(?::(\d{1,5}))?[/"\\]`)
	// An HTTP status line, as in "401 Unauthorized", is another server's or an access log's.
	unauthorized = lazyRegexp(`(?:^|[^\d ] ?|\t)\bUnauthorized\b(?:$|[^ ]| [^a-z])|the server has asked for the client to provide credentials`)
	clientGo     = lazyRegexp(`(?:reflector|leaderelection)\.go:\d+|failed to list \*?(?:v\d|unstructured)|retrieving resource lock`)
)

// FindLoggedError reads one line, or one message.
func FindLoggedError(text string) (c LoggedError, found bool) {
	// A server says these of its callers.
	if strings.Contains(text, "Unable to authenticate the request") || strings.Contains(text, "TLS handshake error from") {
		return c, false
	}
	if !strings.Contains(text, "x509: ") {
		c = LoggedError{Reason: report.ReasonUnauthenticated, Quote: "Unauthorized", FromClientGo: clientGo().MatchString(text)}
		return c, unauthorized().MatchString(strings.TrimSpace(text))
	}
	at := x509Error().FindStringIndex(text)
	if at == nil {
		return c, false
	}
	m := x509Error().FindStringSubmatch(text[at[0]:at[1]])
	c = LoggedError{Reason: pki.ReasonIn(m[0]), Quote: fmt.Sprintf("%.*s", maxField, strings.TrimSuffix(m[0], ", "))}
	if m[1] != "" {
		c.Quote = "x509: " + m[1]
	}
	if m[2] == "after" {
		c.NotAfter, _ = time.Parse(time.RFC3339, m[3]) // Zero stands for unknown.
		c.NotAfter = c.NotAfter.UTC()
	}
	call := text[max(0, strings.LastIndex(text[:at[0]], "https://")):at[0]]
	if server := calledServer().FindStringSubmatch(call); server != nil && len(server[1]) < maxField {
		c.Server = server[1] + ":" + cmp.Or(server[2], "443")
	}
	return c, true
}

func (c LoggedError) String() string {
	text := fmt.Sprintf("%q", c.Quote)
	if !c.NotAfter.IsZero() {
		text += ", of a certificate that ended at " + report.Second(c.NotAfter)
	}
	if c.Server != "" {
		text += ", when it calls " + c.Server
	}
	return text
}

// Advice says where to look. restart is how to restart the program, as a clause.
func (c LoggedError) Advice(restart string) report.Fix {
	switch {
	case c.Reason == report.ReasonUnauthenticated:
		return report.Advise("If it logs in as its service account, " + restart + ", which gives it a new token. " +
			"Otherwise renew the kubeconfig or the token that it is given.")
	case c.Reason == report.ReasonNotYetValid:
		return report.Advise("Compare the clock of its node with that of the certificate's issuer.")
	case c.Reason == report.ReasonExpired && c.Server == "":
		return report.Advise("Find the certificate that ended then, and renew it. " +
			"If it has been renewed already, the program still holds the old one, so " + restart + ".")
	case c.Reason == report.ReasonExpired:
		return report.Advise("Renew that server's certificate, or its CA. If it has been renewed already, restart that server.")
	case c.Reason == report.ReasonNameMismatch:
		return report.Advise("Issue the server's certificate with the name that it is called by, or call it by a name that it has.")
	default:
		return report.Advise("Compare the CAs that it is given with the issuer of the certificate. " +
			"If they were replaced after it started, " + restart + ".")
	}
}
