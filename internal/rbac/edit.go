package rbac

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Edit is a change that a fix would make.
type Edit struct {
	// Delete is a binding to delete before the rest is applied. It may be nil.
	Delete   *Binding
	Roles    []*Role
	Bindings []*Binding
	// Reconcile is set if the objects are for kubectl auth reconcile, which adds to
	// those that exist. Otherwise they are for kubectl apply, which replaces them.
	Reconcile bool
}

// Objects returns e's roles and bindings as API objects.
func (e Edit) Objects() []runtime.Object {
	var objects []runtime.Object
	for _, role := range e.Roles {
		objects = append(objects, role.Object())
	}
	for _, binding := range e.Bindings {
		objects = append(objects, binding.Object())
	}
	return objects
}

// Add adds the objects of other to e, and merges those of the same name.
func (e *Edit) Add(other Edit) {
	for _, role := range other.Roles {
		if i := slices.IndexFunc(e.Roles, func(r *Role) bool { return r.Ref == role.Ref }); i >= 0 {
			e.Roles[i] = e.Roles[i].with(role.Rules)
		} else {
			e.Roles = append(e.Roles, role)
		}
	}
	for _, binding := range other.Bindings {
		isSame := func(b *Binding) bool { return b.Ref == binding.Ref && b.Role == binding.Role }
		if i := slices.IndexFunc(e.Bindings, isSame); i >= 0 {
			e.Bindings[i] = e.Bindings[i].with(binding.Subjects())
		} else {
			e.Bindings = append(e.Bindings, binding)
		}
	}
}

// with returns a copy of r that also allows rules.
func (r *Role) with(rules []rbacv1.PolicyRule) *Role {
	merged := *r
	merged.Rules = slices.Concat(r.Rules, Subtract(rules, r.Rules))
	return &merged
}

// with returns a copy of b that also names subjects, each as Subject.Named does.
func (b *Binding) with(subjects []Subject) *Binding {
	merged := *b
	merged.Users, merged.Groups = slices.Clone(b.Users), slices.Clone(b.Groups)
	for _, who := range subjects {
		switch {
		case merged.Names(who.Named()):
		case who.User != "":
			merged.Users = append(merged.Users, who.User)
		default:
			merged.Groups = append(merged.Groups, who.Groups[0])
		}
	}
	return &merged
}

// Restore returns the edit that restores e for subjects, without the rules in except. If the binding now
// names another role, the edit uses a new name, since kubectl auth reconcile would delete the existing
// binding.
func (p *Policy) Restore(e *Expected, subjects []Subject, except []rbacv1.PolicyRule) Edit {
	edit := Edit{Reconcile: true}
	for _, role := range append([]*Role{e.Role}, e.Parts...) {
		live := p.roles[role.Ref]
		switch {
		case live == nil || (role != e.Role && !slices.Contains(p.PartsOf(p.roles[e.Role.Ref]), live)):
			whole := *role
			whole.Rules = Subtract(role.Rules, except)
			edit.Roles = append(edit.Roles, &whole)
		case live.Aggregation == nil:
			if lost := Subtract(role.Rules, slices.Concat(live.Rules, e.Gated, except)); len(lost) > 0 {
				edit.Roles = append(edit.Roles, &Role{Ref: role.Ref, Rules: lost})
			}
		}
	}
	binding := &Binding{Ref: e.Binding.Ref, Meta: e.Binding.Meta, Role: e.Role.Ref}
	if live := p.bindings[binding.Ref]; live != nil && live.Role == binding.Role {
		binding.Meta = Meta{}
		subjects = slices.DeleteFunc(slices.Clone(subjects), live.Names)
	} else if live != nil {
		binding = Bind(binding.Name+"-restored", binding.Namespace, binding.Role, subjects)
	}
	// The stock binding system:node has no subjects.
	if len(subjects) > 0 || p.bindings[e.Binding.Ref] == nil {
		edit.Bindings = []*Binding{binding.with(subjects)}
	}
	return edit
}

// Bind returns a binding of role to subjects. Its name is owner followed by a hash of its content.
func Bind(owner, namespace string, role Ref, subjects []Subject) *Binding {
	name := hashedName(owner, fmt.Sprint(role, subjects))
	return (&Binding{Ref: Ref{Namespace: namespace, Name: name}, Role: role}).with(subjects)
}

// Preview applies edit in memory, as kubectl would. Both policies of the result hold only the bindings of
// others and of the subjects that the edit affects, so that the cost does not grow with the cluster.
func (p *Policy) Preview(edit Edit, others []Subject) *Diff {
	roles, bindings := p.edited(edit)
	reached := slices.Collect(maps.Values(bindings))
	for ref := range bindings {
		reached = append(reached, p.bindings[ref])
	}
	for ref := range roles {
		reached = append(reached, p.byRole[ref]...)
	}
	kept := map[Ref]*Binding{}
	keep := func(some []*Binding) {
		for _, b := range some {
			kept[b.Ref] = b
		}
	}
	seen := map[Ref]bool{}
	for _, b := range slices.DeleteFunc(reached, func(b *Binding) bool { return b == nil }) {
		for _, who := range b.Subjects() {
			if at := (Ref{Namespace: b.Namespace, Name: who.String()}); !seen[at] {
				seen[at] = true
				keep(p.bindingsFor(b.Namespace, who.LoggedIn()))
			}
		}
	}
	for _, who := range others {
		keep(p.bindingsOf(who.LoggedIn()))
	}
	before := p.narrowed(kept, nil)
	maps.Copy(kept, bindings)
	return NewDiff(before, p.narrowed(kept, roles))
}

// edited returns the objects that edit changes. A deleted binding is nil.
func (p *Policy) edited(edit Edit) (map[Ref]*Role, map[Ref]*Binding) {
	roles, bindings := map[Ref]*Role{}, map[Ref]*Binding{}
	for _, role := range edit.Roles {
		if live := p.roles[role.Ref]; live != nil && edit.Reconcile {
			if live.isFrozen() {
				continue
			}
			labels := role.Labels
			role = live.with(role.Rules)
			role.Labels = labels + "&" + live.Labels
		}
		roles[role.Ref] = role
	}
	// Add the new rules to each aggregated role that selects a changed role.
	for queue := slices.Collect(maps.Values(roles)); len(queue) > 0; queue = queue[1:] {
		for _, whole := range p.roleIndex().aggregated {
			if queue[0].Namespace != "" || !whole.selects(queue[0]) {
				continue
			}
			before := cmp.Or(roles[whole.Ref], whole)
			after := before.with(queue[0].Rules)
			roles[whole.Ref] = after
			if len(after.Rules) > len(before.Rules) {
				queue = append(queue, after)
			}
		}
	}
	if edit.Delete != nil {
		bindings[edit.Delete.Ref] = nil
	}
	for _, binding := range edit.Bindings {
		live, isEdited := bindings[binding.Ref]
		if !isEdited {
			live = p.bindings[binding.Ref]
		}
		switch {
		case live == nil:
		// kubectl apply cannot change a binding's role, and fails.
		case edit.Reconcile && live.isFrozen(), !edit.Reconcile && live.Role != binding.Role:
			continue
		case edit.Reconcile && live.Role == binding.Role:
			binding = live.with(binding.Subjects())
		}
		bindings[binding.Ref] = binding
	}
	return roles, bindings
}

// narrowed returns a policy of just bindings and their roles. A role in edited replaces p's own.
func (p *Policy) narrowed(bindings map[Ref]*Binding, edited map[Ref]*Role) *Policy {
	var kept []*Binding
	var roles []*Role
	for _, binding := range bindings {
		if binding == nil {
			continue
		}
		kept = append(kept, binding)
		if role := cmp.Or(edited[binding.Role], p.roles[binding.Role]); role != nil {
			roles = append(roles, &Role{Ref: role.Ref, Rules: role.Rules})
		}
	}
	return NewPolicy(roles, kept)
}
