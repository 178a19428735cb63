// Package required checks that the objects and files that a component cannot
// start without exist, with their keys.
// It may import the layers from facts down, and no other check.
package required

import (
	"context"
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const concurrency = 8

// Check is an engine.Check.
type Check struct {
	fs     *host.FS
	client *kube.Client
}

// New returns the check. With a nil client, objects are skipped.
func New(fs *host.FS, client *kube.Client) *Check {
	return &Check{fs: fs, client: client}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckRequired }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	var owners []*plan.Component
	var items []config.Required
	for i, component := range p.Components {
		for _, required := range component.Required {
			owners, items = append(owners, &p.Components[i]), append(items, required)
		}
	}
	results := make([]report.Result, len(items))
	parallel.For(concurrency, len(items), func(i int) {
		results[i] = c.check(ctx, owners[i].Name, items[i])
		if results[i].Status.IsFault() {
			results[i].Impact = owners[i].Impact
		}
	})
	return report.Findings{Results: results}
}

func (c *Check) check(ctx context.Context, component string, required config.Required) report.Result {
	key := report.Key{Check: report.CheckRequired, Component: component}
	kind, object, keys := kube.Secret, required.Secret, required.Keys
	switch {
	case required.Secret != nil:
	case required.ConfigMap != nil:
		kind, object = kube.ConfigMap, required.ConfigMap
	case required.ServiceAccount != nil:
		kind, object, keys = kube.ServiceAccount, required.ServiceAccount, nil
	default:
		key.Target = required.File
		return c.checkFile(key)
	}
	ref := kube.Ref{Kind: kind, Namespace: object.Namespace, Name: object.Name}
	key.Target = ref.Target()
	if c.client == nil {
		const message = "Only the cluster scope reads API objects."
		return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: message}
	}
	values, err := c.client.Values(ctx, ref)
	return ref.Judge(key, keys, values, err)
}

// checkFile never opens the file, which may be a private key.
func (c *Check) checkFile(key report.Key) report.Result {
	path, restore := key.Target, report.Advise("Restore the file.")
	r := report.Result{Key: key, Source: path, Faults: report.Faults(report.Unusable{Source: path})}
	info, err := c.fs.Stat(path)
	switch reason := host.ReasonFor(err); {
	case reason == report.ReasonMissing && c.fs.IsNotMounted(path):
		r.Status, r.Reason = report.Skipped, report.ReasonNotVisible
		r.Message = fmt.Sprintf("%s: %v.", path, host.ErrNotMounted)
	case reason == report.ReasonMissing:
		r.Status, r.Reason, r.Message, r.Fix = report.Failing, reason, err.Error(), restore
	case err != nil:
		r.Status, r.Reason, r.Message = report.Unknown, reason, err.Error()
		r.Fix = report.Advise("Let the exporter read the file's directory.")
	case info.Mode().IsRegular() && info.Size() == 0:
		r.Status, r.Reason, r.Message, r.Fix = report.Failing, report.ReasonEmpty, path+" is empty.", restore
	default:
		r.Status, r.Message = report.OK, path+" exists."
	}
	return r
}
