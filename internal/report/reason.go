package report

// Reason says why a result is not OK. The list is closed: alerts match on it,
// so a reason is never renamed. Each comment is its entry in the manual.
type Reason string

// Reasons about access.
const (
	// ReasonDenied means that the API server refuses a request that must be allowed.
	ReasonDenied Reason = "denied"
	// ReasonAllowed means that the API server allows a request that must be refused.
	ReasonAllowed Reason = "allowed"
	// ReasonAllowsEverything means that the authorizer lets anyone do anything.
	ReasonAllowsEverything Reason = "allows_everything"
	// ReasonRoleMissing means that a binding names a role that does not exist.
	ReasonRoleMissing Reason = "role_missing"
	// ReasonImmutable means that manifests would change a binding's roleRef, which the API server refuses.
	ReasonImmutable Reason = "immutable"
	// ReasonNotAdmitted means that the authorizer allows a request, and admission keeps refusing it.
	ReasonNotAdmitted Reason = "not_admitted"
	// ReasonUnauthenticated means that the API server answers a credential with 401.
	ReasonUnauthenticated Reason = "unauthenticated"
	// ReasonAnonymous means that the API server sees no credential where there should be one.
	ReasonAnonymous Reason = "anonymous"
	// ReasonWrongIdentity means that a credential names another user or group than its component needs.
	ReasonWrongIdentity Reason = "wrong_identity"
)

// Reasons about certificates and tokens.
const (
	// ReasonExpiring means that a certificate or token is close to its expiry.
	ReasonExpiring Reason = "expiring"
	// ReasonExpired means that a certificate or token has expired.
	ReasonExpired Reason = "expired"
	// ReasonNotYetValid means that a certificate or token starts in the future.
	ReasonNotYetValid Reason = "not_yet_valid"
	// ReasonUnknownAuthority means that no trusted CA signed a certificate.
	ReasonUnknownAuthority Reason = "unknown_authority"
	// ReasonWrongUsage means that a certificate's key usage or constraints forbid the use that it is put to.
	ReasonWrongUsage Reason = "wrong_usage"
	// ReasonNameMismatch means that a certificate lacks a name that its peers expect.
	ReasonNameMismatch Reason = "name_mismatch"
	// ReasonKeyMismatch means that a certificate does not belong to its private key.
	ReasonKeyMismatch Reason = "key_mismatch"
	// ReasonStaleToken means that a pod goes on sending a token that the kubelet has replaced.
	ReasonStaleToken Reason = "stale_token"
	// ReasonNotReloaded means that a server or client still uses a credential that its file no longer holds.
	ReasonNotReloaded Reason = "not_reloaded"
	// ReasonClockSkew means that two clocks differ by enough to make fresh credentials look invalid.
	ReasonClockSkew Reason = "clock_skew"
	// ReasonServersDisagree means that the API servers of one cluster differ in whom they trust.
	ReasonServersDisagree Reason = "servers_disagree"
	// ReasonPending means that a kubelet's certificate request is neither approved nor denied in time.
	ReasonPending Reason = "pending"
	// ReasonNotIssued means that a kubelet's certificate request is approved, and no certificate follows.
	ReasonNotIssued Reason = "not_issued"
)

// Reasons about files and objects.
const (
	// ReasonMissing means that a file, object or key does not exist.
	ReasonMissing Reason = "missing"
	// ReasonMisspelt means that the configuration names something that the cluster does not have, and the
	// cluster has something with a very similar name.
	ReasonMisspelt Reason = "misspelt"
	// ReasonEmpty means that a file or key exists and holds nothing.
	ReasonEmpty Reason = "empty"
	// ReasonMalformed means that content cannot be parsed, in whole or in part.
	ReasonMalformed Reason = "malformed"
	// ReasonUnreadable means that a file may not be read, or is not a regular file.
	ReasonUnreadable Reason = "unreadable"
	// ReasonTooLarge means that input is past a documented limit.
	ReasonTooLarge Reason = "too_large"
)

// Reasons for having no answer.
const (
	// ReasonUnreachable means that no connection to a server could be made or kept.
	ReasonUnreachable Reason = "unreachable"
	// ReasonTimeout means that a server did not answer in time.
	ReasonTimeout Reason = "timeout"
	// ReasonThrottled means that the API server answered 429, or --kube.qps held the request back.
	ReasonThrottled Reason = "throttled"
	// ReasonServerError means that a server answered with an error, or with an invalid response.
	ReasonServerError Reason = "server_error"
	// ReasonNotReady means that a refusal came from an API server that is not ready, so it proves nothing.
	ReasonNotReady Reason = "not_ready"
	// ReasonStale means that a check has not finished for three of its intervals.
	ReasonStale Reason = "stale"
	// ReasonInternalError means that a bug in the exporter ended a check. The exporter's log has the stack trace.
	ReasonInternalError Reason = "internal_error"
	// ReasonNotVisible means that the exporter cannot read what it needs for the check.
	ReasonNotVisible Reason = "not_visible"
	// ReasonUnknownVersion means that the API server is of a version whose stock policy the exporter does not know.
	ReasonUnknownVersion Reason = "unknown_version"
	// ReasonExecPlugin means that a kubeconfig gets its credential from a plugin. Either it is a host's
	// kubeconfig, whose plugin is never run, or the exporter's own plugin has failed.
	ReasonExecPlugin Reason = "exec_plugin"
)

// Reasons lists every reason.
func Reasons() []Reason {
	return []Reason{
		ReasonDenied, ReasonAllowed, ReasonAllowsEverything, ReasonRoleMissing, ReasonImmutable, ReasonNotAdmitted,
		ReasonUnauthenticated, ReasonAnonymous, ReasonWrongIdentity,
		ReasonExpiring, ReasonExpired, ReasonNotYetValid, ReasonUnknownAuthority,
		ReasonWrongUsage, ReasonNameMismatch, ReasonKeyMismatch, ReasonStaleToken, ReasonNotReloaded, ReasonClockSkew,
		ReasonServersDisagree,
		ReasonPending, ReasonNotIssued,
		ReasonMissing, ReasonMisspelt, ReasonEmpty, ReasonMalformed, ReasonUnreadable,
		ReasonTooLarge,
		ReasonUnreachable, ReasonTimeout, ReasonThrottled, ReasonServerError,
		ReasonNotReady, ReasonStale, ReasonInternalError, ReasonNotVisible, ReasonUnknownVersion, ReasonExecPlugin,
	}
}

// IsOfRBAC reports whether a problem with this reason is fixed by changing a role or a binding.
func (r Reason) IsOfRBAC() bool { return r == ReasonDenied || r == ReasonRoleMissing }
