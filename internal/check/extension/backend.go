// Package extension checks the servers that the API server calls: admission
// webhooks and aggregated APIs. It verifies them as the API server would.
package extension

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

// atService returns the server behind service.
func atService(service Service) Server {
	return Server{service: service, host: service.Name + "." + service.Namespace + ".svc", port: strconv.Itoa(int(service.Port))}
}

// atURL returns the server of an https URL.
func atURL(u *url.URL) Server {
	return Server{host: u.Hostname(), port: cmp.Or(u.Port(), "443")}
}

// String is the name that the API server verifies, and the port.
func (s Server) String() string { return net.JoinHostPort(s.host, s.port) }

// backend is a server, and what the API server is told to trust for it.
type backend struct {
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

// verifier judges backends.
type verifier struct {
	client   *kube.Client
	location location
	now      func() time.Time
}

// newverifier returns a verifier that looks up Services with client.
func newverifier(client *kube.Client, now func() time.Time) *verifier {
	return &verifier{client: client, location: locate(client.Config()), now: now}
}

// verify returns one result for each backend, in their order. A server gets one
// handshake.
func (v *verifier) verify(ctx context.Context, p *plan.Plan, backends []backend) report.Findings {
	handshakes := v.visitAll(ctx, backends)

	var findings report.Findings
	for _, b := range backends {
		findings.Add(judge(p.At(v.now()), b, handshakes[b.Server]))
	}
	return findings
}

// maxObjects bounds the configurations and APIs that are read.
const maxObjects = 2000

// maxVisits is high because, from outside the cluster, each waits out its time-out.
const maxVisits = 64

func (v *verifier) visitAll(ctx context.Context, backends []backend) map[Server]*handshake {
	handshakes := map[Server]*handshake{}
	slots := make(chan struct{}, maxVisits)
	var visits sync.WaitGroup
	for _, b := range backends {
		if len(b.CABundle) == 0 || handshakes[b.Server] != nil {
			continue
		}
		seen := &handshake{}
		handshakes[b.Server] = seen
		slots <- struct{}{}
		visits.Go(func() {
			*seen = v.visit(ctx, b.Server)
			<-slots
		})
	}
	visits.Wait()
	return handshakes
}

func skipped(reason report.Reason, format string, args ...any) report.Result {
	return report.Result{Status: report.Skipped, Reason: reason, Message: fmt.Sprintf(format, args...)}
}
