package rbacwatch

import (
	"fmt"
	"reflect"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	var e entry
	switch o := object.(type) {
	case *stripped:
		e = o.entry
	case *rbacv1.ClusterRole:
		e.role = rbac.NewRole(o, o.Rules, o.AggregationRule)
	case *rbacv1.Role:
		e.role = rbac.NewRole(o, o.Rules, nil)
	case *rbacv1.ClusterRoleBinding:
		e.binding = rbac.NewBinding(o, o.RoleRef, o.Subjects)
	case *rbacv1.RoleBinding:
		e.binding = rbac.NewBinding(o, o.RoleRef, o.Subjects)
	default:
		return rbac.Ref{}, e, fmt.Errorf("%T is not an RBAC object", object)
	}
	if e.role != nil {
		return e.role.Ref, e, nil
	}
	return e.binding.Ref, e, nil
}

// stripped stands for an object in a list, so that no page is held whole.
type stripped struct {
	metav1.TypeMeta
	entry
}

func (s *stripped) DeepCopyObject() runtime.Object { return s }

// store holds the objects of one kind. It is a cache.ReflectorStore.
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

// strip returns the entry that is held already, if it is equal, so that listing
// again does not hold every rule twice.
func (s *store) strip(object runtime.Object) (*stripped, error) {
	ref, e, err := newEntry(object)
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	if held := s.entries[ref]; reflect.DeepEqual(held, e) {
		e = held
	}
	return &stripped{entry: e}, err
}

// remember keeps a role that is about to go, as evidence of what its bindings granted.
func (s *store) remember(ref rbac.Ref) {
	if role := s.entries[ref].role; role != nil {
		s.watcher.departed[ref] = role
	}
}

func (s *store) Resync() error { return nil }
