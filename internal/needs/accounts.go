package needs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// maxRestarts bounds the pods that one fix deletes.
const maxRestarts = 10

func accountRef(user string) kube.Ref {
	namespace, name, _ := rbac.Subject{User: user}.ServiceAccount()
	return kube.Ref{Kind: kube.ServiceAccount, Namespace: namespace, Name: name}
}

// accountKey returns the same key for a missing account and for a recreated one, since they are one problem.
func accountKey(component string, account kube.Ref) report.Key {
	return report.Key{Check: report.CheckDiscovery, Component: component, Target: account.Target()}
}

// addMissingAccount reports a deleted service account. Reviews do not notice this, since they pass for as
// long as a binding remains.
func (b *builder) addMissingAccount(component plan.Component) {
	ref := accountRef(component.Identity.User)
	result := ref.Missing(accountKey(component.Name, ref))
	result.Impact = component.Impact
	result.Message = fmt.Sprintf("%s needs service account %s/%s, which does not exist. "+
		"Its tokens are refused, and no new one is issued.", component.Workload, ref.Namespace, ref.Name)
	const again = "Apply the account's manifest again, which also restores its annotations"
	result.Fix = report.Advise(again+", or create the account as follows. Either way the pods need new tokens:",
		report.NewCommand("kubectl", "--namespace="+ref.Namespace, "create", "serviceaccount", ref.Name))
	if !strings.HasPrefix(component.Workload, "CronJob") {
		result.Fix.Commands = append(result.Fix.Commands, kube.RestartCommand(component.Workload))
	}
	// A tenant can delete its own account.
	if component.Unvouched {
		result.Status = report.Warning
		result.Fix = report.Advise(again + ", and restart the pods. " + report.HowToVouch)
	}
	b.Results = append(b.Results, result)
}

// addRecreated reports the pods whose tokens belong to a deleted account of the same name.
func (b *builder) addRecreated(r cluster.Recreated) {
	ref := accountRef(r.User)
	component, _ := b.platform.ComponentOf(r.User)
	key := accountKey(cmp.Or(component.Name, ref.Namespace+"/"+ref.Name), ref)
	switch {
	case slices.Contains(b.platform.Disabled, key.Component):
		return
	case r.Err != nil:
		b.Results = append(b.Results, kube.SkipIfForbidden(key, r.Err))
		return
	}
	result := report.Result{
		Key: key, Status: report.Warning, Reason: report.ReasonUnauthenticated,
		Source: ref.Target(), Faults: report.Faults(report.Recreated{}), Fix: restartOf(ref.Namespace, r.Pods),
		Message: fmt.Sprintf("%s was created at %s, after these pods started: %s. "+
			"Their tokens belong to a former account of that name.",
			ref, report.Second(r.Created), report.List(r.Pods, func(p cluster.OldPod) string { return p.Name })),
		Impact: "The pods get 401 from the API server until they are restarted.",
	}
	last := slices.MaxFunc(r.Pods, func(a, b cluster.OldPod) int { return a.Renewal.Compare(b.Renewal) })
	if !last.Renewal.IsZero() {
		result.Impact = "The pods get 401 from the API server until they are restarted, " +
			"or their tokens are renewed: by " + report.Minute(last.Renewal) + "."
	}
	// A tenant can delete its own account, and a program with no grant may never send its token.
	grants := b.Policy.Grants(rbac.Subject{User: r.User})
	if b.platform.Vouches(r.User) && slices.ContainsFunc(grants, rbac.Grant.GivesRequests) {
		result.Status = report.Failing
	}
	b.Results = append(b.Results, result)
}

func restartOf(namespace string, pods []cluster.OldPod) report.Fix {
	fix := report.Advise("Restart the pods, which gives them new tokens.")
	for _, pod := range pods {
		switch {
		case pod.Workload != nil && pod.Workload.RollsOut():
			fix = fix.And(report.Fix{Commands: []report.Command{kube.RestartCommand(pod.Workload.String())}})
		case pod.Owner == "":
			fix = fix.And(report.Advise("Nothing would replace a pod that has no owner, so recreate such a pod yourself."))
		case len(fix.Commands) < maxRestarts:
			fix = fix.And(report.Fix{
				Cautions: []string{"If these pods hold data or a quorum, delete one at a time, " +
					"and wait until its replacement is ready."},
				Commands: []report.Command{report.NewCommand("kubectl", "--namespace="+namespace, "delete", "pod", pod.Name)},
			})
		}
	}
	return fix
}
