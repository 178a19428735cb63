package report

// The names of checks, as results and metrics carry them.
const (
	CheckDiscovery   = "discovery"
	CheckDiagnosis   = "diagnosis"
	CheckConfig      = "config"
	CheckPermission  = "permission"
	CheckCredential  = "credential"
	CheckCertificate = "certificate"
	CheckChain       = "chain"
	CheckServed      = "served"
	CheckRequired    = "required"
	CheckBinding     = "binding"
	CheckEvent       = "event"
	CheckRefusal     = "refusal"
	CheckOpenShift   = "openshift"
	CheckAPIServer   = "apiserver"
	CheckCSR         = "csr"
	CheckWebhook     = "webhook"
	CheckAPIService  = "apiservice"
	CheckJoin        = "join"
	CheckSecret      = "secret"
	CheckIdentityMap = "identitymap"
)

// The names of checks that run only for the certificates command and for --valid-for.
const (
	CheckCaller = "caller"
	CheckAgents = "agents"
)

// The names of checks that appear only in the reports of explain, diff and preflight.
const (
	CheckLog      = "log"
	CheckGrant    = "grant"
	CheckTrust    = "trust"
	CheckCoverage = "coverage"
	CheckUpgrade  = "upgrade"
)

// NoComponent is the component of a result about an RBAC object that belongs to no one component.
const NoComponent = "rbac"

// TargetAuthorizers is the target of the cause of denials that the RBAC objects allow.
const TargetAuthorizers = "authorizers"
