package credential

import (
	"bytes"
	"fmt"
	"strings"
	"unicode"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const restoreFile = "Restore the file, or have whatever writes it write it again. Then restart the component."

// setup is all that the disk says about how a component connects.
type setup struct {
	*host.Kubeconfig
	ca host.Part
	// credentials are one or two, in the order in which the API server tries them.
	credentials []credential
}

// read returns the component's setup, or the result that says why there is
// nothing to log in with.
func (k kubeconfig) read() (*setup, *report.Result) {
	s, obstacle := k.readOnce()
	// A pair may be replaced between the reading of its two files.
	for retry := 0; retry < 2 && obstacle != nil && obstacle.Reason == report.ReasonKeyMismatch; retry++ {
		s, obstacle = k.readOnce()
	}
	return s, obstacle
}

func (k kubeconfig) readOnce() (*setup, *report.Result) {
	path := k.owner().Identity.Kubeconfig
	config, err := k.fs.Kubeconfig(path)
	if err != nil {
		return nil, unusable(path, err)
	}
	ca, certificate, bearer := config.CA(), config.ClientCertificate(), config.Token()
	// A client refuses to start with any part broken, even one that it could do without.
	for _, part := range []host.Part{ca, certificate, bearer} {
		if part.Err != nil {
			return nil, unusable(part.Source, part.Err)
		}
	}

	s := &setup{Kubeconfig: config, ca: ca}
	if certificate.IsSet() {
		pair, err := config.KeyPair(certificate)
		if err != nil {
			return nil, unusable(certificate.Source, err)
		}
		s.credentials = append(s.credentials, fromCertificate(certificate.Source, pair))
	}
	if bytes.ContainsFunc(bearer.Data, unicode.IsControl) {
		return nil, &report.Result{
			Status: report.Failing, Reason: report.ReasonMalformed,
			Message: fmt.Sprintf("the token in %s holds a line break or another control character", bearer.Source),
			Fix:     report.Advise("Write the token alone, on one line."),
		}
	}
	if bearer.IsSet() {
		s.credentials = append(s.credentials, fromToken(bearer.Source, string(bearer.Data)))
	}
	if len(s.credentials) == 0 {
		return nil, withoutCredential(config)
	}
	return s, nil
}

// unusable is the result when source, a kubeconfig or a part of one, gave err.
func unusable(source string, err error) *report.Result {
	result := &report.Result{
		Status: report.Failing, Reason: host.ReasonFor(err), Message: err.Error(),
		Fix:    report.Advise(restoreFile),
		Faults: report.Faults(report.Unusable{Source: source}),
	}
	switch {
	case !host.IsAtFault(err):
		result.Status = report.Unknown
		result.Fix = report.Advise("Check that this is the right file, and that the exporter may read it.")
	case result.Reason == report.ReasonKeyMismatch:
		result.Faults = report.Faults(report.Unchecked{Source: source})
		result.Fix = report.Advise("Restore the certificate and its key as a pair, or issue both anew. Then restart the component.")
	}
	return result
}

func withoutCredential(config *host.Kubeconfig) *report.Result {
	switch {
	case config.Plugin != "":
		return &report.Result{
			Status: report.Skipped, Reason: report.ReasonExecPlugin,
			Message: fmt.Sprintf("%s gets its credential from an %s plugin, which is never run", config.Path, config.Plugin),
		}
	case config.Password:
		return skipped(config.Path + " logs in with a password, which is never sent")
	case !isTLS(config):
		return skipped(config.Path + " has no credential, and its server does not use TLS")
	}
	return &report.Result{
		Status: report.Failing, Reason: report.ReasonAnonymous,
		Message: config.Path + " has neither a client certificate nor a token, so its client is anonymous",
		Fix:     report.Advise("Give the user of its current context a credential. Then restart the component."),
	}
}

// unsafeToSend returns why no credential may go to the server, or "".
func (s *setup) unsafeToSend() string {
	switch {
	case !isTLS(s.Kubeconfig):
		return s.Server + " does not use TLS"
	case s.Insecure:
		return s.Path + " sets insecure-skip-tls-verify"
	case s.Proxied:
		return s.Path + " sets proxy-url"
	}
	return ""
}

func isTLS(config *host.Kubeconfig) bool {
	return strings.HasPrefix(config.Server, "https://")
}

func skipped(message string) *report.Result {
	return &report.Result{Status: report.Skipped, Reason: report.ReasonNotVisible, Message: message}
}
