// Package credential logs in with a component's own kubeconfig, which shows
// what no impersonation can: whether the API server still takes its certificate
// or token. It then asks what that credential may do.
package credential

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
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
	// memories are keyed by the kubeconfig's path. The map is nil unless the check is paced.
	memories map[string]*memory
}

// New returns the check for the node scope, which reviews everything at each
// run. Identities without a kubeconfig are reviewed through another component's.
func New(fs *host.FS, now func() time.Time) *Check {
	return &Check{fs: fs, now: now, onHost: true}
}

// NewForAgent is New for an agent that runs on every node. It logs in at each run,
// spreads the reviews over runs, and backs off from a server in trouble.
func NewForAgent(fs *host.FS, now func() time.Time) *Check {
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
	unused := c.handshakesOnly(p)
	trusts := make([]report.Findings, len(unused))
	awaitTrusts := parallel.Start(func() {
		parallel.For(len(unused), len(unused), func(i int) { trusts[i] = unused[i].judgeTrust(ctx) })
	})
	parallel.For(workers, len(kubeconfigs), func(i int) { outcomes[i] = kubeconfigs[i].run(ctx) })
	var node *outcome
	for _, o := range outcomes {
		if o.owner().Name == kubelet {
			node = o
		}
		o.judgeProcess(ctx, node)
	}

	var delegated, findings report.Findings
	if c.onHost {
		delegated = reviewSubjects(ctx, c.fs, p, outcomes)
	}
	// One API server goes by several addresses: its own, a load balancer's and the
	// Service's. While none of them answers, they are taken for one.
	everywhere := c.onHost && !slices.ContainsFunc(outcomes, func(o *outcome) bool { return o.server != "" && !o.outage })
	for _, o := range outcomes {
		if o.result.Status == report.Unknown && o.unanswered {
			o.result.Faults = report.Faults(report.NoResponse{Server: o.server, Everywhere: everywhere})
		}
		o.close()
		findings.Add(o.conclude())
	}
	awaitTrusts()
	for _, trust := range trusts {
		findings.Add(trust)
	}
	findings.Add(delegated)
	findings.Add(judgeClock(outcomes))
	return findings
}

// kubeconfigs returns those to log in with. The kubelet's comes first, since the
// first of the components that share a file or a fault is the one to report it.
func (c *Check) kubeconfigs(p *plan.Plan) []kubeconfig {
	components := slices.DeleteFunc(slices.Clone(p.Components), func(c plan.Component) bool { return c.Identity == nil || c.Identity.Kubeconfig == "" })
	if i := slices.IndexFunc(components, func(c plan.Component) bool { return c.Name == kubelet }); i > 0 {
		components = slices.Concat(components[i:i+1], components[:i], components[i+1:])
	}
	policy := p.At(c.now())
	luck := rand.Float64() //nolint:gosec // Spreads load; no secret.

	var kubeconfigs []kubeconfig
	memories := map[string]*memory{}
	for _, sharing := range report.GroupBy(components, func(c plan.Component) string { return c.Identity.Kubeconfig }) {
		path := sharing[0].Identity.Kubeconfig
		memories[path] = cmp.Or(c.memories[path], &memory{})
		memories[path].backoff.beginRun(policy.Now, luck)
		kubeconfigs = append(kubeconfigs, kubeconfig{
			fs: c.fs, path: path, now: c.now, onHost: c.onHost, plan: p, policy: p.For(sharing[0].Name, policy.Now), components: sharing, memory: memories[path],
		})
	}
	if c.memories != nil {
		c.memories = memories
	}
	return kubeconfigs
}

// kubeconfig is a file to test, with all that the test needs.
type kubeconfig struct {
	fs     *host.FS
	path   string
	now    func() time.Time
	onHost bool
	plan   *plan.Plan
	policy pki.Policy
	// components are all that use the kubeconfig.
	components []plan.Component
	memory     *memory
}

// outcome is what testing a kubeconfig found. Its connection is still open.
type outcome struct {
	kubeconfig
	login
	// findings holds everything except the verdict on the credential, which is result.
	findings report.Findings
}

// owner is the component that reports the faults of the kubeconfig.
func (k kubeconfig) owner() plan.Component { return k.components[0] }

func (k kubeconfig) key() report.Key {
	return report.Key{Check: report.CheckCredential, Component: k.owner().Name, Target: k.path}
}

func (k kubeconfig) run(ctx context.Context) *outcome {
	o := &outcome{kubeconfig: k}
	if setup, obstacle := k.read(); obstacle != nil {
		if obstacle.Reason == report.ReasonExecPlugin {
			obstacle = cmp.Or(k.distrust(ctx), obstacle)
			o.serverAtFault = true
		}
		o.result = *obstacle
	} else {
		o.login = k.logIn(ctx, setup)
	}
	if o.connection == nil {
		k.memory.forget()
		for _, component := range k.components {
			o.findings.Add(o.unasked(component))
		}
	} else {
		k.memory.loggedInAs(o.server, o.who)
		o.findings = o.reviewOwn(ctx)
	}
	if k.owner().Name == kubelet && o.who.User != "" {
		o.judgeIdentity(ctx)
	}
	return o
}

// conclude returns each component's verdict on the credential, ahead of the
// other findings.
func (o *outcome) conclude() report.Findings {
	if !o.outage {
		o.memory.backoff = backoff{}
	}
	var findings report.Findings
	for _, component := range o.components {
		verdict := o.result
		verdict.Key, verdict.Impact, verdict.Source = o.key(), component.Impact, o.path
		verdict.Component = component.Name
		if verdict.Status.IsProblem() && verdict.Faults == nil {
			verdict.Faults = report.Faults(report.Unusable{Source: verdict.Source})
		}
		if !o.serverAtFault && renewalCures(verdict) {
			cures := o.owner().CredentialFixes()
			if verdict.Reason == report.ReasonExpiring || verdict.Reason == report.ReasonExpired {
				verdict = verdict.Renewable(cures.Renew)
			} else {
				verdict = verdict.Renewable(cures.Reissue)
			}
		}
		findings.Results = append(findings.Results, verdict)
		findings.Add(o.observations(verdict.Key, o.policy))
	}
	findings.Add(o.findings)
	return findings
}

func renewalCures(result report.Result) bool {
	return result.Status.IsFault() && slices.Contains([]report.Reason{
		report.ReasonExpiring, report.ReasonExpired, report.ReasonUnauthenticated, report.ReasonAnonymous,
		report.ReasonKeyMismatch, report.ReasonMissing, report.ReasonEmpty, report.ReasonMalformed,
	}, result.Reason)
}
