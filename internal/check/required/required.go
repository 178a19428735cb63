// Package required checks that the objects and files that a component cannot
// start without exist, with their keys.
package required

import (
	"context"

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
		results[i] = c.examine(ctx, owners[i].Name, items[i])
		if results[i].Status.IsFault() {
			results[i].Impact = owners[i].Impact
		}
	})
	return report.Findings{Results: results}
}

func (c *Check) examine(ctx context.Context, component string, required config.Required) report.Result {
	key := report.Key{Check: report.CheckRequired, Component: component}
	switch {
	case required.Secret != nil:
		return c.examineObject(ctx, key, kube.Secret, *required.Secret, required.Keys)
	case required.ConfigMap != nil:
		return c.examineObject(ctx, key, kube.ConfigMap, *required.ConfigMap, required.Keys)
	case required.ServiceAccount != nil:
		return c.examineObject(ctx, key, kube.ServiceAccount, *required.ServiceAccount, nil)
	default:
		key.Target = required.File
		result := c.examineFile(key)
		result.Source, result.Faults = key.Target, report.Faults(report.Unusable{Source: key.Target})
		return result
	}
}

// examineFile never opens the file, which may be a private key.
func (c *Check) examineFile(key report.Key) report.Result {
	info, err := c.fs.Stat(key.Target)
	switch {
	case host.ReasonFor(err) == report.ReasonMissing && c.fs.IsNotMounted(key.Target):
		return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: key.Target + ": " + host.ErrNotMounted.Error() + "."}
	case host.ReasonFor(err) == report.ReasonMissing:
		return report.Result{Key: key, Status: report.Failing, Reason: report.ReasonMissing, Message: err.Error(), Fix: report.Advise("Restore the file.")}
	case err != nil:
		return report.Result{Key: key, Status: report.Unknown, Reason: host.ReasonFor(err), Message: err.Error(), Fix: report.Advise("Let the exporter read the file's directory.")}
	case info.Mode().IsRegular() && info.Size() == 0:
		return report.Result{Key: key, Status: report.Failing, Reason: report.ReasonEmpty, Message: key.Target + " is empty.", Fix: report.Advise("Restore the file.")}
	default:
		return report.Result{Key: key, Status: report.OK, Message: key.Target + " exists."}
	}
}

func (c *Check) examineObject(ctx context.Context, key report.Key, kind kube.Kind, name config.Object, keys []string) report.Result {
	ref := kube.Ref{Kind: kind, Namespace: name.Namespace, Name: name.Name}
	key.Target = ref.Target()
	if c.client == nil {
		return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: "Only the cluster scope reads API objects."}
	}
	values, err := c.client.Values(ctx, ref)
	return ref.Judge(key, keys, values, err)
}
