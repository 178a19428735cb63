// Package required checks that the objects and files that a component cannot
// start without exist, with their keys.
package required

import (
	"context"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const concurrency = 8

// Check is an engine.Check.
type Check struct {
	fs     *hostfs.FS
	client *kube.Client
}

// New returns the check. With a nil client, objects are skipped.
func New(fs *hostfs.FS, client *kube.Client) *Check {
	return &Check{fs: fs, client: client}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckRequired }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	count := 0
	for _, component := range p.Components {
		count += len(component.Required)
	}
	results := make([]report.Result, count)
	var group errgroup.Group
	group.SetLimit(concurrency)
	next := 0
	for _, component := range p.Components {
		for _, required := range component.Required {
			result := &results[next]
			next++
			group.Go(func() error {
				*result = c.examine(ctx, component.Name, required)
				if result.Status.IsFault() {
					result.Impact = component.Impact
				}
				return nil
			})
		}
	}
	_ = group.Wait() // Errors are results.
	return report.Findings{Results: results}
}

func (c *Check) examine(ctx context.Context, component string, required config.Required) report.Result {
	key := report.Key{Check: report.CheckRequired, Component: component}
	switch {
	case required.Secret != nil:
		return c.examineObject(ctx, key, "Secret", *required.Secret, required.Keys)
	case required.ConfigMap != nil:
		return c.examineObject(ctx, key, "ConfigMap", *required.ConfigMap, required.Keys)
	case required.ServiceAccount != nil:
		return c.examineObject(ctx, key, "ServiceAccount", *required.ServiceAccount, nil)
	default:
		key.Target = required.File
		return c.examineFile(key)
	}
}

// examineFile never opens the file, which may be a private key.
func (c *Check) examineFile(key report.Key) report.Result {
	info, err := c.fs.Stat(key.Target)
	switch {
	case err != nil && hostfs.ReasonFor(err) == report.ReasonMissing:
		return report.Result{Key: key, Status: report.Failing, Reason: report.ReasonMissing, Message: err.Error(), Fix: "Restore the file."}
	case err != nil:
		return report.Result{Key: key, Status: report.Unknown, Reason: hostfs.ReasonFor(err), Message: err.Error(), Fix: "Let the exporter read the file's directory."}
	case info.Mode().IsRegular() && info.Size() == 0:
		return report.Result{Key: key, Status: report.Failing, Reason: report.ReasonEmpty, Message: key.Target + " is empty.", Fix: "Restore the file."}
	default:
		return report.Result{Key: key, Status: report.OK, Message: key.Target + " exists."}
	}
}

func (c *Check) examineObject(ctx context.Context, key report.Key, kind string, object config.Object, keys []string) report.Result {
	key.Target = fmt.Sprintf("%s/%s/%s", strings.ToLower(kind), object.Namespace, object.Name)
	if c.client == nil {
		return report.Result{Key: key, Status: report.Skipped, Reason: report.ReasonNotVisible, Message: "Only the cluster scope reads API objects."}
	}
	name := fmt.Sprintf("%s %s/%s", kind, object.Namespace, object.Name)
	fault := func(reason report.Reason, message string) report.Result {
		fix := "Restore it from a backup, or restart the operator that manages it so that it is made again."
		return report.Result{Key: key, Status: report.Failing, Reason: reason, Message: name + " " + message + ".", Fix: fix}
	}

	sizes, err := c.valueSizes(ctx, kind, object)
	if apierrors.IsNotFound(err) {
		return fault(report.ReasonMissing, "does not exist")
	}
	if err != nil {
		return kube.Blind(key, err)
	}
	var missing, empty []string
	for _, name := range keys {
		if size, present := sizes[name]; !present {
			missing = append(missing, name)
		} else if size == 0 {
			empty = append(empty, name)
		}
	}
	switch {
	case len(missing) > 0:
		return fault(report.ReasonMissing, "has no key "+strings.Join(missing, " or "))
	case len(empty) > 0:
		return fault(report.ReasonEmpty, "holds nothing under "+strings.Join(empty, " or "))
	default:
		return report.Result{Key: key, Status: report.OK, Message: name + " exists."}
	}
}

// valueSizes returns the length of each value by key, so that no content goes further.
func (c *Check) valueSizes(ctx context.Context, kind string, object config.Object) (map[string]int, error) {
	resource := corev1.SchemeGroupVersion.WithResource(strings.ToLower(kind) + "s")
	sizes := map[string]int{}
	switch kind {
	case "Secret":
		var secret corev1.Secret
		err := c.client.Get(ctx, resource, object.Namespace, object.Name, &secret)
		addSizes(sizes, secret.Data)
		return sizes, err
	case "ConfigMap":
		var configMap corev1.ConfigMap
		err := c.client.Get(ctx, resource, object.Namespace, object.Name, &configMap)
		addSizes(sizes, configMap.Data)
		addSizes(sizes, configMap.BinaryData)
		return sizes, err
	default:
		return nil, c.client.Get(ctx, resource, object.Namespace, object.Name, &corev1.ServiceAccount{})
	}
}

func addSizes[V string | []byte](sizes map[string]int, values map[string]V) {
	for key, value := range values {
		sizes[key] = len(value)
	}
}
