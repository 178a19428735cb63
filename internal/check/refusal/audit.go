package refusal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	// An AuditTracker holds maxEntries of each side, and maxPerOwner of one owner. When
	// it is full it takes no more, so that a flood of events evicts nothing.
	maxEntries  = 2000
	maxPerOwner = 50
	// These bound the nodes and groups that an entry keeps.
	maxNodes  = 3
	maxGroups = 16
	// minRepeats is how often something must happen to count as recurring.
	minRepeats = 3
	// ownProgram is the exporter's user agent. The other checks report the exporter's own refusals.
	ownProgram = "kube-auth-exporter"
)

// AuditTracker counts the failed requests in an audit log, in bounded memory. It is
// safe for concurrent use.
type AuditTracker struct {
	now func() time.Time

	mu       sync.Mutex
	platform *needs.Platform
	entries  map[entryKey]*entry
	perOwner map[owner]int
	perSide  map[side]int
	counts   map[report.AuditCount]int
	// addresses holds the platform's pods by IP address, as far as they are known.
	addresses map[netip.Addr][]*corev1.Pod
	// lastEvent is when the last event was read, and failure is why the log cannot be read.
	lastEvent time.Time
	failure   error
	// omitted counts the events past a limit since the last run, and broken counts those
	// that could not be parsed. omitted401 is set if a 401 was omitted.
	omitted, broken int
	omitted401      bool
}

// side separates tenants from the platform. Each side has its own limits, which the other cannot use up.
type side int

const (
	platformSide side = iota
	tenantSide
)

func sideOf(p *needs.Platform, user string, inTenantNamespace bool) side {
	if inTenantNamespace || !p.Vouches(user) {
		return tenantSide
	}
	return platformSide
}

// entryKey is what the events of one entry have in common. All nodes count as one user, under report.NodeName.
type entryKey struct {
	outcome refusal.Outcome
	user    string
	// request has no name or selector, which may differ each time.
	request report.Request
	pod     string
	program string
	source  netip.Addr
}

// owner says whose limit an entry counts against.
type owner struct {
	outcome refusal.Outcome
	name    string
	side    side
}

// entry summarizes the audit events that have the same key.
type entry struct {
	entryKey
	owner owner
	// covering is the narrowest request that covers all of the events.
	covering      report.Request
	groups, nodes []string
	refusedBy     string
	first, last   time.Time
	count         int
}

func (e entry) occurrences() string {
	return fmt.Sprintf("%s since %s", report.Count(e.count, "time"), report.Second(e.first))
}

// NewAuditTracker returns an empty tracker.
func NewAuditTracker(now func() time.Time) *AuditTracker {
	counts := map[report.AuditCount]int{{Outcome: "other"}: 0, {Outcome: "skipped"}: 0}
	for _, outcome := range refusal.Outcomes() {
		counts[report.AuditCount{Outcome: string(outcome)}] = 0
		counts[report.AuditCount{Outcome: string(outcome), Followed: true}] = 0
	}
	return &AuditTracker{
		now: now, lastEvent: now(), counts: counts,
		entries: map[entryKey]*entry{}, perOwner: map[owner]int{}, perSide: map[side]int{},
	}
}

// SetFailure records why the log cannot be read, or nil once it can.
func (t *AuditTracker) SetFailure(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure = err
}

// Read records the events of log until it ends.
func (t *AuditTracker) Read(log io.Reader) {
	lastSkipped := 0
	err := refusal.Lines(log, func(number int, line []byte, isWhole bool) {
		var event refusal.Audited
		if isWhole {
			event, isWhole = readLastEvent(line)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if isWhole {
			t.record(event)
		} else if number != lastSkipped {
			lastSkipped = number
			t.counts[report.AuditCount{Outcome: "skipped"}]++
			if bytes.Contains(line, []byte("auditID")) { // A shipper may add lines of its own.
				t.broken++
			}
		}
	})
	t.SetFailure(cmp.Or(err, errors.New("its input has ended")))
}

// readLastEvent skips an event that a killed API server left half written,
// and reads the event that the restarted server appended to the same line.
func readLastEvent(line []byte) (event refusal.Audited, isEvent bool) {
	const start = `{"kind":"Event","apiVersion":"audit.k8s.io/`
	if event, isEvent = refusal.ReadAudited(line); !isEvent {
		if i := bytes.LastIndex(line, []byte(start)); i > 0 {
			return refusal.ReadAudited(line[i:])
		}
	}
	return event, isEvent
}

func (t *AuditTracker) record(event refusal.Audited) {
	t.lastEvent = t.now()
	if event.Outcome == "" || event.Repeat || event.Program == ownProgram {
		t.counts[report.AuditCount{Outcome: "other"}]++
		return
	}
	isFollowed := t.platform != nil && isRelevant(t.platform, event)
	t.counts[report.AuditCount{Outcome: string(event.Outcome), Followed: isFollowed}]++
	if !isFollowed {
		return
	}
	// Prefer the event's own time, since a shipper may be late. But another host's clock may be ahead.
	if event.Time.IsZero() || event.Time.After(t.lastEvent) {
		event.Time = t.lastEvent
	}
	node := event.Subject().NodeName()
	key, request := entryKeyOf(event)
	e := t.entries[key]
	if e == nil {
		o := t.ownerOf(key, event)
		if t.perSide[o.side] >= maxEntries || t.perOwner[o] >= maxPerOwner {
			t.omitted++
			t.omitted401 = t.omitted401 || key.outcome == refusal.Unauthenticated
			return
		}
		groups := slices.Clone(event.Groups[:min(len(event.Groups), maxGroups)])
		e = &entry{entryKey: key, owner: o, covering: request, groups: groups, first: event.Time}
		t.entries[key] = e
		t.perOwner[o]++
		t.perSide[o.side]++
	}
	if e.covering != request {
		e.covering = key.request
	}
	if node != "" && len(e.nodes) < maxNodes && !slices.Contains(e.nodes, node) {
		e.nodes = append(e.nodes, node)
	}
	e.count++
	if event.Time.After(e.last) {
		e.last, e.refusedBy = event.Time, event.RefusedBy
	}
}

// entryKeyOf also returns the request, with a placeholder for the name of the node that made it.
func entryKeyOf(event refusal.Audited) (entryKey, report.Request) {
	key, request := entryKey{outcome: event.Outcome, user: event.User}, event.Request
	switch node := event.Subject().NodeName(); {
	case event.Outcome == refusal.Unauthenticated:
		key.program, key.source = event.Program, event.Source
		return key, request
	case event.Outcome == refusal.StaleToken:
		key.pod = event.Pod
		return key, request
	case node != "":
		key.user = refusal.OnAnyNode(event.Subject()).User
		if request.Name == node {
			request.Name = report.NodeName
		}
		if rest, isOwn := strings.CutSuffix(request.FieldSelector, "="+node); isOwn {
			request.FieldSelector = rest + "=" + report.NodeName
		}
	}
	key.request = request
	key.request.Name, key.request.FieldSelector = "", ""
	return key, request
}

// ownerOf gives everything that is not known to be watched a single owner, on the tenants' side.
func (t *AuditTracker) ownerOf(key entryKey, event refusal.Audited) owner {
	user := key.user
	if key.outcome == refusal.Unauthenticated {
		pods := t.addresses[key.source]
		if pod := senderAmong(t.platform, key.program, pods); pod != nil {
			user = userOf(pod)
		} else if isControlPlaneProgram(key.program) {
			// Anyone can send such a user agent, so the address decides.
			switch {
			case len(pods) > 0 || isLocal(key.source):
				return owner{key.outcome, key.program, platformSide}
			case isInternal(key.source):
				return owner{key.outcome, key.program, tenantSide}
			default:
				return owner{key.outcome, key.program + " from outside", tenantSide}
			}
		}
	}
	if _, isWatched := t.platform.ComponentOf(user); !isWatched {
		return owner{outcome: key.outcome, side: tenantSide}
	}
	return owner{key.outcome, user, sideOf(t.platform, user, event.InTenantNamespace(t.platform))}
}

// hasOmitted401 reports whether a 401 was omitted since the last call.
func (t *AuditTracker) hasOmitted401() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	was := t.omitted401
	t.omitted401 = false
	return was
}

// setAddresses keeps addresses, which must not change afterwards.
func (t *AuditTracker) setAddresses(addresses map[netip.Addr][]*corev1.Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addresses = addresses
}

// recurring sets the platform, drops old entries, and returns those that recur, the oldest first.
func (t *AuditTracker) recurring(platform *needs.Platform) []entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.platform = platform
	harmed := map[string]bool{}
	for _, account := range platform.Accounts {
		harmed[account.User] = account.Harmed
	}
	var entries []entry
	for _, e := range t.entries {
		// A program may be refused once, and then hang.
		isStuck := e.outcome == refusal.Forbidden && e.owner.side == platformSide && harmed[e.user]
		if pace := platform.Refusals; t.now().Sub(e.last) > pace.ForgetAfter {
			t.drop(e.entryKey)
		} else if isStuck || (e.count >= minRepeats && e.last.Sub(e.first) >= pace.RecurFor) {
			entries = append(entries, *e)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(a.first.Compare(b.first), cmp.Compare(a.request.String(), b.request.String()))
	})
	return entries
}

// remove drops the entries whose requests a review has allowed.
func (t *AuditTracker) remove(keys []entryKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range keys {
		t.drop(key)
	}
}

func (t *AuditTracker) drop(key entryKey) {
	if e := t.entries[key]; e != nil {
		delete(t.entries, key)
		t.perSide[e.owner.side]--
		if t.perOwner[e.owner]--; t.perOwner[e.owner] == 0 {
			delete(t.perOwner, e.owner)
		}
	}
}

// health returns the counters, and the results about the log itself.
func (t *AuditTracker) health(quietAfter time.Duration) report.Findings {
	t.mu.Lock()
	defer t.mu.Unlock()
	results := []report.Result{judgeLog(t.failure, t.now().Sub(t.lastEvent), quietAfter)}
	if t.omitted > 0 {
		results = append(results, skipped("further refusals", report.ReasonTooLarge,
			"Since the last run, %s were only counted. The limit is %d kinds, and %d of one identity.",
			report.Count(t.omitted, "event"), maxEntries, maxPerOwner))
	}
	if t.broken > 0 {
		results = append(results, skipped("audit events", report.ReasonMalformed,
			"Since the last run, %s could not be read: malformed, or longer than %d MiB.",
			report.Count(t.broken, "event"), refusal.MaxLine>>20))
	}
	t.omitted, t.broken = 0, 0
	return report.Findings{Audited: maps.Clone(t.counts), Results: results}
}

// isRelevant reports whether an audit event is worth keeping.
func isRelevant(p *needs.Platform, event refusal.Audited) bool {
	switch event.Outcome {
	case refusal.Unauthenticated:
		return event.Source.IsValid() && (isInternal(event.Source) || isControlPlaneProgram(event.Program))
	case refusal.StaleToken:
		return true // The API server's own metric does not say whose token it is.
	default:
		return !event.Impersonated && !event.IsTerminating() && (event.Counts(p) || isWorkloadDenied(p, event))
	}
}

// isWorkloadDenied reports whether the authorizer refused a watched workload, in whatever namespace.
func isWorkloadDenied(p *needs.Platform, event refusal.Audited) bool {
	component, isWatched := p.ComponentOf(event.User)
	_, _, isAccount := event.Subject().ServiceAccount()
	// An agent cannot list workloads. It goes by the pod-bound token, which no built-in controller has.
	isWorkload := component.Workload != "" || (p.View == nil && event.Pod != "")
	return event.Outcome == refusal.Forbidden && isWatched && isAccount && isWorkload
}
