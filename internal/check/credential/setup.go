package credential

import (
	"bytes"
	"errors"
	"fmt"
	"time"
	"unicode"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/discover/cni"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const restoreFile = "Restore the file, or have whatever writes it write it again. Then restart the component."

// setup is how a component connects, according to its files.
type setup struct {
	credential.Endpoint
	// credentials are one or two, in the order in which the API server tries them.
	credentials []credential.Credential
}

// read returns the component's setup, or the result that says why there is
// nothing to log in with.
func (k kubeconfig) read() (*setup, *report.Result) {
	s, failure := k.readOnce()
	// A pair may be replaced between the reading of its two files.
	for retry := 0; retry < 2 && failure != nil && failure.Reason == report.ReasonKeyMismatch; retry++ {
		s, failure = k.readOnce()
	}
	return s, failure
}

func (k kubeconfig) readOnce() (*setup, *report.Result) {
	config, err := credential.ReadKubeconfig(k.fs, k.path)
	if err != nil {
		return nil, unusable(k.path, err)
	}
	s := &setup{Endpoint: config.Endpoint()}
	certificate, bearer := config.ClientCertificate(), config.Token()
	// A client refuses to start with any part broken, even one that it could do without.
	for _, part := range []credential.Part{s.CA, certificate, bearer} {
		if part.Err != nil {
			return nil, unusable(part.Source, part.Err)
		}
	}

	if certificate.IsSet() {
		pair, err := config.KeyPair(certificate)
		if err != nil {
			return nil, unusable(certificate.Source, err)
		}
		s.credentials = append(s.credentials, pair)
	}
	if bytes.ContainsFunc(bearer.Data, unicode.IsControl) {
		message := fmt.Sprintf("the token in %s holds a line break or another control character", bearer.Source)
		return nil, new(failing(report.ReasonMalformed, message, "Write the token alone, on one line."))
	}
	if bearer.IsSet() {
		token := credential.FromToken(bearer.Source, string(bearer.Data))
		if cni.KeepsItsToken(k.owner().Name) {
			token.Claims.WarnAfter = time.Time{}
		}
		s.credentials = append(s.credentials, token)
	}
	if len(s.credentials) == 0 {
		return nil, withoutCredential(config, s.IsTLS())
	}
	return s, nil
}

// unusable returns the result for an error in reading source, which is a kubeconfig or a part of one.
func unusable(source string, err error) *report.Result {
	result := failing(host.ReasonFor(err), err.Error(), restoreFile, report.Unusable{Source: source})
	switch {
	case result.Reason == report.ReasonNotVisible:
		return skipped(err.Error())
	case errors.Is(err, host.ErrReplaced):
		result.Status, result.Fix = report.Unknown, report.Advise(host.ReplacedFix)
	case !host.IsUnusable(err):
		result.Status = report.Unknown
		result.Fix = report.Advise("Check that this is the right file, and that the exporter may read it.")
	case result.Reason == report.ReasonKeyMismatch:
		result.Faults = report.Faults(report.Unchecked{Source: source})
		result.Fix = report.Advise("Restore the certificate and its key as a pair, or issue both anew. " +
			"Then restart the component.")
	}
	return &result
}

func withoutCredential(config *credential.Kubeconfig, isTLS bool) *report.Result {
	switch {
	case config.Plugin != "":
		return &report.Result{
			Status: report.Skipped, Reason: report.ReasonExecPlugin,
			Message: config.Path + " gets its credential from an " + config.Plugin + " plugin, which is never run",
		}
	case config.Password:
		return skipped(config.Path + " logs in with a password, which is never sent")
	case !isTLS:
		return skipped(config.Path + " has no credential, and its server does not use TLS")
	}
	return new(failing(report.ReasonAnonymous,
		config.Path+" has neither a client certificate nor a token, so its client is anonymous",
		"Give the user of its current context a credential. Then restart the component."))
}
