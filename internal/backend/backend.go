// Package backend verifies the servers that the API server calls, such as
// webhooks and aggregated APIs, as the API server would. It only shakes hands.
package backend

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Service is a reference to a Service, as webhooks and APIServices write it.
type Service struct {
	Namespace, Name string
	Port            int32
}

// Server says where a backend is: at a Service, or else at a host and port.
type Server struct {
	service    Service
	host, port string
}

// AtService returns the server behind service.
func AtService(service Service) Server {
	return Server{service: service, host: service.Name + "." + service.Namespace + ".svc", port: strconv.Itoa(int(service.Port))}
}

// AtURL returns the server of an https URL.
func AtURL(u *url.URL) Server {
	return Server{host: u.Hostname(), port: cmp.Or(u.Port(), "443")}
}

// String is the name that the API server verifies, and the port.
func (s Server) String() string { return net.JoinHostPort(s.host, s.port) }

// Backend is a server, and what the API server is told to trust for it.
type Backend struct {
	// Key is that of its result.
	Key    report.Key
	Server Server
	// CABundle is empty for the system roots of the API server's host.
	CABundle []byte
	// Source is the label of CABundle.
	Source string
	// Severity is the worst that a fault can be.
	Severity report.Status
	Impact   string
}

// Verifier judges backends.
type Verifier struct {
	client  *kube.Client
	vantage vantage
	now     func() time.Time
}

// NewVerifier returns a verifier that looks up Services with client.
func NewVerifier(client *kube.Client, now func() time.Time) *Verifier {
	return &Verifier{client: client, vantage: vantageOf(client.Config()), now: now}
}

// Verify returns one result for each backend, in their order. A server gets one
// handshake, and backends that share it and a bundle have one root problem.
func (v *Verifier) Verify(ctx context.Context, p *plan.Plan, backends []Backend) report.Findings {
	sightings := v.visitAll(ctx, backends)

	type pair struct {
		server Server
		bundle string
	}
	first := map[pair]report.Key{}
	var findings report.Findings
	for _, b := range backends {
		found := v.judge(p, b, sightings[b.Server])
		result, shared := &found.Results[0], pair{b.Server, string(b.CABundle)}
		if key, seen := first[shared]; seen {
			result.Suspects = []report.Key{key}
		} else {
			first[shared] = b.Key
		}
		findings.Add(found)
	}
	return findings
}

// maxVisits is high because, from outside the cluster, each waits out its time-out.
const maxVisits = 64

func (v *Verifier) visitAll(ctx context.Context, backends []Backend) map[Server]*sighting {
	sightings := map[Server]*sighting{}
	slots := make(chan struct{}, maxVisits)
	var visits sync.WaitGroup
	for _, b := range backends {
		if len(b.CABundle) == 0 || sightings[b.Server] != nil {
			continue
		}
		seen := &sighting{}
		sightings[b.Server] = seen
		slots <- struct{}{}
		visits.Go(func() {
			*seen = v.visit(ctx, b.Server)
			<-slots
		})
	}
	visits.Wait()
	return sightings
}

func skipped(reason report.Reason, format string, args ...any) report.Result {
	return report.Result{Status: report.Skipped, Reason: reason, Message: fmt.Sprintf(format, args...)}
}
