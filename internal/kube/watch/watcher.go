// Package watch keeps a current copy of the cluster's roles, bindings, workloads,
// accounts and namespaces, stripped to what is in use, and says when it changes.
// It is in the client layer, and may import only that and the model and base layers.
package watch

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// Watcher keeps the objects up to date. It is safe for concurrent use. Call either Run or Load.
type Watcher struct {
	client    *kube.Client
	logger    *slog.Logger
	described func(image string) bool
	notifier  *notifier

	// Each group's lock guards the fields that follow it.
	rbac   *group
	policy *rbac.Policy

	workloads *group
	inventory *Inventory

	namespaces *group
}

// Inventory is a cluster's workloads and accounts at one moment. It is never changed.
type Inventory struct {
	// Workloads are sorted by age, the oldest first.
	Workloads []*kube.Workload
	Accounts  map[rbac.Ref]*kube.Account
}

// Namespace is what is kept of a namespace.
type Namespace struct {
	UID         string
	Terminating bool
}

// HasAccount reports whether the service account of a user name exists.
func (i *Inventory) HasAccount(user string) bool { return i.Account(user) != nil }

// Account returns the service account of a user name, or nil.
func (i *Inventory) Account(user string) *kube.Account {
	namespace, name, _ := rbac.Subject{User: user}.ServiceAccount()
	return i.Accounts[rbac.Ref{Namespace: namespace, Name: name}]
}

// New returns a watcher that has read nothing yet. It keeps a workload's pod template only if described is
// true for one of its images.
func New(client *kube.Client, described func(image string) bool, logger *slog.Logger) *Watcher {
	w := &Watcher{client: client, logger: logger, described: described, notifier: newNotifier()}
	w.rbac, w.workloads = w.newGroup("RBAC", rbacKinds()), w.newGroup("workloads", workloadKinds())
	w.namespaces = w.newGroup("namespaces", namespaceKinds())
	return w
}

// Run watches the cluster until ctx ends. It recovers within about an interval after a failure ends.
func (w *Watcher) Run(ctx context.Context, interval time.Duration) {
	var running sync.WaitGroup
	for _, s := range slices.Concat(w.rbac.stores, w.workloads.stores, w.namespaces.stores) {
		running.Go(func() { s.follow(ctx, interval) })
	}
	w.notifier.run(ctx)
	running.Wait()
}

// Load reads everything once. Policy, Inventory and Namespaces return its errors too.
func (w *Watcher) Load(ctx context.Context) error {
	var all errgroup.Group
	for _, g := range []*group{w.rbac, w.workloads, w.namespaces} {
		all.Go(func() error { return g.load(ctx) })
	}
	return all.Wait()
}

// ReloadWorkloads lists the workloads again. Call it when the answers of described have changed.
func (w *Watcher) ReloadWorkloads(ctx context.Context) error { return w.workloads.load(ctx) }

// Policy returns the current policy, or the *kube.RequestError that keeps it from being read. It waits a
// limited time for the first attempt to read it.
func (w *Watcher) Policy(ctx context.Context) (policy *rbac.Policy, err error) {
	err = w.rbac.read(ctx, kube.RequestTimeout, func(changed bool) {
		if changed {
			w.policy = w.buildPolicy()
		}
		policy = w.policy
	})
	return policy, err
}

// Inventory is like Policy for the workloads and accounts. It waits longer, since they take longer to list.
func (w *Watcher) Inventory(ctx context.Context) (inventory *Inventory, err error) {
	err = w.workloads.read(ctx, 3*kube.RequestTimeout, func(changed bool) {
		if changed {
			w.inventory = w.buildInventory()
		}
		inventory = w.inventory
	})
	return inventory, err
}

// Namespaces is like Policy for the namespaces, which it returns by name.
func (w *Watcher) Namespaces(ctx context.Context) (namespaces map[string]Namespace, err error) {
	err = w.namespaces.read(ctx, kube.RequestTimeout, func(bool) {
		namespaces = map[string]Namespace{}
		for ref, e := range w.namespaces.stores[0].entries {
			namespaces[ref.Name] = *e.namespace
		}
	})
	return namespaces, err
}

// Changed receives when objects change, become unreadable, or become readable again. One more signal follows
// the last change, because the API server's authorizer may learn of it later than the watcher.
func (w *Watcher) Changed() <-chan struct{} { return w.notifier.settled }

// Settling reports whether a signal is still due for a change that
// Policy already shows.
func (w *Watcher) Settling() bool { return w.notifier.isDue() }

func (w *Watcher) buildPolicy() *rbac.Policy {
	var roles []*rbac.Role
	var bindings []*rbac.Binding
	for _, s := range w.rbac.stores {
		for _, e := range s.entries {
			if e.role != nil {
				roles = append(roles, e.role)
			} else {
				bindings = append(bindings, e.binding)
			}
		}
	}
	return rbac.NewPolicy(roles, bindings)
}

func (w *Watcher) buildInventory() *Inventory {
	inventory := &Inventory{Accounts: map[rbac.Ref]*kube.Account{}}
	for _, s := range w.workloads.stores {
		for ref, e := range s.entries {
			if e.workload != nil {
				inventory.Workloads = append(inventory.Workloads, e.workload)
			} else {
				inventory.Accounts[ref] = e.account
			}
		}
	}
	slices.SortFunc(inventory.Workloads, func(a, b *kube.Workload) int {
		return cmp.Or(cmp.Compare(a.Created, b.Created), cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return inventory
}
