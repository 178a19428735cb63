package report

import (
	"cmp"
	"time"
)

// Findings is what one run of a check returns. An observation that could not be made is left out, because
// metrics express "unknown" by an absent series.
type Findings struct {
	Results     []Result
	Permissions []Permission
	Bindings    []Bindings
	Identities  []Identity
	Credentials []Credential
	// Certificates are shared between runs and reports, since a host may have thousands.
	Certificates []*Certificate
	Chains       []Chain
	Tokens       []Token
	// OnNodes are the certificates and tokens that the node agents report.
	OnNodes []Expiry `json:"-"`
	// Authorities are the CAs that share a bundle with another.
	Authorities []Authority
	// Dependents add to the lists of Authorities, and NotCounted says what may be missing from them.
	Dependents []Authority
	NotCounted []string
	// ClientCAs are the names of the CAs that every API server advertises.
	ClientCAs     []string
	Clocks        []Clock
	RequestCounts []RequestCount
	// Audited counts the lines of the audit log, and is nil without one.
	Audited map[AuditCount]int `json:"-"`
	// Coverage is nil where the workloads are not known.
	Coverage        *Coverage
	StoppedAccounts []StoppedAccount `json:"-"`
	// History describes where the history was read from. It is empty in the node scope.
	History string `json:"-"`
}

// StoppedAccount is a watched account whose workloads are all deleted or scaled to zero.
type StoppedAccount struct {
	User  string
	Since time.Time
	// Uninstalled is set if the account, or else its roles and bindings, are gone too.
	Uninstalled bool
}

// Add appends other's results and observations to f.
func (f *Findings) Add(other Findings) {
	f.Results = append(f.Results, other.Results...)
	f.Permissions = append(f.Permissions, other.Permissions...)
	f.ClientCAs = append(f.ClientCAs, other.ClientCAs...)
	f.Bindings = append(f.Bindings, other.Bindings...)
	f.Identities = append(f.Identities, other.Identities...)
	f.Credentials = append(f.Credentials, other.Credentials...)
	f.Certificates = append(f.Certificates, other.Certificates...)
	f.Chains = append(f.Chains, other.Chains...)
	f.Authorities = append(f.Authorities, other.Authorities...)
	f.Dependents = append(f.Dependents, other.Dependents...)
	f.NotCounted = append(f.NotCounted, other.NotCounted...)
	f.Tokens = append(f.Tokens, other.Tokens...)
	f.OnNodes = append(f.OnNodes, other.OnNodes...)
	f.Coverage, f.History = cmp.Or(other.Coverage, f.Coverage), cmp.Or(other.History, f.History)
	f.StoppedAccounts = append(f.StoppedAccounts, other.StoppedAccounts...)
	if other.Audited != nil {
		f.Audited = other.Audited
	}
	f.Clocks = append(f.Clocks, other.Clocks...)
	f.RequestCounts = append(f.RequestCounts, other.RequestCounts...)
}

// Permission is the API server's answer to a review.
type Permission struct {
	Component string
	Request   Request
	Allowed   bool
	// Forbidden is set when the healthy answer is a refusal.
	Forbidden bool
}

// Grant is the permission that would fix the denial at Key. It is for User or, if User is empty, for the
// first of Groups.
type Grant struct {
	Key     Key      `json:"denial"`
	User    string   `json:"user,omitempty"`
	Groups  []string `json:"groups,omitempty"`
	Request Request  `json:"request"`
	// NoCommand says why the grant may only be shown for review. It is empty if the grant may be applied.
	NoCommand string `json:"-"`
}

// Bindings counts the cluster's bindings whose role does not exist.
type Bindings struct {
	Broken int
}

// Method is a way to ask the API server what an identity may do.
type Method string

// The methods. MethodAuto is a setting, never an observation.
const (
	MethodAuto        Method = "auto"
	MethodCredential  Method = "credential"
	MethodImpersonate Method = "impersonate"
	MethodSubject     Method = "subject"
)

// Identity records as whom, and how, a component was reviewed.
type Identity struct {
	Component string
	User      string
	Method    Method
}

// Credential records whether the API server accepts a component's credential.
type Credential struct {
	// Key identifies the result about the credential, and Source is where the credential is kept.
	Key
	Source   string
	Accepted bool
}

// Certificate describes the certificate at Index, counted from 0, in Source.
type Certificate struct {
	Component string
	Source    string
	Index     int
	SubjectCN string
	IssuerCN  string
	NotBefore time.Time
	NotAfter  time.Time
	// Lifetime is the verdict on its dates alone, or Skipped if they are not judged.
	Lifetime Status
	Renewer  Renewer
	CertificateID
	// Authority is the SHA-256 of a CA's name and public key, and empty for a leaf.
	Authority string
}

// CertificateID is how the API server's log names a certificate: the serial in
// decimal, and the key IDs, which may be empty, as OpenSSL prints them.
type CertificateID struct {
	Serial         string `json:"serial"`
	KeyID          string `json:"keyID"`
	AuthorityKeyID string `json:"authorityKeyID"`
}

// Chain records whether the certificate in Source verifies against Trust.
type Chain struct {
	Component string
	Source    string
	Trust     string
	Valid     bool
	// NotAfter is when the best chain expires, or zero if no chain verifies.
	NotAfter time.Time
}

// Authority is a CA that shares a bundle with another, as during a rotation, with everything that is known
// to depend on it. The lists hold sources, sorted.
type Authority struct {
	Subject string `json:"subject"`
	KeyID   string `json:"keyID"`
	// NotBefore distinguishes an old CA from its successor of the same name.
	NotBefore time.Time `json:"notBefore"`
	// Bundles hold this CA together with another.
	Bundles []string `json:"bundles"`
	// Credentials are the certificates that chain to this CA and to no other.
	Credentials []string `json:"credentials"`
	// TrustedAloneBy are the kubeconfigs and CA files that hold no other CA.
	TrustedAloneBy []string `json:"trustedAloneBy"`
	// NotCounted describes what else may depend on this CA, but could not be read or matched to a CA.
	NotCounted []string `json:"notCounted,omitempty"`
}

// Clock records how far this host's clock is ahead of the API server's.
type Clock struct {
	Skew time.Duration
}

// RequestCount counts the certificate signing requests of one signer and state.
type RequestCount struct {
	Signer string
	State  string
	Count  int
	// Oldest is when the first was made, or zero when there is none.
	Oldest time.Time
}

// AuditCount is a kind of line in the audit log.
type AuditCount struct {
	Outcome string
	// Followed is set for lines that are tracked because they may become a problem.
	Followed bool
}

// Token records when the token in Source expires.
type Token struct {
	Component string
	Source    string
	// Expires is zero for a token that states no expiry.
	Expires         time.Time
	Subject, Issuer string
	// Lifetime is the verdict on its dates alone.
	Lifetime Status
	Renewer  Renewer
}
