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

// The names of checks that only certificates and --valid-for add.
const (
	CheckCaller = "caller"
	CheckAgents = "agents"
)

// The names of checks that only explain, diff and preflight make.
const (
	CheckLog      = "log"
	CheckGrant    = "grant"
	CheckTrust    = "trust"
	CheckCoverage = "coverage"
	CheckUpgrade  = "upgrade"
)

// NoComponent is the component of a result about an RBAC object that is no component's own.
const NoComponent = "rbac"
