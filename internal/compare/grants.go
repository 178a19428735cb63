package compare

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/snapshot"
)

const (
	// maxChanged bounds the lost requests that are judged, and maxConfirmed those that are reviewed.
	maxChanged   = 100_000
	maxConfirmed = 2000
)

// subjectChanges is what one snapshot grants a subject and the other snapshot does not.
type subjectChanges struct {
	who rbac.Subject
	// isGone is set for an account or namespace that the other snapshot knows not to exist. isUnrecorded is set
	// for an account that it does not record.
	isGone, isUnrecorded bool
	changes              []rbac.Change
}

// changesOf returns the subjects to which own grants something that other does not.
func changesOf(own, other *snapshot.Snapshot, changes func(rbac.Subject) []rbac.Change) []subjectChanges {
	counterparts, namespaces := map[[2]string]snapshot.Subject{}, sets.New(other.Namespaces...).Insert("")
	for _, s := range other.Subjects {
		counterparts[[2]string{s.User, s.Group}] = s
	}
	var found []subjectChanges
	for _, s := range own.Subjects {
		counterpart, isRecorded := counterparts[[2]string{s.User, s.Group}]
		r := subjectChanges{who: s.Who(), isUnrecorded: !isRecorded && !s.IsSystem()}
		if namespace, _, isAccount := r.who.ServiceAccount(); isAccount {
			isMissingThere := counterpart.Missing || (!isRecorded && s.IsSystem())
			r.isGone = !namespaces.Has(namespace) || (!s.Missing && isMissingThere)
		} else if r.isUnrecorded {
			continue // It is no longer watched, which is lost coverage.
		} else if namespace, ok := rbac.AccountsOf(s.Group); ok {
			r.isGone = !namespaces.Has(namespace)
		}
		// An unrecorded account has no cluster-wide grant, and may have any other.
		r.changes = slices.DeleteFunc(changes(r.who), func(c rbac.Change) bool {
			return !namespaces.Has(c.Binding.Namespace) || (r.isUnrecorded && c.Binding.Namespace != "")
		})
		if len(r.changes) > 0 {
			found = append(found, r)
		}
	}
	return found
}

// diffGrants reports the gained and lost grants. With live, it also returns the policy and its expected
// grants.
func diffGrants(before, after *snapshot.Snapshot, live *Live, p *plan.Plan) ([]report.Result, *rbac.Policy) {
	diff, v := rbac.NewDiff(before.Policy(), after.Policy()), cluster.View{}
	v.Policy = diff.After
	if live != nil {
		v = *live.View
	}
	var gained gains
	for _, r := range changesOf(after, before, diff.GainedByName) {
		for _, gain := range r.changes {
			gained.add(gain, nil)
		}
	}
	results, left, isUnrecorded := gained.results(), budget(maxChanged), map[string]bool{}
	for _, r := range changesOf(before, after, diff.LostByName) {
		all := okResult(keyOf(report.CheckGrant, r.who.String(), "all"), "")
		losses := slices.DeleteFunc(r.changes, rbac.Change.IsExposure)
		switch {
		case r.isGone:
			all.Message = "The account is gone, and its grants with it."
		case len(losses) == 0:
			all.Message = "It has lost a grant that let everyone escalate."
		case !left.spend(&v, cluster.SubjectLosses{Who: r.who, Losses: losses}):
			all.Status, all.Reason = report.Warning, report.ReasonTooLarge
			all.Message = fmt.Sprintf("It has lost more than is listed, "+
				"since the lost rules stand for more than the limit of %d requests.", maxChanged)
			all.Fix = report.Advise("Compare its roles and bindings with those of the earlier snapshot.")
		}
		isUnrecorded[r.who.User] = r.isUnrecorded
		if all.Message != "" {
			results = append(results, all)
		}
	}
	needed, reviews := needs.Of(&v, p, nil), maxConfirmed
	for _, component := range needed.Components {
		if component.Check == report.CheckGrant {
			unrecorded := isUnrecorded[component.Identity.User]
			results = append(results, judgeLoss(component, nodeOf(p), live, &reviews, unrecorded)...)
		}
	}
	if live == nil {
		return results, nil // The names of a snapshot's roles are made up.
	}
	return results, needed.Policy
}

// judgeLoss returns a result for each of component's lost requests. With live, the API server confirms up to
// *reviews of them, and *reviews is reduced by that many.
func judgeLoss(component plan.Component, node string, live *Live, reviews *int, isUnrecorded bool) []report.Result {
	confirmed := 0
	results := access.NewReview(component, []string{node}).Run(func(questions []access.Question) []access.Answer {
		answers := make([]access.Answer, len(questions))
		if live != nil {
			asked := slices.Clone(questions[:min(len(questions), *reviews)])
			for i, q := range asked {
				if q.As.User == "" && slices.Contains(q.As.Groups, rbac.NodesGroup) {
					asked[i].As.User = rbac.NodeUserPrefix + node // The Node authorizer answers only for a node.
				}
			}
			confirmed = copy(answers, live.Ask(asked))
			*reviews -= confirmed
		}
		return answers
	}).Results
	for i := range results {
		switch result := &results[i]; {
		case result.Status == report.OK:
			result.Message = "No longer granted by RBAC, and still allowed."
		case !result.Status.IsFault():
		case i < confirmed:
			result.Message = "It was granted before, and the API server now refuses it."
		case isUnrecorded:
			result.Message = "The account has lost every cluster-wide grant, or was removed. No review confirmed it."
		default:
			result.Message = "It was granted before, and is not now. No review confirmed it."
		}
	}
	return results
}

// joinLosses makes each loss as severe as the new denials that it causes, and gives both one root. It changes
// losses in place, and returns problems without the roots that no longer have a consequence.
func joinLosses(problems []report.Result, lacking []report.Grant, losses []report.Result) []report.Result {
	byKey, replaced := map[report.Key]*report.Result{}, map[report.Key]bool{}
	for i := range problems {
		byKey[problems[i].Key] = &problems[i]
	}
	// Index each need by every user and group whose grants could meet it.
	needsOf := map[string][]report.Grant{}
	for _, need := range lacking {
		if byKey[need.Key] != nil {
			for _, name := range append(rbac.Subject{User: need.User, Groups: need.Groups}.LoggedIn().Groups, need.User) {
				needsOf[name] = append(needsOf[name], need)
			}
		}
	}
	for i := range losses {
		loss := &losses[i]
		lost, isLost := report.FaultOf[report.Denied](*loss)
		if !isLost {
			continue
		}
		for _, need := range needsOf[cmp.Or(lost.Who.User, cmp.Or(lost.Who.Groups...))] {
			if !rbac.Covers(lost.Request, need.Request) {
				continue
			}
			denial := byKey[need.Key]
			loss.Impact = cmp.Or(loss.Impact, denial.Impact)
			if denial.Status == report.Failing {
				loss.Status = report.Failing
			}
			switch root := byKey[*cmp.Or(denial.CausedBy, &denial.Key)]; {
			case root == nil:
			case root.Reason == report.ReasonRoleMissing, root.Key == diagnose.StockPolicyKey():
				loss.CausedBy = &root.Key
			case lost.Evidence == report.Seen: // Giving back all that was lost also meets the need.
				replaced[root.Key], denial.CausedBy = root != denial, &loss.Key
			}
		}
		loss.Impact = cmp.Or(loss.Impact, "Whatever relied on it is refused. No watched component is known to need it.")
	}
	for _, problem := range problems {
		if problem.CausedBy != nil {
			delete(replaced, *problem.CausedBy)
		}
	}
	return report.Filter(problems, func(r report.Result) bool { return !replaced[r.Key] })
}
