// Package check lists the checks of each scope. Each is a package of its own
// below this one, answers one question, and imports no other.
// It is in the command layer, and may import any package but those of the output layer.
package check

import (
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/agents"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/apiserver"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/binding"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/caller"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/certificate"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/csr"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/event"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/extension"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/identitymap"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/join"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/openshift"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/permission"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/required"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/secret"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/engine"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
)

// OfCluster returns the checks of the cluster scope. audit is nil without an audit log.
func OfCluster(
	fs *host.FS, client *kube.Client, views cluster.Source, continuous bool, audit *refusal.AuditTracker,
) []engine.Check {
	return []engine.Check{
		binding.New(fs, views),
		permission.New(fs, client, views, continuous),
		credential.NewInCluster(fs, time.Now),
		certificate.New(fs, client, time.Now),
		certificate.NewServed(fs, time.Now),
		required.New(fs, client),
		openshift.New(client, time.Now),
		event.New(client, views, time.Now),
		refusal.NewInCluster(client, views, audit, continuous, time.Now),
		apiserver.New(client, time.Now),
		csr.New(client, time.Now),
		extension.NewWebhooks(client, continuous, time.Now),
		extension.NewAPIServices(client, time.Now),
		join.New(client, views, time.Now),
		secret.New(client, views, time.Now),
		identitymap.New(client, continuous, time.Now),
	}
}

// OfNode returns the checks of the node scope, which reach the API server only
// with the credentials that they find.
func OfNode(fs *host.FS, continuous bool, audit *refusal.AuditTracker) []engine.Check {
	credentials := credential.New(fs, time.Now)
	if continuous {
		credentials = credential.NewForAgent(fs, time.Now)
	}
	checks := []engine.Check{
		credentials,
		certificate.New(fs, nil, time.Now),
		certificate.NewServed(fs, time.Now),
		required.New(fs, nil),
	}
	if audit != nil {
		checks = append(checks, refusal.NewOnHost(credential.New(fs, time.Now).WithReviewClient, audit))
	}
	return checks
}

// OfLifetimes returns the checks that a one-off command adds to OfCluster,
// to find every expiry that its caller can read.
func OfLifetimes(client *kube.Client, views cluster.Source) []engine.Check {
	return []engine.Check{caller.New(client.Config(), time.Now), agents.New(client, views, time.Now)}
}
