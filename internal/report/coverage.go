package report

// Coverage says which of a cluster's workloads are watched, and how deeply.
type Coverage struct {
	// Workloads counts all workloads, watched or not.
	Workloads int       `json:"workloads"`
	Watched   []Watched `json:"watched"`
}

// Watched is a watched workload, with the component name that its results carry.
type Watched struct {
	Workload  string `json:"workload"`
	Component string `json:"component"`
	Depth     Depth  `json:"depth"`
	// Why is a clause that says why the workload is watched.
	Why string `json:"why"`
	// User is the user name of the workload's service account.
	User string `json:"-"`
}

// Depth is how much is known about what a workload needs. Each depth includes the checks of those after it.
type Depth string

// The depths.
const (
	// DepthProfile means that a profile lists the workload's requests.
	DepthProfile Depth = "profile"
	// DepthHistory means that the workload's permissions are compared with those that it had before.
	DepthHistory Depth = "history"
	// DepthBindings means that the workload's bindings and its release's roles must match each other.
	DepthBindings Depth = "bindings"
	// DepthAccount means that only the workload's service account must exist, because the workload logs in
	// with a kubeconfig that the exporter cannot read.
	DepthAccount Depth = "account"
)

// Depths lists every depth, the deepest first.
func Depths() []Depth { return []Depth{DepthProfile, DepthHistory, DepthBindings, DepthAccount} }

// Count returns how many workloads are watched to a depth.
func (c *Coverage) Count(depth Depth) (n int) {
	for _, w := range c.Watched {
		if w.Depth == depth {
			n++
		}
	}
	return n
}
