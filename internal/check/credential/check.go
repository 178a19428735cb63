// Package credential logs in with each component's own kubeconfig. Unlike impersonation, that shows whether
// the API server still accepts the certificate or token. It then reviews what that credential may do.
// It may import the layers from facts down, and no other check.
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

// Check tests the credential of every component that has a kubeconfig. It keeps no file and no
// connection between runs, since a client that does would still succeed after its files are broken.
type Check struct {
	fs     *host.FS
	now    func() time.Time
	onHost bool
	// states are keyed by the kubeconfig's path. The map is nil except in an agent.
	states map[string]*state
}

// New returns the check for the node scope, which reviews everything at each
// run. Identities without a kubeconfig are reviewed through another component's.
func New(fs *host.FS, now func() time.Time) *Check {
	return &Check{fs: fs, now: now, onHost: true}
}

// NewForAgent is like New, for an agent that runs on every node. It logs in at each run,
// spreads the reviews over runs, and backs off from a server that fails.
func NewForAgent(fs *host.FS, now func() time.Time) *Check {
	return &Check{fs: fs, now: now, onHost: true, states: map[string]*state{}}
}

// NewInCluster returns the check for the cluster scope, which runs on no particular node,
// and where the permission check reviews the identities without a kubeconfig.
func NewInCluster(fs *host.FS, now func() time.Time) *Check {
	return &Check{fs: fs, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckCredential }

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	kubeconfigs := c.kubeconfigs(p)
	outcomes := make([]*outcome, len(kubeconfigs))
	unused := c.handshakeOnly(p)
	handshakes := make([]report.Findings, len(unused))
	awaitHandshakes := parallel.Start(func() {
		parallel.For(len(unused), len(unused), func(i int) { handshakes[i] = unused[i].judgeTrust(ctx) })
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
	// One API server has several addresses: its own, a load balancer's and the Service's.
	// If none of them answers, that is reported as one outage.
	anyAnswered := slices.ContainsFunc(outcomes, func(o *outcome) bool { return o.server != "" && !o.outage })
	everywhere := c.onHost && !anyAnswered
	for _, o := range outcomes {
		if o.result.Status == report.Unknown && o.unanswered {
			o.result.Faults = report.Faults(report.NoResponse{Server: o.server, Everywhere: everywhere})
		}
		o.close()
		findings.Add(o.results())
	}
	awaitHandshakes()
	for _, found := range handshakes {
		findings.Add(found)
	}
	findings.Add(delegated)
	findings.Add(judgeClock(outcomes))
	return findings
}

// kubeconfigs returns the kubeconfigs to log in with. The kubelet's comes first, since a file
// or a fault that several components have in common is reported by the first of them.
func (c *Check) kubeconfigs(p *plan.Plan) []kubeconfig {
	components := slices.DeleteFunc(slices.Clone(p.Components), func(c plan.Component) bool {
		return c.Identity == nil || c.Identity.Kubeconfig == ""
	})
	components = report.Prefer(components, func(c plan.Component) bool { return c.Name == kubelet })
	now := c.now()
	random := rand.Float64() //nolint:gosec // Spreads load; no secret.

	var kubeconfigs []kubeconfig
	states := map[string]*state{}
	for _, users := range report.GroupBy(components, func(c plan.Component) string { return c.Identity.Kubeconfig }) {
		path := users[0].Identity.Kubeconfig
		states[path] = cmp.Or(c.states[path], &state{})
		states[path].backoff.beginRun(now, random)
		kubeconfigs = append(kubeconfigs, kubeconfig{
			fs: c.fs, path: path, now: c.now, onHost: c.onHost,
			plan: p, policy: p.For(users[0].Name, now), components: users, state: states[path],
		})
	}
	if c.states != nil {
		c.states = states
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
	state      *state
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
	if setup, failure := k.read(); failure == nil {
		o.login = k.logIn(ctx, setup)
	} else if failure.Reason == report.ReasonExecPlugin {
		// The plugin is never run, but the server can still be verified.
		o.result, o.serverAtFault = *cmp.Or(k.verifyServer(ctx), failure), true
	} else {
		o.result = *failure
	}
	if o.connection == nil {
		k.state.dropAnswers()
		for _, component := range k.components {
			o.findings.Add(o.notReviewed(component))
		}
	} else {
		k.state.loggedInAs(o.server, o.who)
		o.findings = o.reviewOwn(ctx)
	}
	if k.owner().Name == kubelet && o.who.User != "" {
		o.judgeIdentity(ctx)
	}
	return o
}

// results returns each component's verdict on the credential, ahead of the
// other findings.
func (o *outcome) results() report.Findings {
	if !o.outage {
		o.state.backoff = backoff{}
	}
	var findings report.Findings
	for _, component := range o.components {
		verdict := o.result
		verdict.Key, verdict.Impact, verdict.Source = o.key(), component.Impact, o.path
		verdict.Component = component.Name
		if verdict.Status.IsProblem() && verdict.Faults == nil {
			verdict.Faults = report.Faults(report.Unusable{Source: verdict.Source})
		}
		if !o.serverAtFault && verdict.Status.IsFault() {
			switch verdict.Reason {
			case report.ReasonExpiring, report.ReasonExpired:
				verdict = verdict.Renewable(o.owner().CredentialFixes().Renew)
			case report.ReasonUnauthenticated, report.ReasonAnonymous, report.ReasonKeyMismatch,
				report.ReasonMissing, report.ReasonEmpty, report.ReasonMalformed:
				verdict = verdict.Renewable(o.owner().CredentialFixes().Reissue)
			}
		}
		findings.Results = append(findings.Results, verdict)
		findings.Add(o.observations(verdict.Key, o.policy))
	}
	findings.Add(o.findings)
	return findings
}
