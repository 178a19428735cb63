// Package certsource reads certificates from the places that a configuration
// can name, and says why when it cannot.
package certsource

import (
	"errors"
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Label is how results and metrics name source. What a glob matches and what a
// kubeconfig holds have labels of their own.
func Label(source config.Source) string {
	switch {
	case source.Secret != nil:
		return refOf(kube.Secret, *source.Secret).Target() + "#" + source.Secret.Key
	case source.ConfigMap != nil:
		return refOf(kube.ConfigMap, *source.ConfigMap).Target() + "#" + source.ConfigMap.Key
	case source.Connection != "":
		return "connection/" + string(source.Connection)
	default:
		return source.File + source.Kubeconfig + source.Endpoint
	}
}

// Content is what one file, key or server gave.
type Content struct {
	Label string
	pki.Bundle
	// Failure is set when there is no bundle.
	Failure *Failure

	// KeyErr is set by WithKey when the leaf's private key is known to be of no use.
	KeyErr error

	// ServedBy is the address of a server, and Name what our own client
	// verifies it by.
	ServedBy, Name string
	// TrustOnly marks a kubeconfig's CA, of which nothing is demanded that is
	// demanded of its client certificate.
	TrustOnly bool
	// SystemRoots is set, along with a skipped Failure, where naming no CA means
	// trusting the system's.
	SystemRoots bool
}

// Failure says why a source gave no certificates.
type Failure struct {
	// Result lacks its key and its impact.
	report.Result

	// Absent is set when nothing is there, not even a dangling symlink.
	Absent bool

	otherPEM bool
}

func failed(label string, status report.Status, reason report.Reason, message, fix string) Content {
	result := report.Result{Status: status, Reason: reason, Message: message, Fix: report.Lines(fix), Source: label, Faults: report.Faults(report.Unusable{Source: label})}
	return Content{Label: label, Failure: &Failure{Result: result}}
}

func skipped(label, message string) Content {
	return failed(label, report.Skipped, report.ReasonNotVisible, message, "")
}

func absent(label, message, fix string) Content {
	content := failed(label, report.Failing, report.ReasonMissing, message, fix)
	content.Failure.Absent = true
	return content
}

const restore = "Restore it from a backup, or have whatever issued it write it again."

func parse(label string, data []byte) Content {
	bundle, err := pki.Parse(data)
	if err == nil {
		return Content{Label: label, Bundle: bundle}
	}
	message := fmt.Sprintf("%s cannot be used: %v.", label, err)
	switch {
	case errors.Is(err, pki.ErrEmpty):
		return failed(label, report.Failing, report.ReasonEmpty, message, restore)
	case errors.Is(err, pki.ErrTooLarge):
		return failed(label, report.Unknown, report.ReasonTooLarge, message, tooLargeFix)
	}
	content := failed(label, report.Failing, report.ReasonMalformed, message, "Check that it is the right place, and that its content is not encoded twice. "+restore)
	content.Failure.otherPEM = errors.Is(err, pki.ErrOtherPEM)
	return content
}

const tooLargeFix = "Check that it is the right place, and that nothing appends to it for ever. Otherwise split it."

// sharedBy lays a failure at the door of the object or server that several sources share.
func (c Content) sharedBy(origin string) Content {
	c.Failure.Faults = report.Faults(report.Unusable{Source: origin})
	return c
}
