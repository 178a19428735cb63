package rbacwatch

import (
	"fmt"
	"reflect"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// kind is one of the four kinds of RBAC object, with empty values of its types.
type kind struct {
	resource     string
	object, list runtime.Object
}

func kinds() []kind {
	return []kind{
		{"clusterrolebindings", &rbacv1.ClusterRoleBinding{}, &rbacv1.ClusterRoleBindingList{}},
		{"clusterroles", &rbacv1.ClusterRole{}, &rbacv1.ClusterRoleList{}},
		{"rolebindings", &rbacv1.RoleBinding{}, &rbacv1.RoleBindingList{}},
		{"roles", &rbacv1.Role{}, &rbacv1.RoleList{}},
	}
}

// entry is all that is kept of an object: a role or a binding.
type entry struct {
	role    *rbac.Role
	binding *rbac.Binding
}

func newEntry(object any) (rbac.Ref, entry, error) {
	switch o := object.(type) {
	case *rbacv1.ClusterRole:
		ref := rbac.Ref{Name: o.Name}
		return ref, entry{role: &rbac.Role{Ref: ref, Rules: o.Rules, Aggregated: o.AggregationRule != nil}}, nil
	case *rbacv1.Role:
		ref := rbac.Ref{Namespace: o.Namespace, Name: o.Name}
		return ref, entry{role: &rbac.Role{Ref: ref, Rules: o.Rules}}, nil
	case *rbacv1.ClusterRoleBinding:
		ref := rbac.Ref{Name: o.Name}
		return ref, entry{binding: rbac.NewBinding(ref, o.RoleRef, o.Subjects)}, nil
	case *rbacv1.RoleBinding:
		ref := rbac.Ref{Namespace: o.Namespace, Name: o.Name}
		return ref, entry{binding: rbac.NewBinding(ref, o.RoleRef, o.Subjects)}, nil
	default:
		return rbac.Ref{}, entry{}, fmt.Errorf("%T is not an RBAC object", object)
	}
}

// store holds the objects of one kind. It is a cache.ReflectorStore that passes
// over changes to labels and annotations.
type store struct {
	kind
	client  *kube.Client
	watcher *Watcher

	// entries is nil until the first list.
	entries map[rbac.Ref]entry
	// The errors are kept apart so that a list that works does not hide a
	// watch that never does.
	listErr, watchErr error
}

func (s *store) Add(object any) error { return s.Update(object) }

func (s *store) Update(object any) error {
	ref, e, err := newEntry(object)
	if err != nil {
		return err
	}
	s.watcher.update(func() bool {
		if reflect.DeepEqual(s.entries[ref], e) {
			return false
		}
		s.entries[ref] = e
		return true
	})
	return nil
}

func (s *store) Delete(object any) error {
	ref, _, err := newEntry(object)
	if err != nil {
		return err
	}
	s.watcher.update(func() bool {
		s.remember(ref)
		delete(s.entries, ref)
		return true
	})
	return nil
}

func (s *store) Replace(objects []any, _ string) error {
	entries := make(map[rbac.Ref]entry, len(objects))
	for _, object := range objects {
		ref, e, err := newEntry(object)
		if err != nil {
			return err
		}
		entries[ref] = e
	}
	s.watcher.update(func() bool {
		s.listErr = nil
		if reflect.DeepEqual(s.entries, entries) {
			return false
		}
		for ref := range s.entries {
			if _, kept := entries[ref]; !kept {
				s.remember(ref)
			}
		}
		s.entries = entries
		return true
	})
	return nil
}

// shared returns the copy of a role's rules that is held already, if there is
// one, so that listing again does not hold every rule twice.
func (s *store) shared(ref rbac.Ref, rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	if held := s.entries[ref].role; held != nil && reflect.DeepEqual(held.Rules, rules) {
		return held.Rules
	}
	return rules
}

// remember keeps a role that is about to go, as evidence of what its bindings granted.
func (s *store) remember(ref rbac.Ref) {
	if role := s.entries[ref].role; role != nil {
		s.watcher.departed[ref] = role
	}
}

func (s *store) Resync() error { return nil }
