package report

import "time"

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

// Need is a request that a component must be allowed. With no component, it is everyone's.
type Need struct {
	Component string
	Request   Request
}

// Faults of access.
type (
	// Denied is a request that the API server refuses to an identity. Both may
	// hold NodeName. Who is zero when a token does not say whose it is.
	Denied struct {
		Who     Subject
		Request Request
		// Nodes are the names that stood for NodeName when it was refused.
		Nodes []string
		// Holder is set when Who was read from a credential.
		Holder   *Holder
		Evidence Evidence
		// Unvouched is set when nothing vouches for the workload.
		Unvouched bool
		// FromLog is set when an event or a log named the request.
		FromLog bool
		// Unconfirmed is set when no review could be sent, and RBAC objects alone say so.
		Unconfirmed bool
		// NoCommand, if set, says why its fix must not be a command.
		NoCommand string
		// Untried counts further requests of the same grant, which were lost and not reviewed.
		Untried int
		// Partial is set when the component is known to need more than was tried.
		Partial bool
		// From is the minor version that will refuse it, and is zero for a present refusal.
		From int
		// Unapplied is set if manifests that are yet to be applied change the subject's roles or their holders.
		Unapplied bool
	}
	// WrongIdentity is a kubelet's credential that is not its node's.
	WrongIdentity struct {
		// Source holds the credential.
		Source string
		// OtherNode is set when it is a node's, and so lacks only what names a node.
		OtherNode bool
	}
	// BrokenBinding is a binding whose role does not exist.
	BrokenBinding struct {
		Namespace, Name string
		// GoneAccounts are the user names of its accounts that do not exist either.
		GoneAccounts []string
	}
	// Stalled is work that is not being done, and that takes these permissions.
	Stalled struct{ Needs []Need }
	// Allowed is a request that must be refused, and is not.
	Allowed struct{}
	// Misspelt is a user or a resource that the configuration names by mistake.
	Misspelt struct{ User, APIGroup, Resource string }
	// Gained is a new permission. Escalation says what else it lets its holder do, if anything.
	Gained struct{ Escalation string }
	// Exposed is a grant that lets everyone in Group escalate. Source gives it, if that is known.
	Exposed struct{ Group, Source string }
	// AuthorizerDown is an authorizer that fails, and so refuses what it is asked about.
	AuthorizerDown struct{}
	// AllowsEverything is an authorizer that refuses nothing.
	AllowsEverything struct{}
)

// Holder says where a component's credential is, and whom it should name.
type Holder struct {
	Source string
	// Usual has the user, if there is a usual one, and groups of which any one will do.
	Usual Subject
	// Reissue gives the component a credential for Usual.
	Reissue Fix
}

// Faults of files, objects and certificates.
type (
	// Unusable is a file, object or server that is missing, empty or damaged.
	Unusable struct {
		Source string
		// CopyOf is the object that an operator keeps it equal to, if any.
		CopyOf string
	}
	// OutOfDate is a certificate that has ended, is about to, or has yet to start.
	OutOfDate struct {
		// Leaf is the certificate that fails with it, which may be itself.
		Certificate, Leaf Fingerprint
		Validity
		// Batch is set when renewing that mends it.
		Batch *Batch
	}
	// Unsuitable is a certificate that lacks a name, a usage or a key that its place demands.
	Unsuitable struct {
		Certificate Fingerprint
		Demand      string
	}
	// Untrusted is a certificate whose issuer is not among the CAs in Trust.
	Untrusted struct {
		Certificate   Fingerprint
		Issuer, Trust string
		// Damaged is a source that may have held the issuer, and Via one through
		// which the issuer is meant to get into Trust. Both may be empty.
		Damaged, Via string
	}
	// NotReloaded is a server that presents another certificate than its file holds.
	NotReloaded struct{ Served, Stored Fingerprint }
	// Uncallable is a webhook or an aggregated API that the API server cannot verify.
	Uncallable struct {
		Server string
		// Bundle is the SHA-256 of its caBundle, and zero if we only saw a call fail.
		Bundle [32]byte
	}
)

// Validity is when a credential is valid. An end that is not known is zero.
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
		// Issuer is set when another certificate from it would fare no better.
		Issuer string
		Validity
	}
	// AuditedUnauthorized is a component on this host that the audit log shows to get 401.
	AuditedUnauthorized struct{ Component string }
	// Recreated is a service account that is newer than pods which run as it.
	Recreated struct{}
	// LoggedAuthError is a workload's own word that it gets 401, or cannot verify a certificate.
	LoggedAuthError struct {
		Component string
		Reason    Reason
	}
	// NotRestarted is a process that sends a credential that its file no longer holds.
	NotRestarted struct{}
	// TreatedAsAnonymous is a server that takes a client with a credential for anonymous.
	TreatedAsAnonymous struct{ Server string }
	// NoAnonymous is an API server that refuses clients without a credential, as AlwaysAllow makes it do.
	NoAnonymous struct{}
	// TokenRejected is a service account token of the exporter's that gets 401.
	TokenRejected struct {
		// Differs is a setting of a refusing server that does not fit the token, if one shows.
		Differs Setting
		// Old is set when a fresh token passes where this one does not.
		Old bool
	}
	// ProxyRejected is an aggregated API that refuses the API server's front-proxy
	// certificate. Trust holds the CAs that it verifies by.
	ProxyRejected struct{ Trust string }
	// Disagreement is a setting that differs among the API servers.
	Disagreement struct{ Setting Setting }
	// ClockSkew says how far our clock is ahead of an API server's.
	ClockSkew struct {
		Skew time.Duration
		// AmongServers is set when the servers' own clocks differ too.
		AmongServers bool
	}
)

// Setting is something that all API servers of a cluster should share.
type Setting string

// The settings, by the targets of their results.
const (
	SettingClientCAs Setting = "client CAs"
	SettingIssuer    Setting = "token issuer"
	SettingKeys      Setting = "token signing keys"
	SettingClock     Setting = "clocks"
)

// Reasons for having no verdict.
type (
	// RequestFailed is a request of the exporter's own that failed.
	RequestFailed struct {
		// Distrusted is the server's certificate, if we could not verify it.
		Distrusted Fingerprint
		// Rejected is set for a 401.
		Rejected bool
		// Authorizer is what the API server said of an authorizer that is down, if that is why.
		Authorizer string
		// Lacks has a user if that is the caller, and the grant would end the failure.
		Lacks Grant
	}
	// NoResponse is a component's login that got no answer from Server.
	NoResponse struct {
		Server string
		// Everywhere is set when no other API server answered either.
		Everywhere bool
	}
	// APIUnavailable is something that we may have missed for want of the Kubernetes API.
	APIUnavailable struct{}
	// WorkloadRemoved is a fault that was never seen repaired, of a workload that has just gone.
	WorkloadRemoved struct{}
	// Overdue is a check that has not finished in time.
	Overdue struct{ Check string }
	// Panicked is a bug of the exporter's, which ended a check or the diagnosis.
	Panicked struct{ Stack string }

	// Unchecked is a question that was not put, because of a fault in Source.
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

// Faults is shorthand for a result's list.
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
