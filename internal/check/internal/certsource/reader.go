// Package certsource reads certificates from the places that a configuration
// can name, and says why when it cannot.
// It may import the layers from facts down, and no other check.
package certsource

import (
	"context"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Handshakes have a separate and higher limit than API requests,
// since one with a dead endpoint holds its slot until the timeout.
const (
	maxRequests   = 8
	maxHandshakes = 128
)

// Reader reads sources for one run, from one goroutine. It caches remote sources and trusted CAs.
// Other files are not cached, so that thousands of them take little memory.
type Reader struct {
	fs     *host.FS
	client *kube.Client

	requests, handshakes chan struct{}
	objects              map[kube.Ref]values
	remote               map[string]func() Content
	cached               map[config.Source][]Content
	paused               bool
}

// NewReader returns a reader. With a nil client, API sources are skipped.
func NewReader(fs *host.FS, client *kube.Client) *Reader {
	return &Reader{
		fs: fs, client: client,
		requests: make(chan struct{}, maxRequests), handshakes: make(chan struct{}, maxHandshakes),
		objects: map[kube.Ref]values{}, remote: map[string]func() Content{}, cached: map[config.Source][]Content{},
	}
}

// Prefetch starts to fetch source in the background, unless it is local.
// serverName is for an endpoint, and may be empty.
func (r *Reader) Prefetch(ctx context.Context, source config.Source, serverName string) {
	if !isLocal(source) {
		r.fetch(ctx, source, serverName)
	}
}

// Read yields the content of source: several items for a glob or a kubeconfig,
// and always at least one. Files are read even after ctx has ended.
func (r *Reader) Read(ctx context.Context, source config.Source, serverName string) iter.Seq[Content] {
	return r.ReadUnless(ctx, source, serverName, func(Digest) bool { return false })
}

// ReadRemote returns the one content of a source that is neither a file nor a kubeconfig.
func (r *Reader) ReadRemote(ctx context.Context, source config.Source) Content {
	return r.fetch(ctx, source, "")()
}

// ReadUnless is like Read, but neither parses nor yields a glob's file if known accepts its digest.
func (r *Reader) ReadUnless(
	ctx context.Context, source config.Source, serverName string, known func(Digest) bool,
) iter.Seq[Content] {
	switch cached, isCached := r.cached[source]; {
	case isCached:
		return slices.Values(cached)
	case source.Kubeconfig != "":
		return slices.Values(r.kubeconfig(source.Kubeconfig))
	case source.File != "":
		return r.files(source.File, known)
	default:
		return slices.Values([]Content{r.fetch(ctx, source, serverName)()})
	}
}

// ReadTrust returns the label and the content of a source of trusted CAs. For a kubeconfig, that is only its CA.
func (r *Reader) ReadTrust(ctx context.Context, source config.Source) (string, []Content) {
	contents := slices.Collect(r.Read(ctx, source, ""))
	if isLocal(source) {
		r.cached[source] = contents
	}
	switch {
	case source.Kubeconfig != "":
		ca := contents[len(contents)-1]
		return ca.Label, []Content{ca}
	case host.IsPattern(source.File):
		for _, content := range contents {
			if content.Label != source.File {
				r.cached[config.Source{File: content.Label}] = []Content{content}
			}
		}
	}
	return Label(source), contents
}

func isLocal(source config.Source) bool { return source.File != "" || source.Kubeconfig != "" }

// fetch starts to get source if it has not yet, and returns a function that
// waits for it.
func (r *Reader) fetch(ctx context.Context, source config.Source, serverName string) func() Content {
	label := Label(source)
	if source.Endpoint != "" && serverName != "" {
		// One address may serve a certificate for each name.
		label += "#" + serverName
	}
	if wait, started := r.remote[label]; started {
		return wait
	}
	var get func() Content
	switch {
	case source.Endpoint != "":
		get = func() Content { return r.endpoint(ctx, label, source.Endpoint, serverName) }
	case r.client == nil:
		get = func() Content {
			return skipped(label, "Only the cluster scope has a connection to the Kubernetes API.")
		}
	case source.Secret != nil:
		get = r.objectKey(ctx, label, kube.Secret, *source.Secret)
	case source.ConfigMap != nil:
		get = r.objectKey(ctx, label, kube.ConfigMap, *source.ConfigMap)
	case source.Connection == config.ConnectionCA:
		get = func() Content { return connectionCA(label, r.client.Config()) }
	case source.Connection == config.ConnectionService:
		server := r.fetch(ctx, config.Source{Connection: config.ConnectionServer}, "")
		get = func() Content { return connectionService(ctx, label, r.client.Config(), server) }
	default:
		get = func() Content { return connectionServer(ctx, label, r.client.Config(), "") }
	}
	wait := sync.OnceValue(get)
	r.remote[label] = wait
	go parallel.Catch(func() { wait() }) //nolint:errcheck // Whoever waits gets the panic too.
	return wait
}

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
	// Digest is set for a file that a glob matched, and that could be parsed.
	Digest Digest
	// Failure is set when there is no bundle.
	Failure *Failure

	// KeyErr is set by WithKey if the leaf's private key cannot be used.
	KeyErr error

	// ServedBy is the address of a server, and Name what our own client
	// verifies it by.
	ServedBy, Name string
	// TrustOnly marks a kubeconfig's CA. The requirements on its client certificate do not apply to it.
	TrustOnly bool
	// SystemRoots is set, along with a skipped Failure, where naming no CA means
	// trusting the system's.
	SystemRoots bool
	// ClientCAs are the names that the API server's handshake accepts.
	ClientCAs []pkix.Name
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
	result := report.Result{
		Status: status, Reason: reason, Message: message, Fix: report.Lines(fix),
		Source: label, Faults: report.Faults(report.Unusable{Source: label}),
	}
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

const (
	restore     = "Restore it from a backup, or have whatever issued it write it again."
	tooLargeFix = "Check that this is the right source, and that nothing keeps appending to it. Otherwise split it."
)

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
	content := failed(label, report.Failing, report.ReasonMalformed, message,
		"Check that this is the right source, and that its content is not encoded twice. "+restore)
	content.Failure.otherPEM = errors.Is(err, pki.ErrOtherPEM)
	return content
}

// causedBy attributes a failure to origin, an object or server that several sources may have in common.
func (c Content) causedBy(origin string) Content {
	c.Failure.Faults = report.Faults(report.Unusable{Source: origin})
	return c
}
