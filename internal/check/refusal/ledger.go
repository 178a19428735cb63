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

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// A ledger holds maxRuns, and maxShare of one owner. When it is full it takes
	// no more, so that a flood evicts nothing.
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

// Ledger keeps what an audit log says of the platform, in bounded memory. It is
// safe for concurrent use.
type Ledger struct {
	now func() time.Time

	mu       sync.Mutex
	platform *needs.Platform
	runs     map[subject]*run
	shares   map[owner]int
	counts   map[report.AuditCount]int
	// lastEvent is when the log last showed life, and failure why it cannot be read.
	lastEvent time.Time
	failure   error
	omitted   int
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

// NewLedger returns one that has heard nothing.
func NewLedger(now func() time.Time) *Ledger {
	counts := map[report.AuditCount]int{{Outcome: "other"}: 0, {Outcome: "skipped"}: 0}
	for _, outcome := range refusal.Outcomes() {
		counts[report.AuditCount{Outcome: string(outcome)}], counts[report.AuditCount{Outcome: string(outcome), Platform: true}] = 0, 0
	}
	return &Ledger{now: now, lastEvent: now(), runs: map[subject]*run{}, shares: map[owner]int{}, counts: counts}
}

// SetFailure records why the log cannot be read, or nil once it can.
func (l *Ledger) SetFailure(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = err
}

// Read takes in a log until it ends.
func (l *Ledger) Read(log io.Reader) {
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

func (l *Ledger) record(event refusal.Audited) {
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
	s, o, request := subjectOf(event)
	r := l.runs[s]
	if r == nil {
		if len(l.runs) >= maxRuns || l.shares[o] >= maxShare {
			l.omitted++
			return
		}
		r = &run{subject: s, owner: o, widest: request, groups: slices.Clone(event.Groups[:min(len(event.Groups), maxGroups)]), first: event.Time}
		l.runs[s] = r
		l.shares[o]++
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
func subjectOf(event refusal.Audited) (subject, owner, report.Request) {
	s, request := subject{outcome: event.Outcome, user: event.User}, event.Request
	switch node := event.Subject().NodeName(); {
	case event.Outcome == refusal.Unauthenticated:
		s.program, s.source = event.Program, event.Source
		if !isControlPlaneProgram(event.Program) {
			return s, owner{outcome: s.outcome}, request
		}
		return s, owner{s.outcome, event.Program}, request
	case event.Outcome == refusal.StaleToken:
		s.pod = event.Pod
		return s, owner{outcome: s.outcome}, request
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
	return s, owner{s.outcome, s.user}, request
}

// standing tells the ledger who the platform is, and returns the runs that recur, the oldest first.
func (l *Ledger) standing(platform *needs.Platform) []run {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.platform = platform
	var runs []run
	for _, r := range l.runs {
		if pace := platform.Refusals; l.now().Sub(r.last) > pace.ForgetAfter {
			l.drop(r.subject)
		} else if r.count >= minRepeats && r.last.Sub(r.first) >= pace.RecurFor {
			runs = append(runs, *r)
		}
	}
	slices.SortFunc(runs, func(a, b run) int {
		return cmp.Or(a.first.Compare(b.first), cmp.Compare(a.request.String(), b.request.String()))
	})
	return runs
}

// forget ends runs that a review has found to be over.
func (l *Ledger) forget(subjects []subject) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range subjects {
		l.drop(s)
	}
}

func (l *Ledger) drop(s subject) {
	if r := l.runs[s]; r != nil {
		delete(l.runs, s)
		if l.shares[r.owner]--; l.shares[r.owner] == 0 {
			delete(l.shares, r.owner)
		}
	}
}

// health returns the counters, and the results about the log itself.
func (l *Ledger) health(quietAfter time.Duration) report.Findings {
	l.mu.Lock()
	defer l.mu.Unlock()
	omitted := l.omitted
	l.omitted = 0
	return report.Findings{Audited: maps.Clone(l.counts), Results: judgeLog(l.failure, l.now().Sub(l.lastEvent), quietAfter, omitted)}
}

// concerns reports whether an audited event is worth keeping.
func concerns(p *needs.Platform, event refusal.Audited) bool {
	switch event.Outcome {
	case refusal.Unauthenticated:
		return event.Source.IsValid() && (isInternal(event.Source) || isControlPlaneProgram(event.Program))
	case refusal.StaleToken:
		return true // The API server's own metric does not say whose it is.
	default:
		return !event.Impersonated && !event.IsTerminating() && event.Counts(p)
	}
}
