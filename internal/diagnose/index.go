package diagnose

import (
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// index finds results by the fields of their faults. Where several match, it keeps the first in the order
// of bestCauseFirst.
type index struct {
	now   time.Time
	byKey map[report.Key]*report.Result
	// byFault is keyed by the forms that sameAs returns.
	byFault map[report.Fault]*report.Result
	// bySource has the problems of each file or object. byLeaf has the problems that make peers refuse a
	// certificate. Neither has those that are only about to expire.
	bySource map[string]*report.Result
	byLeaf   map[report.Fingerprint]*report.Result
	// stale holds servers by the certificate that they should no longer present.
	stale   map[report.Fingerprint]*report.Result
	denials map[report.Need]*report.Result
	// byRequest holds the denials of watched components, without object names and namespaces.
	byRequest map[report.Request][]*report.Result
	// logins has the fault that keeps each component from logging in.
	logins map[string]*report.Result
	// credentials holds each component's known faults of accounts, tokens and certificates.
	credentials map[string][]*report.Result
	clocks      []*report.Result
}

func newIndex(problems []*report.Result, now time.Time) *index {
	x := &index{
		now:         now,
		byKey:       map[report.Key]*report.Result{},
		byFault:     map[report.Fault]*report.Result{},
		bySource:    map[string]*report.Result{},
		byLeaf:      map[report.Fingerprint]*report.Result{},
		stale:       map[report.Fingerprint]*report.Result{},
		denials:     map[report.Need]*report.Result{},
		byRequest:   map[report.Request][]*report.Result{},
		logins:      map[string]*report.Result{},
		credentials: map[string][]*report.Result{},
	}
	for _, result := range slices.Backward(problems) {
		x.byKey[result.Key] = result
		if result.Reason != report.ReasonExpiring {
			x.bySource[result.Source] = result
		}
		for _, fault := range result.Faults {
			for _, form := range sameAs(fault) {
				x.byFault[form] = result
			}
			if result.Reason != report.ReasonExpiring {
				x.add(result, fault)
			}
		}
	}
	delete(x.bySource, "")
	delete(x.byLeaf, report.Fingerprint{})
	return x
}

func (x *index) add(result *report.Result, fault report.Fault) {
	if result.Check == report.CheckCredential && result.Status.IsFault() {
		x.logins[result.Component] = result
	}
	switch fault.(type) {
	case report.Recreated, report.Unusable, report.Rejected, report.OutOfDate,
		report.Unsuitable, report.Untrusted, report.NotReloaded:
		x.credentials[result.Component] = append(x.credentials[result.Component], result)
	}
	switch f := fault.(type) {
	case report.OutOfDate:
		x.byLeaf[f.Leaf] = result
	case report.Unsuitable:
		x.byLeaf[f.Certificate] = result
	case report.Untrusted:
		x.byLeaf[f.Certificate] = result
	case report.NotReloaded:
		x.stale[f.Served] = result
	case report.ClockSkew:
		x.clocks = append(x.clocks, result)
	case report.Denied:
		if !f.FromLog && f.Evidence != report.Guessed {
			x.denials[report.Need{Component: result.Component, Request: f.Request}] = result
			x.denials[report.Need{Request: f.Request}] = result
			x.byRequest[kindOf(f.Request)] = append(x.byRequest[kindOf(f.Request)], result)
		}
	}
}

// sameAs returns fault without the fields that depend on where it was found. Two faults are the same if
// they have one of these forms in common.
func sameAs(fault report.Fault) []report.Fault {
	switch f := fault.(type) {
	case report.Unusable:
		return report.Faults(report.Unusable{Source: f.Source})
	case report.OutOfDate:
		return report.Faults(report.OutOfDate{Certificate: f.Certificate})
	case report.Untrusted:
		// One bundle lacks one CA, or one certificate is from a CA that several lack.
		forms := report.Faults(report.Untrusted{Issuer: f.Issuer, Trust: f.Trust})
		if f.Certificate != (report.Fingerprint{}) {
			forms = append(forms, report.Untrusted{Certificate: f.Certificate, Issuer: f.Issuer})
		}
		return forms
	case report.Misspelt:
		if f != (report.Misspelt{}) {
			return report.Faults(f)
		}
	case report.Rejected:
		if f.Issuer != "" {
			return report.Faults(report.Rejected{Issuer: f.Issuer})
		}
	case report.Exposed, report.WrongIdentity, report.Unsuitable, report.NotReloaded, report.TreatedAsAnonymous,
		report.ProxyRejected, report.Disagreement, report.Overdue, report.AllowsEverything, report.AuthorizerDown:
		return report.Faults(f)
	case report.Uncallable:
		return report.Faults(f, report.Uncallable{Server: f.Server})
	case report.TokenRejected:
		return report.Faults(report.TokenRejected{Old: f.Old})
	case report.ClockSkew:
		return report.Faults(report.ClockSkew{AmongServers: f.AmongServers})
	}
	return nil
}

// duplicates returns, for each form of fault, the first result that has the same fault.
func (x *index) duplicates(fault report.Fault) []*report.Result {
	forms := sameAs(fault)
	if _, isCall := fault.(report.Uncallable); isCall {
		forms = forms[:1] // Another caBundle for the same server needs a fix of its own.
	}
	var found []*report.Result
	for _, form := range forms {
		found = append(found, x.byFault[form])
	}
	return found
}

// origins returns the results that fault may follow from, the likeliest first.
func (x *index) origins(fault report.Fault) []*report.Result {
	found := func(results ...*report.Result) []*report.Result { return results }
	switch f := fault.(type) {
	case report.Unchecked:
		return found(x.bySource[f.Source])
	case report.Unusable:
		return found(x.bySource[f.CopyOf])
	case report.ProxyRejected:
		return found(x.bySource[f.Trust])
	case report.Untrusted:
		return found(x.bySource[f.Damaged], x.bySource[f.Via], x.stale[f.Certificate])
	case report.OutOfDate:
		return found(x.skewedClock(f.Validity, false), x.stale[f.Certificate])
	case report.Unsuitable:
		return found(x.stale[f.Certificate])
	case report.NotReloaded:
		return found(x.byLeaf[f.Stored]) // While the file is faulty, a restart does not help.
	case report.Rejected:
		return found(x.skewedClock(f.Validity, true), x.byLeaf[f.Certificate])
	case report.TokenRejected:
		if f.Differs == report.SettingClock {
			return x.clocks
		}
		return found(x.byFault[report.Disagreement{Setting: f.Differs}])
	case report.AuditedUnauthorized:
		return found(x.logins[f.Component])
	case report.LoggedAuthError:
		return x.originsOfLoggedError(f)
	case report.Allowed, report.NoAnonymous:
		return found(x.byFault[report.AllowsEverything{}])
	case report.Denied:
		return x.originsOfDenial(f)
	case report.Stalled:
		var denials []*report.Result
		for _, need := range f.Needs {
			denials = append(denials, x.denials[need])
		}
		return denials
	case report.NoResponse:
		return found(x.byKey[noResponseKey(f)], x.byKey[report.ExporterKey()])
	case report.APIUnavailable, report.Overdue: // A server that hangs makes checks late.
		return found(x.byKey[report.ExporterKey()], x.byKey[noResponseKey(report.NoResponse{Everywhere: true})])
	case report.RequestFailed:
		if f.Authorizer != "" {
			return found(x.byFault[report.AuthorizerDown{}])
		}
		if f.Rejected {
			// client-go goes on sending a replaced token for up to a minute.
			return found(x.byFault[report.TokenRejected{}], x.byFault[report.TokenRejected{Old: true}])
		}
		return found(x.stale[f.Distrusted], x.byLeaf[f.Distrusted])
	}
	return nil
}

// originsOfLoggedError returns the faults that other checks have confirmed, and that would explain a logged error.
func (x *index) originsOfLoggedError(c report.LoggedAuthError) []*report.Result {
	isLogin := c.Reason == report.ReasonUnauthenticated
	found := report.Filter(x.credentials[c.Component], func(r *report.Result) bool {
		isOfAccount := r.Check == report.CheckDiscovery && r.Reason == report.ReasonMissing
		return r.Reason == c.Reason || (isLogin && isOfAccount) || (!isLogin && r.Reason == report.ReasonNotReloaded)
	})
	if isLogin {
		found = append(found, x.logins[c.Component],
			x.byFault[report.TokenRejected{}], x.byFault[report.TokenRejected{Old: true}])
	}
	return found
}

// originsOfDenial returns the possible causes of a denial, apart from the RBAC objects, which
// explainDenials covers.
func (x *index) originsOfDenial(denied report.Denied) []*report.Result {
	resource, _, _ := strings.Cut(denied.Request.Resource, "/")
	found := []*report.Result{
		x.byFault[report.Misspelt{User: denied.Who.User}],
		x.byFault[report.Misspelt{APIGroup: denied.Request.APIGroup, Resource: resource}],
	}
	if holder := denied.Holder; holder != nil {
		found = append(found, x.byFault[report.WrongIdentity{Source: holder.Source}])
		if denied.Request.NamesNode() {
			found = append(found, x.byFault[report.WrongIdentity{Source: holder.Source, OtherNode: true}])
		}
	}
	if denied.FromLog {
		for _, result := range x.byRequest[kindOf(denied.Request)] {
			watched := faultOf[report.Denied](*result)
			if watched.Who.User == denied.Who.User && rbac.Covers(watched.Request, denied.Request) {
				found = append(found, result)
			}
		}
	}
	return found
}

func kindOf(r report.Request) report.Request {
	return report.Request{Verb: r.Verb, APIGroup: r.APIGroup, Resource: r.Resource}
}

// skewedClock returns a clock skew that makes a credential valid on one side only: by our clock if
// validHere is set, and otherwise by the API server's.
func (x *index) skewedClock(life report.Validity, validHere bool) *report.Result {
	for _, result := range x.clocks {
		clock := faultOf[report.ClockSkew](*result)
		if life.Covers(x.now) == validHere && life.Covers(x.now.Add(-clock.Skew)) != validHere {
			return result
		}
	}
	return nil
}
