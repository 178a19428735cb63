package report

import (
	"time"
)

// Fault is a fact about what is wrong. A check says only what it saw itself.
// Package diagnose joins the faults of all checks by their fields.
type Fault interface{ isFault() }

// Fingerprint is the SHA-256 of a certificate.
type Fingerprint [32]byte

// Subject is a user with groups. User is empty for groups alone.
type Subject struct {
	User   string
	Groups []string
}

// Need is a request that a component must be allowed. If Component is empty, every component needs it.
type Need struct {
	Component string
	Request   Request
}

// Faults of access.
type (
	// Denied is a request that the API server refuses to an identity. Who and Request may contain NodeName.
	// Who is zero for a token that does not name its user.
	Denied struct {
		Who     Subject
		Request Request
		// Nodes are the names that replaced NodeName in the refused reviews.
		Nodes []string
		// Holder is set when Who was read from a credential.
		Holder   *Holder
		Evidence Evidence
		// Unvouched is set when the workload is not vouched.
		Unvouched bool
		// FromLog is set when an event or a log named the request.
		FromLog bool
		// Unconfirmed is set when no review could be sent, so that only the RBAC objects show the denial.
		Unconfirmed bool
		// NoCommand, if set, says why its fix must not be a command.
		NoCommand string
		// Untried counts further requests of the same grant that were lost but not reviewed.
		Untried int
		// Partial is set when the component is known to need more than was reviewed.
		Partial bool
		// From is the first minor version that will refuse the request, or zero if it is refused now.
		From int
		// Unapplied is set if manifests that are not applied yet change the subject's roles, or who is bound to them.
		Unapplied bool
	}
	// WrongIdentity is a kubelet's credential that does not name the kubelet's node.
	WrongIdentity struct {
		// Source holds the credential.
		Source string
		// OtherNode is set when the credential names another node, so that only node-specific requests fail.
		OtherNode bool
	}
	// BrokenBinding is a binding whose role does not exist.
	BrokenBinding struct {
		Namespace, Name string
		// GoneAccounts are the user names of its accounts that do not exist either.
		GoneAccounts []string
	}
	// Stalled is work that is not being done, with the permissions that the work needs.
	Stalled struct{ Needs []Need }
	// Allowed is a request that must be refused, and is not.
	Allowed struct{}
	// Misspelt is a user or a resource whose name in the configuration looks like a typo.
	Misspelt struct{ User, APIGroup, Resource string }
	// Gained is a new permission. Escalation says how it lets its subject escalate, if it does.
	Gained struct{ Escalation string }
	// Exposed is a grant that lets everyone in Group escalate. Source is the object that grants it, if known.
	Exposed struct{ Group, Source string }
	// AuthorizerDown is an authorizer that fails, so that the requests that reach it are refused.
	AuthorizerDown struct{}
	// AllowsEverything is an authorizer that refuses nothing.
	AllowsEverything struct{}
)

// Holder says where a component's credential is, and which identity it should have.
type Holder struct {
	Source string
	// Usual is the component's usual user, if it has one, and its usual groups. Any one of the groups is enough.
	Usual Subject
	// Reissue gives the component a credential for Usual.
	Reissue Fix
}

// Faults of files, objects and certificates.
type (
	// Unusable is a file, object or server that is missing, empty or damaged.
	Unusable struct {
		Source string
		// CopyOf is the object that an operator copies it from, if any.
		CopyOf string
	}
	// OutOfDate is a certificate that has expired, is about to, or is not valid yet.
	OutOfDate struct {
		// Leaf is the certificate that fails because of Certificate. The two may be the same.
		Certificate, Leaf Fingerprint
		Validity
		// Batch is set when renewing the batch repairs the certificate.
		Batch *Batch
	}
	// Unsuitable is a certificate that lacks a name, a key usage or a key that it needs. Demand says which.
	Unsuitable struct {
		Certificate Fingerprint
		Demand      string
	}
	// Untrusted is a certificate whose issuer is not among the CAs in Trust.
	Untrusted struct {
		Certificate   Fingerprint
		Issuer, Trust string
		// Damaged is a damaged source that may have held the issuer. Via is a source from which the issuer is
		// meant to be copied into Trust. Both may be empty.
		Damaged, Via string
	}
	// NotReloaded is a server that presents a different certificate from the one in its file.
	NotReloaded struct{ Served, Stored Fingerprint }
	// Uncallable is a webhook or an aggregated API that the API server cannot verify.
	Uncallable struct {
		Server string
		// Bundle is the SHA-256 of its caBundle, or zero if only a failed call is known.
		Bundle [32]byte
	}
)

// Validity is the period in which a credential is valid. A bound that is not known is zero.
type Validity struct{ NotBefore, NotAfter time.Time }

// Covers reports whether moment is within v.
func (v Validity) Covers(moment time.Time) bool {
	return !moment.Before(v.NotBefore) && (v.NotAfter.IsZero() || !moment.After(v.NotAfter))
}

// Faults of logging in.
type (
	// Rejected is a component's credential that gets 401, or would.
	Rejected struct {
		// Certificate is zero for a token.
		Certificate Fingerprint
		// Issuer is set when any other certificate from that issuer would be rejected too.
		Issuer string
		Validity
	}
	// AuditedUnauthorized is a component on this host that the audit log shows to get 401.
	AuditedUnauthorized struct{ Component string }
	// Recreated is a service account that is newer than pods which run as it.
	Recreated struct{}
	// LoggedAuthError is a 401 or a certificate verification error that a workload reports itself.
	LoggedAuthError struct {
		Component string
		Reason    Reason
	}
	// NotRestarted is a process that sends a credential that its file no longer holds.
	NotRestarted struct{}
	// TreatedAsAnonymous is a server that treats a client as anonymous although it sent a credential.
	TreatedAsAnonymous struct{ Server string }
	// NoAnonymous is an API server that refuses clients without a credential, as AlwaysAllow makes it do.
	NoAnonymous struct{}
	// TokenRejected is a service account token of the exporter's that gets 401.
	TokenRejected struct {
		// Differs is the setting of a rejecting server that does not match the token, if one is known.
		Differs Setting
		// Old is set when a new token is accepted and this one is not.
		Old bool
	}
	// ProxyRejected is an aggregated API that rejects the API server's front-proxy certificate. Trust is the
	// source of the CAs that it verifies against.
	ProxyRejected struct{ Trust string }
	// Disagreement is a setting that differs among the API servers.
	Disagreement struct{ Setting Setting }
	// ClockSkew says how far this host's clock is ahead of an API server's.
	ClockSkew struct {
		Skew time.Duration
		// AmongServers is set when the servers' own clocks differ too.
		AmongServers bool
	}
)

// Setting is something that should be the same on all API servers of a cluster.
type Setting string

// The settings. Each value is the target of the result about that setting.
const (
	SettingClientCAs Setting = "client CAs"
	SettingIssuer    Setting = "token issuer"
	SettingKeys      Setting = "token signing keys"
	SettingClock     Setting = "clocks"
)

// Faults that leave a result without a verdict.
type (
	// RequestFailed is a request of the exporter's own that failed.
	RequestFailed struct {
		// Distrusted is the server's certificate, if it could not be verified.
		Distrusted Fingerprint
		// Rejected is set for a 401.
		Rejected bool
		// Authorizer is the API server's error message, if the cause is an authorizer that is down.
		Authorizer string
		// Lacks is the grant that would end the failure. Its user is set only if the caller lacks that grant.
		Lacks Grant
	}
	// NoResponse is a component's login that got no answer from Server.
	NoResponse struct {
		Server string
		// Everywhere is set when no other API server answered either.
		Everywhere bool
	}
	// APIUnavailable marks something that may have been missed because the Kubernetes API could not be read.
	APIUnavailable struct{}
	// WorkloadRemoved is a fault that was not seen to be repaired before its workload was removed.
	WorkloadRemoved struct{}
	// Overdue is a check that has not finished in time.
	Overdue struct{ Check string }
	// Panicked is a bug of the exporter's, which ended a check or the diagnosis.
	Panicked struct{ Stack string }

	// Unchecked marks something that was not checked because of a fault in Source.
	Unchecked struct{ Source string }
)

func (Denied) isFault()              {}
func (WrongIdentity) isFault()       {}
func (BrokenBinding) isFault()       {}
func (Stalled) isFault()             {}
func (Gained) isFault()              {}
func (Exposed) isFault()             {}
func (Misspelt) isFault()            {}
func (Allowed) isFault()             {}
func (AllowsEverything) isFault()    {}
func (Unusable) isFault()            {}
func (OutOfDate) isFault()           {}
func (Unsuitable) isFault()          {}
func (Untrusted) isFault()           {}
func (NotReloaded) isFault()         {}
func (Uncallable) isFault()          {}
func (Rejected) isFault()            {}
func (AuditedUnauthorized) isFault() {}
func (Recreated) isFault()           {}
func (LoggedAuthError) isFault()     {}
func (AuthorizerDown) isFault()      {}
func (NotRestarted) isFault()        {}
func (TreatedAsAnonymous) isFault()  {}
func (NoAnonymous) isFault()         {}
func (TokenRejected) isFault()       {}
func (ProxyRejected) isFault()       {}
func (Disagreement) isFault()        {}
func (ClockSkew) isFault()           {}
func (RequestFailed) isFault()       {}
func (NoResponse) isFault()          {}
func (APIUnavailable) isFault()      {}
func (WorkloadRemoved) isFault()     {}
func (Overdue) isFault()             {}
func (Panicked) isFault()            {}
func (Unchecked) isFault()           {}

// Faults is shorthand for the list in Result.Faults.
func Faults(faults ...Fault) []Fault { return faults }

// FaultOf returns r's first fault of type F.
func FaultOf[F Fault](r Result) (fault F, found bool) {
	for _, f := range r.Faults {
		if fault, found = f.(F); found {
			break
		}
	}
	return fault, found
}

// Evidence is why a request is expected to be allowed. It decides how severe the
// request's denial can be, and whether its fix is a command.
type Evidence int

// The kinds of evidence.
const (
	// Declared means that the configuration says so, or the profile of a vouched workload.
	Declared Evidence = iota
	// Shipped means that this version of Kubernetes gives it to this running component.
	Shipped
	// Seen means that the exporter saw this subject hold it.
	Seen
	// Refused means that the audit log, or a vouched workload's own log or events, show that it is refused.
	Refused
	// Guessed means that names look alike, or that a tenant could have chosen the request.
	Guessed
)

// HowToVouch is the advice for a problem that has no command because its workload is not vouched.
const HowToVouch = "If the workload is part of the platform, list it under workloads.watch in the configuration."
