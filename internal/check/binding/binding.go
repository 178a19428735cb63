// Package binding finds bindings whose role does not exist.
package binding

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbacwatch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/review"
)

const (
	// maxWarnings bounds the results about bindings that explain no denial.
	maxWarnings = 50
	// maxAccounts bounds the accounts that are looked up from one Run to the next.
	maxAccounts = 100
)

// Check is an engine.Reactive.
type Check struct {
	fs      *hostfs.FS
	client  *kube.Client
	watcher *rbacwatch.Watcher
	changed <-chan struct{}

	// exists holds the accounts that were looked up since the last Run, by user name.
	exists map[string]bool
}

// New returns the check. The caller runs or loads the watcher. Identities
// that are client certificates are read from fs.
func New(fs *hostfs.FS, client *kube.Client, watcher *rbacwatch.Watcher) *Check {
	return &Check{fs: fs, client: client, watcher: watcher, changed: watcher.Subscribe(), exists: map[string]bool{}}
}

// Name returns report.CheckBinding.
func (c *Check) Name() string { return report.CheckBinding }

// Changed receives when roles or bindings have changed.
func (c *Check) Changed() <-chan struct{} { return c.changed }

// Run counts the broken bindings, and reports those that matter.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	clear(c.exists)
	return c.Refresh(ctx, p)
}

// Refresh is Run without looking up the same accounts again.
func (c *Check) Refresh(ctx context.Context, p *plan.Plan) report.Findings {
	policy, err := c.watcher.Policy(ctx)
	if err != nil {
		return report.Findings{Results: []report.Result{blind("RBAC objects", err)}}
	}
	// The permission check reports the identities that cannot be read.
	components, _ := review.Subjects(c.fs, p)
	all := review.BrokenBindings(policy, components, p.Nodes)
	findings := report.Findings{Bindings: []report.Bindings{{Broken: len(all)}}}

	warnings := 0
	for _, broken := range all {
		if !broken.Matters() || slices.Contains(p.Disabled, broken.Key().Component) {
			continue
		}
		if !broken.Hurts() {
			if warnings++; warnings > maxWarnings {
				continue
			}
		}
		var gone []string
		if err == nil {
			gone, err = c.goneAccounts(ctx, broken.Users)
		}
		findings.Results = append(findings.Results, broken.Result(gone))
	}
	if err != nil {
		findings.Results = append(findings.Results, blind("service accounts", err))
	}
	return findings
}

// goneAccounts returns the users that are service accounts and do not exist.
func (c *Check) goneAccounts(ctx context.Context, users []string) ([]string, error) {
	var gone []string
	for _, user := range users {
		namespace, name, isAccount := rbac.Subject{User: user}.ServiceAccount()
		if _, known := c.exists[user]; isAccount && !known && len(c.exists) < maxAccounts {
			// Discovery already needs to list accounts. The namespace goes in the
			// selector because nothing makes a subject's namespace fit for a path.
			selector := fields.Set{"metadata.namespace": namespace, "metadata.name": name}.AsSelector()
			var list metav1.PartialObjectMetadataList
			options := metav1.ListOptions{FieldSelector: selector.String(), ResourceVersion: "0"}
			if err := c.client.List(ctx, corev1.SchemeGroupVersion.WithResource("serviceaccounts"), "", options, &list); err != nil {
				return gone, err
			}
			c.exists[user] = len(list.Items) > 0
		}
		if exists, known := c.exists[user]; known && !exists {
			gone = append(gone, user)
		}
	}
	return gone, nil
}

func blind(target string, err error) report.Result {
	return kube.Blind(report.Key{Check: report.CheckBinding, Component: report.ExporterKey().Component, Target: target}, err)
}
