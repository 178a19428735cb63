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

// plannedView is a present or predicted view, with the plan for it.
type plannedView struct {
	*cluster.View
	plan *plan.Plan
}

// exists reports whether the view has an object.
func exists(objects cluster.Objects, id manifest.ID) bool {
	switch ref := refOf(id); {
	case id == roleID(ref):
		return objects.Policy.Role(ref) != nil
	case id == bindingID(ref):
		return objects.Policy.Binding(ref) != nil
	case id.Kind == manifest.ServiceAccount:
		return objects.Accounts[ref] != nil
	}
	return slices.ContainsFunc(objects.Workloads, func(w *kube.Workload) bool { return workloadID(w) == id })
}

// withEdit returns a copy of objects with e applied.
func withEdit(objects cluster.Objects, e edit) cluster.Objects {
	roles, bindings := objects.Policy.Objects()
	accounts, workloads := maps.Clone(objects.Accounts), map[manifest.ID]*kube.Workload{}
	for _, workload := range objects.Workloads {
		workloads[workloadID(workload)] = workload
	}
	gone := map[string]bool{}
	for id, o := range e.removed {
		switch ref := refOf(id); {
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
		switch ref := refOf(id); {
		case o.Role != nil:
			roles[ref] = o.Role
		case o.Binding != nil:
			bindings[ref] = o.Binding
		case id.Kind == manifest.ServiceAccount:
			accounts[ref] = o.Account
		case o.Workload != nil:
			workload := *o.Workload
			// A new install sorts last, so that an older install keeps the component's name.
			workload.Created = math.MaxInt64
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
	maps.DeleteFunc(workloads, func(id manifest.ID, _ *kube.Workload) bool {
		return gone[id.Namespace] && e.put[id] == nil
	})
	sorted := slices.SortedFunc(maps.Values(workloads), func(a, b *kube.Workload) int {
		return cmp.Or(cmp.Compare(a.Created, b.Created), cmp.Compare(a.String(), b.String()))
	})
	return cluster.Objects{
		Namespaces: objects.Namespaces,
		Policy:     rbac.NewPolicy(slices.Collect(maps.Values(roles)), slices.Collect(maps.Values(bindings))).Filled(),
		Inventory:  &watch.Inventory{Accounts: accounts, Workloads: sorted},
	}
}

func refOf(id manifest.ID) rbac.Ref { return rbac.Ref{Namespace: id.Namespace, Name: id.Name} }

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
