package discover

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// learnStock loads what the server's version ships, once for each version.
func (c *Cluster) learnStock(minor config.Minor) error {
	if c.known.stock != nil && minor == c.known.minor {
		return nil
	}
	recorded, err := profile.StockOf(int(minor))
	if err != nil {
		return err
	}
	stock := &rbac.Stock{Inexact: recorded.Minor != int(minor)}
	roles := map[rbac.Ref]rbac.StockGrant{}
	for _, r := range recorded.Roles {
		role := rbac.NewRole(&r, r.Rules, r.AggregationRule)
		roles[role.Ref] = rbac.StockGrant{Grant: rbac.Grant{Role: role}, KubeadmRole: r.Kubeadm, GatedRules: r.Gated}
	}
	for _, b := range recorded.Bindings {
		binding := rbac.NewBinding(&b, b.RoleRef, b.Subjects)
		if grant, ok := roles[binding.Role]; ok {
			grant.Binding, grant.KubeadmBinding, grant.GatedBinding = binding, b.Kubeadm, b.Gated
			stock.Grants = append(stock.Grants, grant)
		}
	}
	c.known.stock, c.known.stockMinor = stock, recorded.Minor
	return nil
}

// unlistedControllers returns the built-in controllers that no profile names.
func (f facts) unlistedControllers(listed []config.Component) []config.Component {
	if f.stock == nil {
		return nil
	}
	var controllers []config.Component
	for _, name := range f.stock.Controllers() {
		if !slices.ContainsFunc(listed, func(c config.Component) bool { return c.Name == name }) {
			controllers = append(controllers, config.Component{
				Name: name, Impact: "This built-in controller cannot do all of its work.", Stock: true,
				When: config.WhenAccountExists, Identity: &config.Identity{ServiceAccount: "kube-system/" + name},
			})
		}
	}
	return controllers
}

// stockNotice says so when the server's own stock policy is not known.
func (f facts) stockNotice() []report.Result {
	if f.stock == nil || !f.stock.Inexact {
		return nil
	}
	return []report.Result{{
		Key: hostKey("stock policy"), Status: report.Skipped, Reason: report.ReasonUnknownVersion,
		Message: fmt.Sprintf("The stock policy of Kubernetes 1.%d is not known, so that of 1.%d stands in. "+
			"A stock role or binding that is gone is found. A rule that is gone is found only if a profile names it.", f.minor, f.stockMinor),
	}}
}
