package diagnose

import (
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// manyStockObjects is how many must be damaged at once to have one cause between them.
const manyStockObjects = 5

// StockPolicyKey is that of the one cause of many damaged stock objects.
func StockPolicyKey() report.Key {
	return report.Key{Check: report.CheckPermission, Component: report.NoComponent, Target: "stock policy"}
}

// restoresStock reports whether r's command only restores stock objects that are not removed on purpose.
func (r remedy) restoresStock() bool {
	return r.passed != nil && r.passed.Reconcile && len(r.passed.restores) > 0 &&
		!slices.ContainsFunc(r.passed.restores, func(e *rbac.Expected) bool {
			return e.Evidence != report.Shipped || e.New != nil || e.IsForPeopleOrJoining()
		})
}

// joinStock gives one cause and one fix to the damage of many stock objects.
func (d *diagnosis) joinStock(mended map[*report.Result]remedy) {
	var causes []*report.Result
	var denials []*Denial
	p := proposal{Edit: rbac.Edit{Reconcile: true}}
	add := func(other proposal) {
		p.Add(other.Edit)
		p.subjects, p.restores = append(p.subjects, other.subjects...), append(p.restores, other.restores...)
	}
	for _, result := range d.results {
		if r := mended[result]; r.restoresStock() {
			causes, denials = append(causes, result), append(denials, r.denials...)
			add(*r.passed)
		}
	}
	// In a diff, the results of the usual checks may have this cause already.
	if len(causes) < manyStockObjects || d.byKey[StockPolicyKey()] != nil {
		return
	}
	backed := slices.DeleteFunc(slices.Clone(denials), func(n *Denial) bool { return n.Evidence == report.Guessed })
	// An API server would restore the rest of Kubernetes' own at its next start. Of kubeadm's,
	// a cluster may do without those for people, for joining and for add-ons.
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
		if (e.Optional && len(e.Binding.Users) > 0) || isAccepted || len(rest.Objects()) == 0 || d.gate(rest, nil, nil).withheld != "" {
			continue
		}
		if add(rest); result != nil {
			causes = append(causes, result)
		}
	}
	v := d.gate(p, backed, nil)
	if v.withheld != "" {
		return
	}
	p.advice = "Then restore the stock policy. Add-ons and people need their own bindings back too, from their manifests:"
	if leftOut != nil {
		p.cautions = []string{"This leaves out kubeadm's bindings for people and for joining, which many remove on purpose: " + report.Join(leftOut) + "."}
	}
	components := report.GroupBy(denials, func(n *Denial) string { return n.Component })
	root := d.add(report.Result{
		Key: StockPolicyKey(), Status: report.Warning, Reason: report.ReasonDenied, Fix: report.Advise(rbac.AdminRecovery).And(p.fix(v)),
		FaultyObject: "Many of the roles and bindings that Kubernetes ships are gone or have changed.",
		Message: fmt.Sprintf("%d of the roles and bindings that Kubernetes ships are gone or have changed, "+
			"as after a deletion by wildcard.\nThe API server refuses %s to %s.", len(p.Objects()),
			report.Count(len(denials), "request"), report.List(components, func(own []*Denial) string { return own[0].Component })),
	})
	for _, cause := range causes {
		d.causes[cause], cause.Fix = root, seeCause(root)
	}
}
