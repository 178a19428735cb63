package compare

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/profile"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Upgrade reports what would break once the cluster runs Kubernetes 1.target, and has the manifests applied if
// there are any. present is the report of a check of the cluster today.
func (c Change) Upgrade(ctx context.Context, target config.Minor, present *report.Report) (*report.Report, error) {
	changes, err := profile.Changes()
	if err != nil {
		return nil, err
	}
	if c, err = c.resolve(ctx); err != nil {
		return nil, err
	}
	u := &upgrade{Change: c, changes: changes, edited: sets.New[rbac.Ref]()}
	for _, o := range slices.Concat(c.Applied.Sorted(), c.Replaced.Sorted()) {
		if o.Role != nil {
			u.edited.Insert(o.Role.Ref)
		} else if o.Binding != nil {
			u.edited.Insert(o.Binding.Role)
		}
	}
	found, upgraded, err := u.predict(ctx, target)
	if err != nil {
		return nil, err
	}
	summary := fmt.Sprintf("Simulated the upgrade from Kubernetes 1.%d to 1.%d, with default feature gates. "+
		"The new needs of an add-on's next version cannot be predicted: "+
		"give its manifests too, or - for standard input. "+
		"Nodes' files were not seen: run check --scope=node on them.", c.Minor, target)
	found.Results = append(found.Results, okResult(keyOf(report.CheckCoverage, "kubernetes", "version"), summary))
	if c.Applied.Count > 0 {
		c.Today.Policy, c.Minor = upgraded, target
		ofManifests, err := c.Preflight(ctx)
		if err != nil {
			return nil, err
		}
		found.Results = append(found.Results, ofManifests.Results...)
	}
	found.Results = append(found.Results, obstacles(present)...)
	found.Results = report.Distinct(found.Results, func(r report.Result) report.Key { return r.Key }, nil)
	slices.SortFunc(found.Results, diagnose.WorstFirst)
	found.Scope = fmt.Sprintf("the upgrade of %s to Kubernetes 1.%d", present.Scope, target)
	return found, nil
}

// obstacles returns the problems that should be fixed before an upgrade, with their consequences.
func obstacles(present *report.Report) []report.Result {
	isObstacle := map[report.Key]bool{}
	rootOf := func(r report.Result) report.Key { return *cmp.Or(r.CausedBy, &r.Key) }
	for _, r := range present.Results {
		isExpiry := r.Reason == report.ReasonExpiring || r.Reason == report.ReasonExpired
		if r.Status == report.Failing || r.Status == report.Unknown || (r.Status == report.Warning && isExpiry) {
			isObstacle[rootOf(r)] = true
		}
	}
	return report.Filter(present.Results, func(r report.Result) bool { return isObstacle[rootOf(r)] })
}

// upgrade predicts the effects of a Kubernetes upgrade.
type upgrade struct {
	Change
	changes []profile.Change
	// edited are the roles that the manifests hold or bind.
	edited sets.Set[rbac.Ref]
}

// predict steps through one minor version at a time, as an upgrade must. It also returns the policy that the
// cluster would end with if the manifests were not applied.
func (u *upgrade) predict(ctx context.Context, target config.Minor) (*report.Report, *rbac.Policy, error) {
	objects, upgraded := withEdit(u.Today, *u.edit), u.Today.Policy
	today, err := u.viewOf(ctx, objects, u.Minor)
	if err != nil {
		return nil, nil, err
	}
	old, policy := today.denials(u.answerAt(today))
	isKnown, expected := report.ByKey(old), policy.Expectations

	var denials, notices []report.Result
	var frozen []rbac.Frozen
	for last := today; last.plan.Minor < target; {
		w, err := u.viewOf(ctx, objects, last.plan.Minor+1)
		if err != nil {
			return nil, nil, err
		}
		stock := w.plan.Stock
		w.Policy, upgraded = last.Policy.Reconciled(stock), upgraded.Reconciled(stock)
		w.NewNeeds = slices.Concat(w.Policy.OutdatedSubstitutes(stock, w.programs()), u.additionalNeeds(w))

		found, future := w.denials(u.answerAt(w))
		for _, result := range found {
			if isKnown[result.Key].Status == "" {
				isKnown[result.Key], denials = result, append(denials, u.asPredicted(w, result))
			}
		}
		expected.New = slices.Concat(expected.New, future.Expectations.New)
		notices = append(notices, u.notices(ctx, w)...)
		frozen = append(frozen, w.Policy.Frozen(last.plan.Stock, stock)...)
		last = w
	}
	if u.Client != nil {
		u.askOtherAuthorizers(ctx, denials)
	}
	// The fixes are to be run before the upgrade, so they are tried on today's policy.
	facts := diagnose.Case{
		Policy: policy.Expecting(expected), Components: today.plan.Components, Accept: today.plan.Accept, Now: u.Now,
	}
	facts.Results = slices.Concat(denials, notices, frozenResults(frozen))
	return facts.Report(), upgraded, nil
}

// answerAt answers as the authorizers of w's version would.
func (u *upgrade) answerAt(w plannedView) func(access.Question) access.Answer {
	return func(q access.Question) access.Answer {
		stillHas := func(c profile.Change) bool {
			return c.Since > w.plan.Minor && rbac.RuleAllows(c.NodesLose.Policy(), q.Request)
		}
		if q.As.IsNode() && slices.ContainsFunc(u.changes, stillHas) {
			return access.Answer{Allowed: true}
		}
		return w.answer(q)
	}
}

// asPredicted marks a denial as one that begins with w's version.
func (u *upgrade) asPredicted(w plannedView, result report.Result) report.Result {
	denied, _ := report.FaultOf[report.Denied](result)
	denied.From = int(w.plan.Minor)
	isEdited := func(role *rbac.Role) bool { return u.edited.Has(role.Ref) }
	usesEdited := func(g rbac.Grant) bool {
		return u.edited.Has(g.Binding.Role) || slices.ContainsFunc(w.Policy.PartsOf(g.Role), isEdited)
	}
	denied.Unapplied = len(u.edited) > 0 && slices.ContainsFunc(w.Policy.Grants(rbac.Subject(denied.Who)), usesEdited)
	result.Check, result.Faults = report.CheckUpgrade, report.Faults(denied)
	result.Message = fmt.Sprintf("From 1.%d, %s", w.plan.Minor, result.Message)
	return result
}

// programs returns the vouched accounts, keyed by the program in each image that they run.
func (w plannedView) programs() map[string][]string {
	users := map[string][]string{}
	for _, account := range w.Watched {
		for _, workload := range account.Workloads {
			for _, image := range workload.Images {
				if program := programIn(image); workload.Vouched && workload.UsesAccount() {
					users[program] = append(users[program], account.User)
				}
			}
		}
	}
	return users
}

// frozenResults returns a result for each object that the upgrade would not update.
func frozenResults(frozen []rbac.Frozen) []report.Result {
	var results []report.Result
	for _, same := range report.GroupBy(frozen, func(f rbac.Frozen) string { return f.Object }) {
		result := report.Result{
			Key:    keyOf(report.CheckUpgrade, report.NoComponent, same[0].Object),
			Status: report.Warning, Reason: report.ReasonDenied, Fix: report.Advise(same[0].Advice),
			Message: same[0].Object + " " + same[0].Why + ".", Impact: "Whoever relies on it for these requests is refused.",
		}
		for _, f := range same {
			result.Message += fmt.Sprintf("\nFrom 1.%d it lacks: %s.", f.Minor, report.Join(f.Lacks))
		}
		results = append(results, result)
	}
	return results
}
