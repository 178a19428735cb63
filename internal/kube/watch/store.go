package watch

import (
	"maps"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// kind is a resource, with empty values of its object and list types.
type kind struct {
	resource schema.GroupVersionResource
	object   runtime.Object
	list     kube.List
	// pageSize is lower for workloads, which are ten times the size of a role.
	pageSize int64
}

func rbacKinds() []kind {
	in := rbacv1.SchemeGroupVersion.WithResource
	return []kind{
		{in("clusterrolebindings"), &rbacv1.ClusterRoleBinding{}, &rbacv1.ClusterRoleBindingList{}, 500},
		{in("clusterroles"), &rbacv1.ClusterRole{}, &rbacv1.ClusterRoleList{}, 500},
		{in("rolebindings"), &rbacv1.RoleBinding{}, &rbacv1.RoleBindingList{}, 500},
		{in("roles"), &rbacv1.Role{}, &rbacv1.RoleList{}, 500},
	}
}

func workloadKinds() []kind {
	apps, core := appsv1.SchemeGroupVersion.WithResource, corev1.SchemeGroupVersion.WithResource
	return []kind{
		{apps("deployments"), &appsv1.Deployment{}, &appsv1.DeploymentList{}, 100},
		{apps("daemonsets"), &appsv1.DaemonSet{}, &appsv1.DaemonSetList{}, 100},
		{apps("statefulsets"), &appsv1.StatefulSet{}, &appsv1.StatefulSetList{}, 100},
		{batchv1.SchemeGroupVersion.WithResource("cronjobs"), &batchv1.CronJob{}, &batchv1.CronJobList{}, 100},
		{core("serviceaccounts"), &corev1.ServiceAccount{}, &corev1.ServiceAccountList{}, 500},
	}
}

func namespaceKinds() []kind {
	core := corev1.SchemeGroupVersion.WithResource
	return []kind{{core("namespaces"), &corev1.Namespace{}, &corev1.NamespaceList{}, 500}}
}

// entry is all that is kept of an object.
type entry struct {
	role      *rbac.Role
	binding   *rbac.Binding
	workload  *kube.Workload
	account   *kube.Account
	namespace *Namespace
}

// stripped replaces an object in a list, so that no full page stays in memory.
type stripped struct {
	metav1.TypeMeta
	ref rbac.Ref
	entry
}

func (s *stripped) DeepCopyObject() runtime.Object { return s }

// store holds the objects of one kind. It is a cache.ReflectorStore.
type store struct {
	kind
	group *group

	// entries is nil until the first list.
	entries map[rbac.Ref]entry
	// The errors are kept apart so that a list that works does not hide a
	// watch that never does.
	listErr, watchErr error
}

// strip reduces an object to its entry. It reuses an equal entry that the store already holds, so that a new
// list does not double the memory in use.
func (s *store) strip(object any) *stripped {
	if kept, ok := object.(*stripped); ok {
		return kept
	}
	meta := object.(metav1.Object)
	kept := &stripped{ref: rbac.Ref{Namespace: meta.GetNamespace(), Name: meta.GetName()}}
	switch o := object.(type) {
	case *rbacv1.ClusterRole:
		kept.role = rbac.NewRole(o, o.Rules, o.AggregationRule)
	case *rbacv1.Role:
		kept.role = rbac.NewRole(o, o.Rules, nil)
	case *rbacv1.ClusterRoleBinding:
		kept.binding = rbac.NewBinding(o, o.RoleRef, o.Subjects)
	case *rbacv1.RoleBinding:
		kept.binding = rbac.NewBinding(o, o.RoleRef, o.Subjects)
	case *corev1.Namespace:
		kept.namespace = &Namespace{UID: string(o.UID), Terminating: o.DeletionTimestamp != nil}
	case *corev1.ServiceAccount:
		kept.account = kube.AccountOf(o)
	case runtime.Object:
		kept.workload = kube.WorkloadOf(o, s.group.watcher.described)
	}
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	if held := s.entries[kept.ref]; reflect.DeepEqual(held, kept.entry) {
		kept.entry = held
	}
	return kept
}

func (s *store) Add(object any) error { return s.Update(object) }

func (s *store) Update(object any) error {
	kept := s.strip(object)
	s.group.update(func() bool {
		held, known := s.entries[kept.ref]
		s.entries[kept.ref] = kept.entry
		return !known || held != kept.entry
	})
	return nil
}

func (s *store) Delete(object any) error {
	ref := s.strip(object).ref
	s.group.update(func() bool {
		delete(s.entries, ref)
		return true
	})
	return nil
}

func (s *store) Replace(objects []any, _ string) error {
	entries := make(map[rbac.Ref]entry, len(objects))
	for _, object := range objects {
		kept := s.strip(object)
		entries[kept.ref] = kept.entry
	}
	s.group.update(func() bool {
		s.listErr = nil
		if s.entries != nil && maps.Equal(s.entries, entries) {
			return false
		}
		s.entries = entries
		return true
	})
	return nil
}

func (s *store) Resync() error { return nil }

// isUnserved reports whether err means that the server does not serve this kind, as servers before 1.21 do not
// serve batch/v1 CronJobs. A proxy's 404 does not count.
func (s *store) isUnserved(err error) bool {
	return s.resource.Group == batchv1.GroupName && apierrors.IsNotFound(err) &&
		!apierrors.IsUnexpectedServerError(err)
}
