// Package credential logs in with a component's own kubeconfig, which shows
// what no impersonation can: whether the API server still takes its certificate
// or token. It then asks what that credential may do.
package credential

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// workers is how many credentials are tested at once, well above what one host holds.
	workers = 64
	// kubelet is the component whose identity must be its node's.
	kubelet = "kubelet"
)

// Check tests the credential of every component that has a kubeconfig. It
// keeps no file and no connection between runs: a client that does goes on
// succeeding long after its files are broken.
type Check struct {
	fs     *host.FS
	now    func() time.Time
	onHost bool
	// memories are by kubeconfig, and nil unless the check is paced.
	memories map[string]*memory
}

// New returns the check for the node scope, which reviews everything at each
// run. Identities without a kubeconfig are reviewed through one that may ask.
func New(fs *host.FS, now func() time.Time) *Check {
	return &Check{fs: fs, now: now, onHost: true}
}

// NewPaced is New for an agent that runs on every node. It logs in at each run,
// spreads the reviews over runs, and backs off from a server in trouble.
func NewPaced(fs *host.FS, now func() time.Time) *Check {
	return &Check{fs: fs, now: now, onHost: true, memories: map[string]*memory{}}
}

// NewInCluster returns the check for the cluster scope, where no node is ours
// and the permission check reviews the identities without a kubeconfig.
func NewInCluster(fs *host.FS, now func() time.Time) *Check {
	return &Check{fs: fs, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckCredential }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	kubeconfigs := c.kubeconfigs(p)
	outcomes := make([]*outcome, len(kubeconfigs))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), workers, len(kubeconfigs), func(i int) { outcomes[i] = kubeconfigs[i].run(ctx) })

	var delegated, findings report.Findings
	if c.onHost {
		delegated = reviewSubjects(ctx, c.fs, p, outcomes)
	}
	// One API server goes by several addresses: its own, a load balancer's and the
	// Service's. While none of them answers, they are taken for one.
	everywhere := c.onHost && !slices.ContainsFunc(outcomes, func(o *outcome) bool { return o.server != "" && !o.outage })
	for _, o := range outcomes {
		if o.result.Status == report.Unknown && o.unanswered {
			o.result.Faults = report.Faults(report.Unanswered{Server: o.server, Everywhere: everywhere})
		}
		o.close()
		findings.Add(o.conclude())
	}
	findings.Add(delegated)
	findings.Add(judgeClock(outcomes))

	return findings
}

// kubeconfigs has one for each kubeconfig, with the kubelet's first: of the
// components that share a file or a fault, the first reports it.
func (c *Check) kubeconfigs(p *plan.Plan) []kubeconfig {
	components := slices.Clone(p.Components)
	if i := slices.IndexFunc(components, func(c plan.Component) bool { return c.Name == kubelet }); i > 0 {
		components = slices.Concat(components[i:i+1], components[:i], components[i+1:])
	}
	policy := p.At(c.now())
	luck := rand.Float64() //nolint:gosec // Spreads load; no secret.

	var kubeconfigs []kubeconfig
	index, memories := map[string]int{}, map[string]*memory{}
	for _, component := range components {
		if component.Identity == nil || component.Identity.Kubeconfig == "" {
			continue
		}
		path := component.Identity.Kubeconfig
		if _, seen := index[path]; !seen {
			if memories[path] = c.memories[path]; memories[path] == nil {
				memories[path] = &memory{}
			}
			memories[path].backoff.beginRun(policy.Now, luck)
			index[path] = len(kubeconfigs)
			kubeconfigs = append(kubeconfigs, kubeconfig{
				fs: c.fs, now: c.now, onHost: c.onHost, plan: p, policy: policy, memory: memories[path],
			})
		}
		k := &kubeconfigs[index[path]]
		k.components = append(k.components, component)
	}
	if c.memories != nil {
		c.memories = memories
	}
	return kubeconfigs
}
