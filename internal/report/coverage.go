package report

// Coverage says which of a cluster's workloads are watched, and how deeply.
type Coverage struct {
	// Workloads counts them all, watched or not.
	Workloads int       `json:"workloads"`
	Watched   []Watched `json:"watched"`
}

// Watched is a workload, with the component that its results go by.
type Watched struct {
	Workload  string `json:"workload"`
	Component string `json:"component"`
	Depth     Depth  `json:"depth"`
	// Why says on whose word, for people.
	Why string `json:"why"`
	// User is its account.
	User string `json:"-"`
}

// Depth is how much is known of what a workload needs. Each includes those below it.
type Depth string

// The depths.
const (
	// DepthProfile means that a profile names its requests.
	DepthProfile Depth = "profile"
	// DepthHistory means that it is held to what it could do before.
	DepthHistory Depth = "history"
	// DepthBindings means that its bindings and its release's roles must fit.
	DepthBindings Depth = "bindings"
	// DepthAccount means that its account must exist. It logs in with a kubeconfig that cannot be seen.
	DepthAccount Depth = "account"
)

// Depths lists them, the deepest first.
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
