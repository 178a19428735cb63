package diagnose

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// manyStockObjects is how many stock objects must be damaged at once to be reported as one problem.
const manyStockObjects = 5

// StockPolicyKey returns the key of the problem that stands for many damaged stock objects.
func StockPolicyKey() report.Key {
	return report.Key{Check: report.CheckPermission, Component: report.NoComponent, Target: "stock policy"}
}

// restoresStock reports whether r's command only restores stock objects that are not removed on purpose.
func (r groupFix) restoresStock() bool {
	return r.passed != nil && r.passed.Reconcile && len(r.passed.restores) > 0 &&
		!slices.ContainsFunc(r.passed.restores, func(e *rbac.Expected) bool {
			return e.Evidence != report.Shipped || e.New != nil || e.IsForPeopleOrJoining()
		})
}

// joinStock gives one cause and one fix to the damage of many stock objects.
func (d *diagnosis) joinStock(fixed map[*report.Result]groupFix) {
	var causes []*report.Result
	var denials []*Denial
	p := proposal{Edit: rbac.Edit{Reconcile: true}}
	add := func(other proposal) {
		p.Add(other.Edit)
		p.subjects, p.restores = append(p.subjects, other.subjects...), append(p.restores, other.restores...)
	}
	for _, result := range d.results {
		if r := fixed[result]; r.restoresStock() {
			causes, denials = append(causes, result), append(denials, r.denials...)
			add(*r.passed)
		}
	}
	// In a diff, the results of the usual checks may have this cause already.
	if len(causes) < manyStockObjects || d.byKey[StockPolicyKey()] != nil {
		return
	}
	// Also restore the other stock objects, as an API server would at its next start. Leave out
	// kubeadm's bindings for people, for joining and for add-ons, which a cluster may do without.
	var leftOut []string
	for _, e := range d.Policy.Expectations.Shipped {
		rest := proposal{subjects: e.Binding.Subjects(), restores: []*rbac.Expected{e}}
		rest.Edit = d.Policy.Restore(e, rest.subjects, nil)
		result := d.broken[e.Binding.String()]
		isAccepted := result != nil && result.Status == report.Accepted
		if e.IsForPeopleOrJoining() && len(rest.Objects()) > 0 {
			leftOut = append(leftOut, e.Binding.Name)
			continue
		}
		isForAddOn := e.Optional && len(e.Binding.Users) > 0
		if isForAddOn || isAccepted || len(rest.Objects()) == 0 || d.gate(rest, nil, nil).withheld != "" {
			continue
		}
		add(rest)
		if result != nil {
			causes = append(causes, result)
		}
	}
	v := d.gate(p, withoutGuesses(denials), nil)
	if v.withheld != "" {
		return
	}
	p.advice = "Then restore the stock policy. " +
		"Add-ons and people need their own bindings back too, from their manifests:"
	if leftOut != nil {
		p.cautions = []string{"This leaves out kubeadm's bindings for people and for joining, " +
			"which many remove on purpose: " + report.Join(leftOut) + "."}
	}
	byComponent := report.GroupBy(denials, func(n *Denial) string { return n.Component })
	components := report.List(byComponent, func(own []*Denial) string { return own[0].Component })
	root := d.add(report.Result{
		Key: StockPolicyKey(), Status: report.Warning, Reason: report.ReasonDenied,
		Fix:          report.Advise(rbac.AdminRecovery).And(p.fix(v)),
		FaultyObject: "Many of the roles and bindings that Kubernetes ships are gone or have changed.",
		Message: fmt.Sprintf("%d of the roles and bindings that Kubernetes ships are gone or have changed, "+
			"as after a deletion by wildcard.\nThe API server refuses %s to %s.",
			len(p.Objects()), report.Count(len(denials), "request"), components),
	})
	for _, cause := range causes {
		d.causes[cause], cause.Fix = root, seeCause(root)
	}
}
