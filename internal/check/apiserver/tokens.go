package apiserver

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/credential"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/host"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	targetCurrent  = "exporter's token"
	targetPrevious = "exporter's previous token"
	// successCache is how long a server goes on accepting a token that has been revoked.
	successCache = 10 * time.Second
)

// bearer is a token of the exporter's own.
type bearer struct {
	credential.Credential
	// worked is set once a server has accepted it.
	worked bool
	// refusedSince is zero unless some server refused it in the last run.
	refusedSince time.Time
}

func (b *bearer) isServiceAccount() bool { return b.Who.User != "" }

// shouldWork reports whether a replaced token stays valid for a whole probe. It
// is not used past WarnAfter, since the server would count that as a stale token.
func (b *bearer) shouldWork(now time.Time) bool {
	return now.Add(probeTimeout).Before(cmp.Or(b.Claims.WarnAfter, b.Life.NotAfter))
}

// tokens stand in for those of every pod: the current one for pods that have
// just been given theirs, and the previous one for the rest.
type tokens struct {
	// secret is the text of current.
	secret  string
	current bearer
	// previous is nil unless it should still be valid.
	previous *bearer
}

// refresh reads the token anew, as client-go does only once a minute.
func (t *tokens) refresh(config *rest.Config, now time.Time) {
	secret := config.BearerToken
	if config.BearerTokenFile != "" {
		// Like client-go, keep the last one while the file has none.
		data, _ := host.New("/").ReadFile(config.BearerTokenFile)
		secret = cmp.Or(strings.TrimSpace(string(data)), t.secret, secret)
	}
	if secret != t.secret {
		if t.current.worked {
			t.previous = new(t.current)
		}
		t.secret, t.current = secret, bearer{Credential: credential.FromToken("the exporter", secret)}
	}
	// A token that was bound to another pod or account is revoked when that is deleted.
	old, boundTo := t.previous, t.current.Claims.BoundTo
	if old != nil && (!old.shouldWork(now) || old.Claims.BoundTo != boundTo || old.ID() == t.current.ID()) {
		t.previous = nil
	}
}

// judge returns the results about both tokens, and records whether each was accepted.
func (t *tokens) judge(servers []*server, now time.Time) []report.Result {
	if !t.current.isServiceAccount() {
		const message = "The exporter has no service account token."
		return []report.Result{skipped(keyOf(targetCurrent), report.ReasonNotVisible, message)}
	}
	return []report.Result{t.judgeCurrent(servers, now), t.judgePrevious(servers, now)}
}

func (t *tokens) judgeCurrent(servers []*server, now time.Time) report.Result {
	if t.current.HasExpired(now) {
		return report.Result{
			Key: keyOf(targetCurrent), Status: report.Unknown, Reason: report.ReasonExpired,
			Message: fmt.Sprintf("The exporter's token %s.", pki.Lifetime(t.current.Life, now)),
			Faults:  report.Faults(report.RequestFailed{}),
			Fix: report.Advise("Give the exporter a fresh token. " +
				"In a pod, find out why the kubelet has stopped renewing it."),
		}
	}
	result := t.current.verdict(targetCurrent, servers, func(s *server) credential.Login { return s.current }, now)
	if result.Status != report.Failing {
		return result
	}
	fault, _ := report.FaultOf[report.TokenRejected](result)
	if fault.Differs != "" || slices.ContainsFunc(servers, (*server).acceptsCurrent) {
		return result
	}
	// Every server refuses it and none shows why, so this token alone may have been revoked.
	result.Status, result.Faults = report.Unknown, report.Faults(report.RequestFailed{})
	result.Message += "\nThe issuer or the signing key has changed, " +
		"or else the token's own account, pod or Secret is gone."
	result.Fix = report.Advise("If the issuer or the signing key has changed, other pods get 401 too.").And(result.Fix)
	return result
}

func (t *tokens) judgePrevious(servers []*server, now time.Time) report.Result {
	key, old := keyOf(targetPrevious), t.previous
	if old == nil {
		return skipped(key, report.ReasonNotVisible, "The exporter holds no earlier token that should still be valid.")
	}
	result := old.verdict(targetPrevious, servers, func(s *server) credential.Login { return s.previous }, now)
	if result.Status != report.Failing {
		return result
	}
	alike := old.Claims.Issuer == t.current.Claims.Issuer && old.Claims.KeyID == t.current.Claims.KeyID
	if alike && now.Sub(old.refusedSince) <= successCache {
		// Both may have been revoked with their pod, while a server's cache still accepts the current one.
		return skipped(key, report.ReasonUnauthenticated, "The previous token has just been refused. "+
			"That becomes a problem if it lasts while the current token is accepted.")
	}
	refusesOnlyOld := func(s *server) bool { return s.previous.Outcome == credential.Refused && s.acceptsCurrent() }
	if slices.ContainsFunc(servers, refusesOnlyOld) {
		result.Message += "\nOld tokens fail, and fresh ones pass: the current one has " + t.current.signature() + "."
		fault, _ := report.FaultOf[report.TokenRejected](result)
		fault.Old = true
		result.Faults = report.Faults(fault)
	}
	return result
}

func (s *server) acceptsCurrent() bool { return s.current.Outcome == credential.Accepted }

func (b *bearer) signature() string {
	return fmt.Sprintf("issuer %s and key ID %s", quote(b.Claims.Issuer), quote(b.Claims.KeyID))
}

// verdict is one result for all servers, since their refusals share a cause.
func (b *bearer) verdict(
	target string, servers []*server, of func(*server) credential.Login, now time.Time,
) report.Result {
	accepting := report.Filter(servers, func(s *server) bool { return of(s).Outcome == credential.Accepted })
	refusing := report.Filter(servers, func(s *server) bool { return of(s).Outcome == credential.Refused })
	b.worked = b.worked || len(accepting) > 0
	if len(refusing) == 0 {
		b.refusedSince = time.Time{}
	} else if b.refusedSince.IsZero() {
		b.refusedSince = now
	}

	result := passed(keyOf(target), fmt.Sprintf("The %s has %s.", target, b.signature()))
	if len(refusing) > 0 {
		result.Message = fmt.Sprintf("The %s gets 401 from %s. It has %s.", target, addresses(refusing), b.signature())
	}
	if len(accepting) > 0 {
		result.Message += "\nAccepted by " + addresses(accepting) + "."
	} else {
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
	}
	for _, s := range servers {
		outcome, err := of(s).Outcome, of(s).Err
		if err == nil || outcome == credential.Accepted || outcome == credential.Refused {
			continue
		}
		result.Message += fmt.Sprintf("\nNo verdict from %s: %.300s.", s.address, err)
		if !errors.Is(err, errUnverified) && outcome != credential.NotSent {
			result.Status, result.Reason = report.Unknown, kube.ReasonFor(err)
			result.Fix = report.Advise("Check that the server is up and ready.")
			result.Faults = report.Faults(report.APIUnavailable{})
			if errors.Is(err, access.ErrNotReady) {
				result.Reason = report.ReasonNotReady
			}
		}
	}
	if len(refusing) > 0 {
		result.Status, result.Reason = report.Failing, report.ReasonUnauthenticated
		result.Impact = "Pods whose tokens are like this one get 401 from the same servers."
		result.Fix = report.Advise("Have every server accept the token's issuer " +
			"(--service-account-issuer, which may be repeated, and --api-audiences) " +
			"and hold its public key (--service-account-key-file). " +
			"If that issuer or key was retired on purpose, restart the pods that hold old tokens.")
		var fault report.TokenRejected
		for _, s := range refusing {
			differs, why := b.explain(s)
			fault.Differs, result.Message = cmp.Or(fault.Differs, differs), result.Message+why
		}
		result.Faults = report.Faults(fault)
	}
	return result
}

// explain returns the setting of s that accounts for its refusal of b, if any, and a line for the message.
func (b *bearer) explain(s *server) (report.Setting, string) {
	switch {
	case b.Claims.KeyID != "" && s.keys.lacks(b.Claims.KeyID):
		return report.SettingKeys, fmt.Sprintf("\n%s lacks that key, and has %s.", s.address, listed(s.keys.values))
	// A token from a Secret never expires, and its issuer is not set by a flag.
	case !b.Life.NotAfter.IsZero() && s.issuer.lacks(b.Claims.Issuer):
		return report.SettingIssuer, fmt.Sprintf("\n%s issues as %s.", s.address, listed(s.issuer.values))
	case s.isSkewed():
		return report.SettingClock, ""
	}
	return "", ""
}
