package compare

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube/watch"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// world is a cluster as it is, or as it would be.
type world struct {
	*cluster.View
	plan *plan.Plan
}

// has reports whether an object of a kind that the view keeps exists.
func has(w cluster.Objects, id manifest.ID) bool {
	switch ref := (rbac.Ref{Namespace: id.Namespace, Name: id.Name}); {
	case id == roleID(ref):
		return w.Policy.Role(ref) != nil
	case id == bindingID(ref):
		return w.Policy.Binding(ref) != nil
	case id.Kind == manifest.ServiceAccount:
		return w.Accounts[ref] != nil
	}
	return slices.ContainsFunc(w.Workloads, func(workload *kube.Workload) bool { return workloadID(workload) == id })
}

// with returns w after an edit.
func with(w cluster.Objects, e edit) cluster.Objects {
	roles, bindings := w.Policy.Objects()
	accounts, workloads := maps.Clone(w.Accounts), map[manifest.ID]*kube.Workload{}
	for _, workload := range w.Workloads {
		workloads[workloadID(workload)] = workload
	}
	gone := map[string]bool{}
	for id, o := range e.removed {
		switch ref := (rbac.Ref{Namespace: id.Namespace, Name: id.Name}); {
		case o.Role != nil:
			delete(roles, ref)
		case o.Binding != nil:
			delete(bindings, ref)
		case id.Kind == manifest.ServiceAccount:
			delete(accounts, ref)
		case id.Kind == manifest.Namespace:
			gone[id.Name] = true
		}
		delete(workloads, id)
	}
	for id, o := range e.put {
		switch ref := (rbac.Ref{Namespace: id.Namespace, Name: id.Name}); {
		case o.Role != nil:
			roles[ref] = o.Role
		case o.Binding != nil:
			bindings[ref] = o.Binding
		case id.Kind == manifest.ServiceAccount:
			accounts[ref] = o.Account
		case o.Workload != nil:
			workload := *o.Workload
			workload.Created = math.MaxInt64 // A new install sorts last, so that an older one keeps the component's name.
			if old := workloads[id]; old != nil {
				workload.Created = old.Created
			}
			workloads[id] = &workload
		}
	}
	// Deleting a namespace deletes all that is in it.
	maps.DeleteFunc(roles, func(ref rbac.Ref, _ *rbac.Role) bool { return gone[ref.Namespace] })
	maps.DeleteFunc(bindings, func(ref rbac.Ref, _ *rbac.Binding) bool { return gone[ref.Namespace] })
	maps.DeleteFunc(accounts, func(ref rbac.Ref, _ *kube.Account) bool { return gone[ref.Namespace] })
	maps.DeleteFunc(workloads, func(id manifest.ID, _ *kube.Workload) bool { return gone[id.Namespace] && e.put[id] == nil })
	return cluster.Objects{
		Namespaces: w.Namespaces,
		Policy:     rbac.NewPolicy(slices.Collect(maps.Values(roles)), slices.Collect(maps.Values(bindings))).Filled(),
		Inventory: &watch.Inventory{Accounts: accounts, Workloads: slices.SortedFunc(maps.Values(workloads), func(a, b *kube.Workload) int {
			return cmp.Or(cmp.Compare(a.Created, b.Created), cmp.Compare(a.String(), b.String()))
		})},
	}
}

func workloadID(w *kube.Workload) manifest.ID {
	return manifest.ID{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}
}

func roleID(ref rbac.Ref) manifest.ID {
	id := manifest.ID{Kind: "Role", Namespace: ref.Namespace, Name: ref.Name}
	if ref.Namespace == "" {
		id.Kind = "ClusterRole"
	}
	return id
}

func bindingID(ref rbac.Ref) manifest.ID {
	id := roleID(ref)
	id.Kind += "Binding"
	return id
}

func accountID(user string) manifest.ID {
	namespace, name, _ := rbac.Subject{User: user}.ServiceAccount()
	return manifest.ID{Kind: manifest.ServiceAccount, Namespace: namespace, Name: name}
}
