package refusal

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// A ledger holds maxRuns of each side, and maxShare of one owner. When it is full
	// it takes no more, so that a flood evicts nothing.
	maxRuns  = 2000
	maxShare = 50
	// maxSamples bounds the nodes that are kept of a run, and maxGroups its groups.
	maxSamples = 3
	maxGroups  = 16
	// minRepeats is how often something must happen in order to recur.
	minRepeats = 3
	// ownProgram is the exporter's user agent. Its other checks report its refusals.
	ownProgram = "kube-auth-exporter"
)

// AuditTracker keeps what an audit log says of the platform, in bounded memory. It is
// safe for concurrent use.
type AuditTracker struct {
	now func() time.Time

	mu       sync.Mutex
	platform *needs.Platform
	runs     map[subject]*run
	shares   map[owner]int
	sizes    map[side]int
	counts   map[report.AuditCount]int
	// addresses are the platform's, as far as they are known.
	addresses map[netip.Addr][]*corev1.Pod
	// lastEvent is when the log last showed life, and failure why it cannot be read.
	lastEvent time.Time
	failure   error
	// omitted counts the events past a limit since the last run, and broken those that
	// could not be read. isCrowded is set if a 401 was among the former.
	omitted, broken int
	isCrowded       bool
}

// side says who can fill a limit. Each side has its own, so that tenants cannot hide the platform.
type side int

const (
	platformSide side = iota
	tenantSide
)

func sideOf(p *needs.Platform, user string, isTenantsChoice bool) side {
	if isTenantsChoice || !p.Vouches(user) {
		return tenantSide
	}
	return platformSide
}

// subject is what the events of one run have in common. All nodes share one, under report.NodeName.
type subject struct {
	outcome refusal.Outcome
	user    string
	// request has no name or selector, which may differ each time.
	request report.Request
	pod     string
	program string
	source  netip.Addr
}

// owner is whose share of the ledger a run takes.
type owner struct {
	outcome refusal.Outcome
	name    string
	side    side
}

// run is an event that has happened once or more.
type run struct {
	subject
	owner owner
	// widest is the narrowest request that covers them all.
	widest        report.Request
	groups, nodes []string
	refuser       string
	first, last   time.Time
	count         int
}

// NewAuditTracker returns one that has heard nothing.
func NewAuditTracker(now func() time.Time) *AuditTracker {
	counts := map[report.AuditCount]int{{Outcome: "other"}: 0, {Outcome: "skipped"}: 0}
	for _, outcome := range refusal.Outcomes() {
		counts[report.AuditCount{Outcome: string(outcome)}], counts[report.AuditCount{Outcome: string(outcome), Platform: true}] = 0, 0
	}
	return &AuditTracker{
		now: now, lastEvent: now(), counts: counts,
		runs: map[subject]*run{}, shares: map[owner]int{}, sizes: map[side]int{},
	}
}

// SetFailure records why the log cannot be read, or nil once it can.
func (l *AuditTracker) SetFailure(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
}

// Read takes in a log until it ends.
func (l *AuditTracker) Read(log io.Reader) {
	lastSkipped := 0
	err := refusal.Lines(log, func(number int, line []byte, isWhole bool) {
		var event refusal.Audited
		if isWhole {
			event, isWhole = readLastEvent(line)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if isWhole {
			l.record(event)
		} else if number != lastSkipped {
			lastSkipped = number
			l.counts[report.AuditCount{Outcome: "skipped"}]++
			if bytes.Contains(line, []byte("auditID")) { // A shipper may add lines of its own.
				l.broken++
			}
		}
	})
	l.SetFailure(cmp.Or(err, errEnded))
}

// readLastEvent passes over an event that a killed API server left half written,
// to which its successor has appended the next.
func readLastEvent(line []byte) (event refusal.Audited, isEvent bool) {
	const start = `{"kind":"Event","apiVersion":"audit.k8s.io/`
	if event, isEvent = refusal.ReadAudited(line); !isEvent {
		if i := bytes.LastIndex(line, []byte(start)); i > 0 {
			return refusal.ReadAudited(line[i:])
		}
	}
	return event, isEvent
}

func (l *AuditTracker) record(event refusal.Audited) {
	l.lastEvent = l.now()
	if event.Outcome == "" || event.Repeat || event.Program == ownProgram {
		l.counts[report.AuditCount{Outcome: "other"}]++
		return
	}
	isFollowed := l.platform != nil && concerns(l.platform, event)
	l.counts[report.AuditCount{Outcome: string(event.Outcome), Platform: isFollowed}]++
	if !isFollowed {
		return
	}
	// A shipper may be late or send in batches, and another host's clock be ahead.
	if event.Time.IsZero() || event.Time.After(l.lastEvent) {
		event.Time = l.lastEvent
	}
	node := event.Subject().NodeName()
	s, request := subjectOf(event)
	r := l.runs[s]
	if r == nil {
		o := l.ownerOf(s, event)
		if l.sizes[o.side] >= maxRuns || l.shares[o] >= maxShare {
			l.omitted++
			l.isCrowded = l.isCrowded || s.outcome == refusal.Unauthenticated
			return
		}
		r = &run{subject: s, owner: o, widest: request, groups: slices.Clone(event.Groups[:min(len(event.Groups), maxGroups)]), first: event.Time}
		l.runs[s] = r
		l.shares[o]++
		l.sizes[o.side]++
	}
	if r.widest != request {
		r.widest = s.request
	}
	if node != "" && len(r.nodes) < maxSamples && !slices.Contains(r.nodes, node) {
		r.nodes = append(r.nodes, node)
	}
	if r.count++; event.Time.After(r.last) {
		r.last, r.refuser = event.Time, event.Refuser
	}
}

// subjectOf also returns the request, as any node would make it.
func subjectOf(event refusal.Audited) (subject, report.Request) {
	s, request := subject{outcome: event.Outcome, user: event.User}, event.Request
	switch node := event.Subject().NodeName(); {
	case event.Outcome == refusal.Unauthenticated:
		s.program, s.source = event.Program, event.Source
		return s, request
	case event.Outcome == refusal.StaleToken:
		s.pod = event.Pod
		return s, request
	case node != "":
		s.user = rbac.NodeUserPrefix + report.NodeName
		if request.Name == node {
			request.Name = report.NodeName
		}
		if rest, isOwn := strings.CutSuffix(request.FieldSelector, "="+node); isOwn {
			request.FieldSelector = rest + "=" + report.NodeName
		}
	}
	s.request = request
	s.request.Name, s.request.FieldSelector = "", ""
	return s, request
}

// ownerOf gives all that is not known to be watched one share of the tenants' side.
func (l *AuditTracker) ownerOf(s subject, event refusal.Audited) owner {
	user := s.user
	if s.outcome == refusal.Unauthenticated {
		pods := l.addresses[s.source]
		if pod := senderAmong(l.platform, s.program, pods); pod != nil {
			user = userOf(pod)
		} else if isControlPlaneProgram(s.program) {
			// Anyone can claim such a name, so the address decides.
			if len(pods) > 0 || isLocal(s.source) {
				return owner{s.outcome, s.program, platformSide}
			} else if isInternal(s.source) {
				return owner{s.outcome, s.program, tenantSide}
			}
			return owner{s.outcome, s.program + " from outside", tenantSide}
		}
	}
	if _, isWatched := l.platform.ComponentOf(user); !isWatched {
		return owner{outcome: s.outcome, side: tenantSide}
	}
	return owner{s.outcome, user, sideOf(l.platform, user, event.InTenantNamespace(l.platform))}
}

// wasCrowded reports whether a 401 has found no room since it was last asked.
func (l *AuditTracker) wasCrowded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	was := l.isCrowded
	l.isCrowded = false
	return was
}

// setAddresses keeps addresses, which must not change afterwards.
func (l *AuditTracker) setAddresses(addresses map[netip.Addr][]*corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addresses = addresses
}

// standing tells the ledger who the platform is, and returns the runs that recur, the oldest first.
func (l *AuditTracker) standing(platform *needs.Platform) []run {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.platform = platform
	harmed := map[string]bool{}
	for _, account := range platform.Accounts {
		harmed[account.User] = account.Harmed
	}
	var runs []run
	for _, r := range l.runs {
		// A program may be refused once, and then hang.
		isStuck := r.outcome == refusal.Forbidden && r.owner.side == platformSide && harmed[r.user]
		if pace := platform.Refusals; l.now().Sub(r.last) > pace.ForgetAfter {
			l.drop(r.subject)
		} else if isStuck || (r.count >= minRepeats && r.last.Sub(r.first) >= pace.RecurFor) {
			runs = append(runs, *r)
		}
	}
	slices.SortFunc(runs, func(a, b run) int {
		return cmp.Or(a.first.Compare(b.first), cmp.Compare(a.request.String(), b.request.String()))
	})
	return runs
}

// forget ends runs that a review has found to be over.
func (l *AuditTracker) forget(subjects []subject) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range subjects {
		l.drop(s)
	}
}

func (l *AuditTracker) drop(s subject) {
	if r := l.runs[s]; r != nil {
		delete(l.runs, s)
		l.sizes[r.owner.side]--
		if l.shares[r.owner]--; l.shares[r.owner] == 0 {
			delete(l.shares, r.owner)
		}
	}
}

// health returns the counters, and the results about the log itself.
func (l *AuditTracker) health(quietAfter time.Duration) report.Findings {
	l.mu.Lock()
	defer l.mu.Unlock()
	results := append(judgeLog(l.failure, l.now().Sub(l.lastEvent), quietAfter), leftOut(l.omitted, l.broken)...)
	l.omitted, l.broken = 0, 0
	return report.Findings{Audited: maps.Clone(l.counts), Results: results}
}

// concerns reports whether an audited event is worth keeping.
func concerns(p *needs.Platform, event refusal.Audited) bool {
	switch event.Outcome {
	case refusal.Unauthenticated:
		return event.Source.IsValid() && (isInternal(event.Source) || isControlPlaneProgram(event.Program))
	case refusal.StaleToken:
		return true // The API server's own metric does not say whose it is.
	default:
		return !event.Impersonated && !event.IsTerminating() && (event.Counts(p) || isWorkloadDenied(p, event))
	}
}

// isWorkloadDenied reports whether the authorizer refused a watched workload, in whatever namespace.
func isWorkloadDenied(p *needs.Platform, event refusal.Audited) bool {
	component, isWatched := p.ComponentOf(event.User)
	_, _, isAccount := event.Subject().ServiceAccount()
	// An agent cannot list workloads, but no built-in controller has the token of a pod.
	isWorkload := component.Workload != "" || (p.View == nil && event.Pod != "")
	return event.Outcome == refusal.Forbidden && isWatched && isAccount && isWorkload
}
