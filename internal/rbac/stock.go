package rbac

import "slices"

// stockBindings returns the bindings that every API server makes for who as it
// starts, the one that matters most first.
func (p *Policy) stockBindings(who Subject) []*Binding {
	var bindings []*Binding
	add := func(names ...string) {
		for _, name := range names {
			bindings = append(bindings, &Binding{Ref: Ref{Name: name}, Role: Ref{Name: name}, Users: []string{who.User}})
		}
	}
	authReader := &Binding{
		Ref:   Ref{"kube-system", "system::extension-apiserver-authentication-reader"},
		Role:  Ref{"kube-system", "extension-apiserver-authentication-reader"},
		Users: []string{who.User},
	}
	switch who.User {
	case "system:kube-controller-manager":
		add(who.User)
		bindings = append(bindings, authReader)
	case "system:kube-scheduler":
		add(who.User, "system:volume-scheduler")
		bindings = append(bindings, authReader)
	case "system:kube-proxy":
		add("system:node-proxier")
	}
	if namespace, name, _ := who.ServiceAccount(); namespace == "kube-system" {
		if ref := (Ref{Name: "system:controller:" + name}); p.roles[ref] != nil || p.bindings[ref] != nil {
			add(ref.Name)
		}
	}
	if slices.Contains(who.LoggedIn().Groups, authenticated) {
		for _, name := range []string{"system:public-info-viewer", "system:basic-user", "system:discovery"} {
			bindings = append(bindings, &Binding{Ref: Ref{Name: name}, Role: Ref{Name: name}, Groups: []string{authenticated}})
		}
	}
	return bindings
}

// IsStock reports whether binding is one that an API server makes, with its
// role, as it starts.
func (p *Policy) IsStock(binding *Binding) bool {
	return slices.ContainsFunc(append([]string{""}, binding.Users...), func(user string) bool {
		return slices.ContainsFunc(p.stockBindings(Subject{User: user}), func(stock *Binding) bool {
			return stock.Ref == binding.Ref && stock.Role == binding.Role
		})
	})
}
