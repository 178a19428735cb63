package compare

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// edit is what applying manifests does to a cluster.
type edit struct {
	// put will be there as they stand here, and removed will not.
	put, removed map[manifest.ID]*manifest.Object
	// blocked are the hooks that cannot be made, since their objects exist.
	blocked []*manifest.Object
}

// resolve works out the edit as the tool would make it. Offline, it first completes
// Today from the other manifests. Afterwards Applied has just what will stay.
func (c Change) resolve(ctx context.Context) (Change, error) {
	if c.edit != nil {
		return c, nil
	}
	tool, isUpgrade := c.Applied.Tool, c.Replaced.Count > 0 || c.Applied.Revision > 1
	// What the last release left of its hooks is there, and is never removed.
	installed := maps.Clone(c.Replaced.Objects)
	for _, hook := range c.Replaced.Hooks {
		if l := tool.LifecycleOf(hook.Meta); (l.OnInstall || l.OnUpgrade) && !l.Transient {
			installed[hook.ID] = cmp.Or(installed[hook.ID], hook)
		}
	}
	live := &liveMetadata{ctx: ctx, client: c.Client, wanted: sets.KeySet(installed).Union(sets.KeySet(c.Applied.Objects))}
	if c.Client == nil {
		c.Today = with(c.Today, edit{put: merged(c.Today, installed, nil, live)})
		if c.Existing != nil {
			c.Today, live.existing = with(c.Today, edit{put: c.Existing.Objects}), c.Existing.Objects
		}
	}

	e := &edit{put: map[manifest.ID]*manifest.Object{}, removed: map[manifest.ID]*manifest.Object{}}
	for id, o := range c.Applied.Objects {
		if l := tool.LifecycleOf(o.Meta); l.OnInstall && (!l.Untouched || !has(c.Today, id)) {
			e.put[id] = o
		}
	}
	for id, o := range c.Replaced.Objects {
		// Each tool goes by the annotations of the object in the cluster.
		if c.Applied.Objects[id] == nil && !tool.LifecycleOf(*cmp.Or(live.of(id), &o.Meta)).Kept {
			e.removed[id] = o
		}
	}
	e.put = merged(c.Today, e.put, c.Replaced.Objects, live)
	for _, hook := range c.Applied.Hooks {
		e.run(hook, tool.LifecycleOf(hook.Meta), isUpgrade, has(c.Today, hook.ID))
	}

	applied, replaced := *c.Applied, *c.Replaced
	applied.Objects, replaced.Objects = e.put, installed
	c.Applied, c.Replaced, c.edit = &applied, &replaced, e
	return c, live.err
}

// run adds what a hook does.
func (e *edit) run(hook *manifest.Object, l manifest.Lifecycle, isUpgrade, exists bool) {
	isRemoved := e.removed[hook.ID] != nil
	switch {
	case (isUpgrade && !l.OnUpgrade) || (!isUpgrade && !l.OnInstall):
	case exists && !l.Recreated && (l.Early || !isRemoved):
		e.blocked = append(e.blocked, hook)
	case l.Early && e.put[hook.ID] != nil: // The release makes it again.
	case l.Early && isRemoved && !l.Kept: // The release then removes it as its own.
	case l.Transient && exists:
		e.removed[hook.ID] = hook
		delete(e.put, hook.ID)
	case !l.Transient:
		e.put[hook.ID] = hook
		delete(e.removed, hook.ID)
	}
}

// merged returns objects with the fields of the live ones that an apply leaves alone:
// those that the old manifest did not set either.
func merged(today cluster.Objects, objects, old map[manifest.ID]*manifest.Object, live *liveMetadata) map[manifest.ID]*manifest.Object {
	all, policy := maps.Clone(objects), today.Policy
	for id, o := range objects {
		whole, ref, isUnset := *o, rbac.Ref{Namespace: id.Namespace, Name: id.Name}, o.IsPartial && old[id] != nil && old[id].IsPartial
		if b := policy.Binding(ref); o.Binding != nil && b != nil && isUnset {
			whole.Binding = &rbac.Binding{Ref: ref, Meta: o.Binding.Meta, Role: o.Binding.Role, Users: b.Users, Groups: b.Groups}
		} else if role := policy.Role(ref); o.Role != nil && role != nil {
			labels := role.Labels.Map()
			maps.DeleteFunc(labels, func(key, _ string) bool {
				if old[id] != nil || metav1.HasLabel(o.Meta, key) {
					return metav1.HasLabel(o.Meta, key) || metav1.HasLabel(old[id].Meta, key)
				}
				return isLabelOfAuthor(live.of(id), key)
			})
			whole.Role = o.Role.Inheriting(labels, role)
			if isUnset {
				whole.Role.Rules = role.Rules
			}
		} else if account := today.Accounts[ref]; o.Account != nil && account != nil {
			whole.Account = new(*o.Account)
			if o.IsPartial && (old[id] == nil || old[id].IsPartial) {
				whole.Account.NoToken = account.NoToken
			}
			if key := account.CloudKey; key != "" && !metav1.HasAnnotation(o.Meta, key) && !wasApplied(old[id], live, id, key) {
				whole.Account.CloudKey, whole.Account.CloudIdentity = key, account.CloudIdentity
			}
		}
		all[id] = &whole
	}
	return all
}

// wasApplied reports whether an annotation is from the old manifest, which may be nil, and so goes with it.
// Terraform, eksctl or kubectl annotate may have set it instead.
func wasApplied(old *manifest.Object, live *liveMetadata, id manifest.ID, key string) bool {
	if old != nil {
		return metav1.HasAnnotation(old.Meta, key)
	}
	appliers := []string{"helm", "helm-controller", "kustomize-controller", "argocd-controller", "kubectl", "kubectl-client-side-apply"}
	return slices.ContainsFunc(cmp.Or(live.of(id), &metav1.ObjectMeta{}).ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return slices.Contains(appliers, entry.Manager) && entry.FieldsV1 != nil &&
			bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(strconv.Quote("f:"+key)))
	})
}

// isLabelOfAuthor reports whether a role's label was set by the field manager that wrote
// the role, and so is taken to be in its old manifest. meta may be nil.
func isLabelOfAuthor(meta *metav1.ObjectMeta, key string) bool {
	return meta != nil && slices.ContainsFunc(meta.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		var owned struct {
			Rules       json.RawMessage `json:"f:rules"`
			Aggregation json.RawMessage `json:"f:aggregationRule"`
			Metadata    struct {
				Labels map[string]json.RawMessage `json:"f:labels"`
			} `json:"f:metadata"`
		}
		isValid := entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil
		return isValid && (owned.Rules != nil || owned.Aggregation != nil) && owned.Metadata.Labels["f:"+key] != nil
	})
}

// liveMetadata lists each kind when it is first asked about, since the view keeps few annotations.
type liveMetadata struct {
	ctx    context.Context //nolint:containedctx // It lives for one call.
	client *kube.Client
	// existing stands in for the cluster offline.
	existing map[manifest.ID]*manifest.Object
	wanted   sets.Set[manifest.ID]
	byKind   map[string]map[manifest.ID]*metav1.ObjectMeta
	err      error
}

// of returns nil if the object is not known to exist.
func (l *liveMetadata) of(id manifest.ID) *metav1.ObjectMeta {
	resource, isListed := resourceOf(id.Kind)
	if o := l.existing[id]; o != nil {
		return &o.Meta
	} else if l.client == nil || !isListed || l.err != nil {
		return nil
	}
	if l.byKind[id.Kind] == nil {
		found := map[manifest.ID]*metav1.ObjectMeta{}
		l.err = kube.Each(l.ctx, l.client, kube.Listing{Resource: resource}, &metav1.PartialObjectMetadataList{}, func(o *metav1.PartialObjectMetadata) {
			if at := (manifest.ID{Kind: id.Kind, Namespace: o.Namespace, Name: o.Name}); l.wanted.Has(at) {
				found[at] = o.ObjectMeta.DeepCopy()
			}
		})
		if l.byKind == nil {
			l.byKind = map[string]map[manifest.ID]*metav1.ObjectMeta{}
		}
		l.byKind[id.Kind] = found
	}
	return l.byKind[id.Kind][id]
}

// resourceOf knows the kinds that a view is made of.
func resourceOf(kind string) (resource schema.GroupVersionResource, isKnown bool) {
	resource = schema.GroupVersionResource{Version: "v1", Resource: strings.ToLower(kind) + "s"}
	switch kind {
	case "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding":
		resource.Group = rbacv1.GroupName
	case "Deployment", "DaemonSet", "StatefulSet":
		resource.Group = "apps"
	case manifest.Namespace, manifest.ServiceAccount:
	default:
		return resource, false
	}
	return resource, true
}

// blockedHooks reports the hooks at which Helm would stop.
func (f *forecast) blockedHooks() []report.Result {
	var results []report.Result
	for _, hook := range f.edit.blocked {
		results = append(results, report.Result{
			Key:    report.Key{Check: report.CheckDiscovery, Component: "manifests", Target: "hook " + hook.String()},
			Status: report.Failing, Reason: report.ReasonImmutable, At: hook.At,
			Message: fmt.Sprintf("%s: %s is a hook, and Helm cannot create it, since it exists.", hook.At, hook),
			Impact:  "The upgrade stops half-way.", Fix: report.Advise("Add before-hook-creation to its helm.sh/hook-delete-policy."),
		})
	}
	return results
}
