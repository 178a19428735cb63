package discover

import (
	"fmt"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// loadStock loads the stock policy of version 1.minor, unless it is loaded already.
func (c *Cluster) loadStock(minor config.Minor) error {
	if c.known.stock != nil && minor == c.known.minor {
		return nil
	}
	recorded, err := profile.StockOf(int(minor))
	if err != nil {
		return err
	}
	stock := &rbac.Stock{Minor: recorded.Minor, Inexact: recorded.Minor != int(minor), IsNewest: recorded.IsNewest}
	roles := map[rbac.Ref]rbac.StockGrant{}
	for _, r := range recorded.Roles {
		role := rbac.StockRole{
			Role: rbac.NewRole(&r, r.Rules, r.AggregationRule), Kubeadm: r.Kubeadm, Added: rbac.Additions(r.Forms),
		}
		stock.Roles = append(stock.Roles, role)
		roles[role.Ref] = rbac.StockGrant{
			Grant: rbac.Grant{Role: role.Role}, KubeadmRole: r.Kubeadm, GatedRules: r.Gated, Added: role.Added,
		}
	}
	add := func(binding *rbac.Binding, isKubeadm, isGated bool) {
		if grant, ok := roles[binding.Role]; ok {
			grant.Binding, grant.KubeadmBinding, grant.GatedBinding = binding, isKubeadm, isGated
			stock.Grants = append(stock.Grants, grant)
		}
	}
	// This binding arrived in patch releases of several minor versions, so it is added whatever stock.jsonl says.
	toKubelets := rbac.KubeletClientBinding()
	add(toKubelets, true, false)
	for _, b := range recorded.Bindings {
		if b.Name != toKubelets.Name {
			add(rbac.NewBinding(&b, b.RoleRef, b.Subjects), b.Kubeadm, b.Gated)
		}
	}
	c.known.stock, c.known.minor = stock, minor
	return nil
}

// unlistedControllers returns the built-in controllers that no profile names.
func (f facts) unlistedControllers(listed []config.Component) []config.Component {
	if f.stock == nil {
		return nil
	}
	var controllers []config.Component
	for _, name := range f.stock.Controllers() {
		if indexOf(listed, name) < 0 {
			controllers = append(controllers, config.Component{
				Name: name, Impact: "This built-in controller cannot do all of its work.", Stock: true,
				When: config.WhenAccountExists, Identity: &config.Identity{ServiceAccount: "kube-system/" + name},
			})
		}
	}
	return controllers
}

// stockNotice returns a result if the stock policy of the server's version was not recorded.
func (f facts) stockNotice() []report.Result {
	if f.stock == nil || !f.stock.Inexact {
		return nil
	}
	age := "not among those that this release knows"
	if f.stock.IsNewest {
		age = "newer than any that this release knows"
	}
	return []report.Result{{
		Key: exporterKey("stock policy"), Status: report.Skipped, Reason: report.ReasonUnknownVersion,
		Message: fmt.Sprintf("Kubernetes 1.%d is %s, so the stock policy of 1.%d stands in. "+
			"The loss of a controller or rule that 1.%[3]d lacks is found only if serve saw it happen.",
			f.minor, age, f.stock.Minor),
	}}
}
