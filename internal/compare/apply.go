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

type objectsByID = map[manifest.ID]*manifest.Object

// edit is what applying manifests does to a cluster.
type edit struct {
	// put are the objects that will exist in this form, and removed are those that will be deleted.
	put, removed objectsByID
	// blocked are the hooks that cannot be created, because their objects already exist.
	blocked []*manifest.Object
}

// resolve works out the edit that the tool would make. Offline, it first adds the replaced and existing
// manifests to Today. Afterwards, Applied holds only the objects that will stay.
func (c Change) resolve(ctx context.Context) (Change, error) {
	if c.edit != nil {
		return c, nil
	}
	tool, isUpgrade := c.Applied.Tool, c.Replaced.Count > 0 || c.Applied.Revision > 1
	// The hooks of the last release are still in the cluster, unless they were transient.
	installed := maps.Clone(c.Replaced.Objects)
	for _, hook := range c.Replaced.Hooks {
		if l := tool.LifecycleOf(hook.Meta); (l.OnInstall || l.OnUpgrade) && !l.Transient {
			installed[hook.ID] = cmp.Or(installed[hook.ID], hook)
		}
	}
	live := &liveMetadata{
		ctx: ctx, client: c.Client,
		wanted: sets.KeySet(installed).Union(sets.KeySet(c.Applied.Objects)),
		byKind: map[string]map[manifest.ID]*metav1.ObjectMeta{},
	}
	if c.Client == nil {
		c.Today = withEdit(c.Today, edit{put: merged(c.Today, installed, nil, live)})
		if c.Existing != nil {
			c.Today, live.existing = withEdit(c.Today, edit{put: c.Existing.Objects}), c.Existing.Objects
		}
	}

	e := &edit{put: objectsByID{}, removed: objectsByID{}}
	for id, o := range c.Applied.Objects {
		if l := tool.LifecycleOf(o.Meta); l.OnInstall && (!l.Untouched || !exists(c.Today, id)) {
			e.put[id] = o
		}
	}
	for id, o := range c.Replaced.Objects {
		// Each tool reads the annotations of the object in the cluster, not those in the old manifest.
		if c.Applied.Objects[id] == nil && !tool.LifecycleOf(*cmp.Or(live.of(id), &o.Meta)).Kept {
			e.removed[id] = o
		}
	}
	e.put = merged(c.Today, e.put, c.Replaced.Objects, live)
	for _, hook := range c.Applied.Hooks {
		e.runHook(hook, tool.LifecycleOf(hook.Meta), isUpgrade, exists(c.Today, hook.ID))
	}

	applied, replaced := *c.Applied, *c.Replaced
	applied.Objects, replaced.Objects = e.put, installed
	c.Applied, c.Replaced, c.edit = &applied, &replaced, e
	return c, live.err
}

// runHook adds the effect of a hook to e.
func (e *edit) runHook(hook *manifest.Object, l manifest.Lifecycle, isUpgrade, isPresent bool) {
	isRemoved := e.removed[hook.ID] != nil
	switch {
	case (isUpgrade && !l.OnUpgrade) || (!isUpgrade && !l.OnInstall):
	case isPresent && !l.Recreated && (l.Early || !isRemoved):
		e.blocked = append(e.blocked, hook)
	case l.Early && e.put[hook.ID] != nil: // The release creates it again.
	case l.Early && isRemoved && !l.Kept: // The release then removes it as its own.
	case l.Transient && isPresent:
		e.removed[hook.ID] = hook
		delete(e.put, hook.ID)
	case !l.Transient:
		e.put[hook.ID] = hook
		delete(e.removed, hook.ID)
	}
}

// merged returns objects with the live fields that an apply leaves alone, which are those that neither the new
// nor the old manifest sets.
func merged(today cluster.Objects, objects, old objectsByID, live *liveMetadata) objectsByID {
	all, policy := maps.Clone(objects), today.Policy
	for id, o := range objects {
		whole, ref := *o, refOf(id)
		isUnset := o.IsPartial && old[id] != nil && old[id].IsPartial
		if b := policy.Binding(ref); o.Binding != nil && b != nil && isUnset {
			whole.Binding = &rbac.Binding{
				Ref: ref, Meta: o.Binding.Meta, Role: o.Binding.Role, Users: b.Users, Groups: b.Groups,
			}
		} else if role := policy.Role(ref); o.Role != nil && role != nil {
			labels := role.Labels.Map()
			maps.DeleteFunc(labels, func(key, _ string) bool {
				return metav1.HasLabel(o.Meta, key) || hadLabel(old[id], live, id, key)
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
			key := account.CloudKey
			if key != "" && !metav1.HasAnnotation(o.Meta, key) && !hadAnnotation(old[id], live, id, key) {
				whole.Account.CloudKey, whole.Account.CloudIdentity = key, account.CloudIdentity
			}
		}
		all[id] = &whole
	}
	return all
}

// hadAnnotation reports whether the old manifest set an annotation, so that an apply removes it. Terraform, eksctl
// or kubectl annotate may have set it instead. If old is nil, the live object's field managers decide.
func hadAnnotation(old *manifest.Object, live *liveMetadata, id manifest.ID, key string) bool {
	if old != nil {
		return metav1.HasAnnotation(old.Meta, key)
	}
	appliers := sets.New(
		"helm", "helm-controller", "kustomize-controller", "argocd-controller", "kubectl", "kubectl-client-side-apply")
	return live.hasManager(id, func(manager string, fields []byte) bool {
		return appliers.Has(manager) && bytes.Contains(fields, []byte(strconv.Quote("f:"+key)))
	})
}

// hadLabel reports whether the old manifest of a role set a label. If old is nil, it assumes so when the field
// manager that wrote the role's rules also set the label.
func hadLabel(old *manifest.Object, live *liveMetadata, id manifest.ID, key string) bool {
	if old != nil {
		return metav1.HasLabel(old.Meta, key)
	}
	return live.hasManager(id, func(_ string, fields []byte) bool {
		var owned struct {
			Rules       json.RawMessage `json:"f:rules"`
			Aggregation json.RawMessage `json:"f:aggregationRule"`
			Metadata    struct {
				Labels map[string]json.RawMessage `json:"f:labels"`
			} `json:"f:metadata"`
		}
		isValid := json.Unmarshal(fields, &owned) == nil
		return isValid && (owned.Rules != nil || owned.Aggregation != nil) && owned.Metadata.Labels["f:"+key] != nil
	})
}

// liveMetadata reads the full metadata of objects, since the view keeps few annotations. It lists each kind on
// first use.
type liveMetadata struct {
	ctx    context.Context //nolint:containedctx // It lives for one call.
	client *kube.Client
	// existing replaces the cluster offline.
	existing objectsByID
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
		keep := func(o *metav1.PartialObjectMetadata) {
			if at := (manifest.ID{Kind: id.Kind, Namespace: o.Namespace, Name: o.Name}); l.wanted.Has(at) {
				found[at] = o.ObjectMeta.DeepCopy()
			}
		}
		l.err = kube.Each(l.ctx, l.client, kube.Listing{Resource: resource}, &metav1.PartialObjectMetadataList{}, keep)
		l.byKind[id.Kind] = found
	}
	return l.byKind[id.Kind][id]
}

// hasManager reports whether any entry in an object's managed fields matches.
func (l *liveMetadata) hasManager(id manifest.ID, matches func(manager string, fields []byte) bool) bool {
	meta := l.of(id)
	return meta != nil && slices.ContainsFunc(meta.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.FieldsV1 != nil && matches(entry.Manager, entry.FieldsV1.GetRawBytes())
	})
}

// resourceOf returns the resource of a kind, if the view holds objects of that kind.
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
func (p *prediction) blockedHooks() []report.Result {
	var results []report.Result
	for _, hook := range p.edit.blocked {
		results = append(results, report.Result{
			Key:    keyOf(report.CheckDiscovery, "manifests", "hook "+hook.String()),
			Status: report.Failing, Reason: report.ReasonImmutable, At: hook.At,
			Message: fmt.Sprintf("%s: %s is a hook, and Helm cannot create it, since it exists.", hook.At, hook),
			Impact:  "The upgrade stops half-way.",
			Fix:     report.Advise("Add before-hook-creation to its helm.sh/hook-delete-policy."),
		})
	}
	return results
}
