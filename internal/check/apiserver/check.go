// Package apiserver checks each API server separately, and compares them. Behind a load balancer,
// one server that differs from the rest shows only as an occasional failure.
// It may import the layers from facts down, and no other check.
package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal/certsource"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	component = "kube-apiserver"
	// maxServers bounds the connections and the results of one run.
	maxServers = 32
)

// Check is an engine.Check.
type Check struct {
	client *kube.Client
	now    func() time.Time

	// The endpoints and the pods' CA are kept from the last run that could read
	// them, since they are needed most while the exporter's own connection is down.
	endpoints []string
	podCA     certsource.Content
	tokens    tokens
	logins    logins
}

// New returns the check.
func New(client *kube.Client, now func() time.Time) *Check {
	return &Check{client: client, now: now}
}

// Name implements engine.Check.
func (*Check) Name() string { return report.CheckAPIServer }

func keyOf(target string) report.Key {
	return report.Key{Check: report.CheckAPIServer, Component: component, Target: target}
}

func passed(key report.Key, message string) report.Result {
	return report.Result{Key: key, Status: report.OK, Message: message}
}

func skipped(key report.Key, reason report.Reason, message string) report.Result {
	return report.Result{Key: key, Status: report.Skipped, Reason: reason, Message: message}
}

// Run implements engine.Check.
func (c *Check) Run(ctx context.Context, p *plan.Plan) report.Findings {
	if slices.Contains(p.Disabled, component) {
		return report.Findings{}
	}
	config := c.client.Config()
	if !rest.IsConfigTransportTLS(*config) {
		result := skipped(keyOf("servers"), report.ReasonNotVisible, "The exporter reaches the API server without TLS.")
		return report.Findings{Results: []report.Result{result}}
	}

	var usual connection
	wait := parallel.Start(func() { usual = c.readConnection(ctx) })
	servers, listing := c.list(ctx, p)
	parallel.For(maxServers, len(servers), func(i int) { servers[i].readCertificates(ctx, config) })
	wait()

	for _, s := range servers {
		s.foreign = s.err == nil && usual.isForeign(s.served.Chain, c.now())
	}
	if len(p.APIServers) == 0 && !slices.ContainsFunc(servers, (*server).isMember) {
		servers = fallBack(ctx, config, usual, servers)
	}

	members := report.Filter(servers, (*server).isMember)
	loginErr := c.client.PluginError()
	c.tokens.refresh(config, c.now())
	countsLogins := len(members) > 0 && c.logins.isDue(ctx, p, c.client)
	parallel.For(maxServers, len(members), func(i int) {
		members[i].probe(ctx, config, loginErr, &c.tokens, countsLogins, c.now)
	})
	if countsLogins {
		c.logins.record(members, c.now())
	}

	findings := judgeCertificates(p.At(c.now()), p.ServerRenewer(), usual, servers)
	findings.Results = append(findings.Results, listing)
	if !slices.Contains(p.Disabled, oidcComponent) {
		findings.Results = append(findings.Results, c.logins.judge(p.Watch.WarnFor, c.now())...)
	}
	for _, s := range servers {
		findings.Results = append(findings.Results, s.reachability(usual))
	}
	if len(members) > 0 {
		findings.Results = slices.Concat(findings.Results, compare(members), c.tokens.judge(members, c.now()))
		findings.ClientCAs = sharedClientCAs(members)
	}
	return findings
}

// list returns the servers that the configuration or the cluster names.
func (c *Check) list(ctx context.Context, p *plan.Plan) ([]*server, report.Result) {
	key := keyOf("servers")
	addresses, origin := p.APIServers, configured
	result := passed(key, fmt.Sprintf("Servers in the configuration: %d.", len(addresses)))
	if len(addresses) == 0 {
		if found, err := certsource.APIServers(ctx, c.client); err != nil {
			result = kube.RequestFailed(key, err)
		} else {
			c.endpoints = found
			result.Message = fmt.Sprintf("Endpoints of the Service default/kubernetes: %d.", len(found))
		}
		addresses, origin = c.endpoints, discovered
	}
	addresses = slices.Compact(slices.Sorted(slices.Values(addresses)))
	if len(addresses) > maxServers {
		result = report.Result{
			Key: key, Status: report.Unknown, Reason: report.ReasonTooLarge,
			Message: fmt.Sprintf("There are %d API servers, and only the first %d are checked.", len(addresses), maxServers),
			Fix:     report.Advise(fmt.Sprintf("List at most %d under apiServers in the configuration.", maxServers)),
		}
		addresses = addresses[:maxServers]
	}
	var servers []*server
	for _, address := range addresses {
		servers = append(servers, &server{address: address, origin: origin})
	}
	return servers, result
}

// fallBack adds the exporter's usual address, for when no endpoint is a server
// of this cluster. The exporter is then outside the cluster's network, where a
// private address may belong to anyone.
func fallBack(ctx context.Context, config *rest.Config, usual connection, endpoints []*server) []*server {
	for _, s := range endpoints {
		if s.foreign {
			s.err = errAnotherNetwork
		}
	}
	own := &server{origin: dialled}
	own.target, own.err = kube.TargetOf(config)
	own.address = own.target.Address
	if usual.server.Failure != nil {
		own.err = cmp.Or(own.err, errConnectionDown)
	}
	if own.err == nil {
		own.readCertificates(ctx, config)
	}
	return append(slices.DeleteFunc(endpoints, func(s *server) bool { return s.address == own.address }), own)
}
