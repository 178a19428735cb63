package apiserver

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	oidcComponent = "oidc"
	loginsMetric  = "apiserver_authentication_jwt_authenticator_latency_seconds_count"
	startMetric   = "process_start_time_seconds"
	// loginsSince is the first minor version that has loginsMetric.
	loginsSince = 30
	// minFailures exceeds the failures that one run of kubectl causes with a stale token.
	minFailures = 6
	// idleRuns is the number of runs between two readings while no login has been counted.
	// The metrics of an API server are megabytes long.
	idleRuns = 5
)

// attempts are the logins with one issuer's tokens.
type attempts struct{ succeeded, failed int }

// reading is what one API server has counted since its start.
type reading struct {
	// start identifies the process, which may have restarted or be one of several behind a load balancer.
	start    float64
	byIssuer map[string]attempts
	err      error
}

func readLogins(ctx context.Context, client *kube.Client) *reading {
	samples, err := client.Metrics(ctx, loginsMetric, startMetric)
	r := &reading{byIssuer: map[string]attempts{}, err: err}
	for _, sample := range samples {
		issuer := string(sample.Metric["jwt_issuer_hash"])
		counted := r.byIssuer[issuer]
		switch sample.Metric["result"] {
		case "success":
			counted.succeeded += int(sample.Value)
		case "failure":
			counted.failed += int(sample.Value)
		default:
			r.start = float64(sample.Value)
			continue
		}
		r.byIssuer[issuer] = counted
	}
	return r
}

// logins follows people's logins through the API servers' counters.
type logins struct {
	// last are the latest readings, by the start of their servers.
	last map[float64]*reading
	// streaks are by issuer.
	streaks map[string]*streak
	// runsToSkip counts down to the next reading.
	runsToSkip int
	// unread has the result that says why the last reading failed, if it did.
	unread []report.Result
}

// streak is the failures since the last success.
type streak struct {
	failed int
	latest time.Time
	// isUnsure is set if the first reading had many failures, whose time is unknown. A successful login clears it.
	isUnsure bool
}

func loginsKey(target string) report.Key {
	return report.Key{Check: report.CheckAPIServer, Component: oidcComponent, Target: target}
}

// isDue reports whether this run reads the counters. It sends a review first,
// since a refused request is noise in the audit log.
func (l *logins) isDue(ctx context.Context, p *plan.Plan, client *kube.Client) bool {
	l.runsToSkip--
	if l.runsToSkip > 0 || p.Minor < loginsSince || slices.Contains(p.Disabled, oidcComponent) {
		return false
	}
	need := report.Request{Verb: "get", Resource: "/metrics"}
	answer := access.NewPass(client).May(ctx, need)
	l.unread = nil
	if answer.Err == nil && !answer.Allowed {
		l.runsToSkip, l.streaks = idleRuns, nil
		l.unread = []report.Result{kube.NotPermitted(loginsKey("logins"), need)}
	}
	return answer.Allowed
}

// record updates the streaks from the readings of one run.
func (l *logins) record(servers []*server, now time.Time) {
	increase, last := map[string]attempts{}, map[float64]*reading{}
	for _, s := range servers {
		r := s.logins
		if r == nil || last[r.start] != nil {
			continue
		} else if r.err != nil {
			message := "The API server's metrics cannot be read: " + r.err.Error()
			l.unread = []report.Result{skipped(loginsKey("logins"), kube.ReasonFor(r.err), message)}
			continue
		}
		for issuer, counted := range r.byIssuer {
			before, sum := l.last[r.start].of(issuer), increase[issuer]
			sum.succeeded += counted.succeeded - before.succeeded
			sum.failed += counted.failed - before.failed
			increase[issuer] = sum
		}
		last[r.start] = r
	}
	// Keep the readings of other servers too, since a load balancer may pick one of them next time.
	for _, start := range slices.Backward(slices.Sorted(maps.Keys(l.last))) {
		if last[start] == nil && len(last) < maxServers {
			last[start] = l.last[start]
		}
	}
	l.last = last
	if l.streaks == nil {
		l.streaks = map[string]*streak{}
	}
	for issuer, counted := range increase {
		if isFirst := l.streaks[issuer] == nil; isFirst || counted.succeeded > 0 {
			l.streaks[issuer] = &streak{isUnsure: isFirst && counted.failed >= minFailures, latest: now}
		}
		if s := l.streaks[issuer]; counted.succeeded == 0 && counted.failed > 0 {
			s.failed, s.latest = s.failed+counted.failed, now
		}
	}
	if len(l.streaks) == 0 {
		l.runsToSkip = idleRuns
	}
}

func (r *reading) of(issuer string) attempts {
	if r == nil {
		return attempts{}
	}
	return r.byIssuer[issuer]
}

// judge returns a result for each issuer. Anyone can send a bad token, so it is at most a warning.
func (l *logins) judge(expireAfter time.Duration, now time.Time) []report.Result {
	results := slices.Clone(l.unread)
	for _, issuer := range slices.Sorted(maps.Keys(l.streaks)) {
		s := l.streaks[issuer]
		// An issuer that was taken out of the configuration never succeeds again.
		if now.Sub(s.latest) > expireAfter {
			s.failed, s.isUnsure = 0, false
		}
		key := loginsKey(fmt.Sprintf("issuer %.19s", issuer))
		result := passed(key, "No series of failed logins with this issuer's tokens has been counted.")
		if s.failed >= minFailures {
			result.Status, result.Reason = report.Warning, report.ReasonUnauthenticated
			result.Message = fmt.Sprintf("The API server has rejected the last %d tokens of one OIDC issuer, "+
				"and accepted none since. It names the issuer only by the hash of its URL: %.71s.", s.failed, issuer)
			result.Impact = "People and pipelines that log in through this issuer get 401."
			result.Fix.Advice = []string{
				`Look for "Unable to authenticate the request" in the API server's log, which has the reason. ` +
					"Check that the API server can reach the issuer and trusts its certificate, " +
					"and that the audience and claims are as it expects.",
				"To find out which issuer it is, compare the hash with: printf %s ISSUER_URL | sha256sum",
			}
		} else if s.isUnsure {
			result = skipped(key, report.ReasonNotVisible, "Some of this issuer's tokens were accepted and many "+
				"rejected before the exporter started, and the counts do not say in which order.")
			result.Faults = report.Faults(report.APIUnavailable{})
		}
		results = append(results, result)
	}
	return results
}
