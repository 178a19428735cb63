package report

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
	// Refused means that the audit log, or a vouched workload itself, says that it is refused.
	Refused
	// Guessed means that names look alike, or that a tenant could have chosen the request.
	Guessed
)

// HowToVouch is advice for a problem that has no command because nobody vouches for its workload.
const HowToVouch = "If the workload is part of the platform, list it under workloads.watch in the configuration."
