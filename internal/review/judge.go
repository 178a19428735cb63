package review

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Trial is an answer, with the name that stood for report.NodeName, if any.
type Trial struct {
	Node string
	Answer
}

// Judge returns a result for each permission of a component, in order, and the
// observation behind it unless it is unknown or skipped. trials has an element
// for each permission. who may hold report.NodeName, and is zero when it is not
// known. The denials share a fix that restores them all.
func Judge(component plan.Component, who rbac.Subject, trials [][]Trial) report.Findings {
	var findings report.Findings
	var denials []denial
	for i, permission := range component.Permissions {
		found, wrong := judge(component, who, permission, trials[i])
		findings.Add(found)
		if len(wrong) > 0 && !permission.Forbidden {
			denials = append(denials, denial{index: i, request: permission.Request, trials: wrong})
		}
	}
	for some := range slices.Chunk(denials, maxDenialsPerFix) {
		grants := grantsFor(component, who, some)
		findings.Grants = append(findings.Grants, grants...)
		fix := grantFix(component.Name, who, some, grants)
		for _, d := range some {
			findings.Results[d.index].Fix = fix
		}
	}
	return findings
}

// judge also returns the wrong answers. One is enough to make the result wrong.
func judge(component plan.Component, who rbac.Subject, permission plan.Permission, trials []Trial) (report.Findings, []Trial) {
	var wrong []Trial
	var unknown error
	for _, trial := range trials {
		if trial.Err != nil {
			unknown = cmp.Or(unknown, trial.Err)
		} else if trial.Allowed == permission.Forbidden {
			wrong = append(wrong, trial)
		}
	}

	result := report.Result{Key: permission.Key(component.Name), Status: report.OK}
	name := component.Name
	if who.User != "" || len(who.Groups) > 0 {
		name = who.String()
	}
	node := "<node>"
	if len(trials) == 1 {
		node = trials[0].Node
	}
	name = strings.ReplaceAll(name, report.NodeName, node)
	may := fmt.Sprintf("%s may %s", name, permission.Request.ForNode(node))
	mayNot := fmt.Sprintf("%s may not %s", name, permission.Request.ForNode(node))
	switch {
	case len(trials) == 0:
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
		result.Message = "there is no node whose name could be tried"
	case len(wrong) > 0 && permission.Forbidden:
		result.Status, result.Reason = permission.Severity, report.ReasonAllowed
		result.Message = may + onNodes(wrong, trials)
		result.Fix = "Remove the grant that allows it, or accept this result."
		if by := wrong[0].AllowedBy; by != "" {
			result.Message += ": " + by
		}
	case len(wrong) > 0:
		result.Status, result.Reason = permission.Severity, report.ReasonDenied
		result.Message = mayNot + onNodes(wrong, trials)
	case unknown != nil:
		result = Unknown(result.Key, unknown)
	case permission.Forbidden:
		result.Message = mayNot
	default:
		result.Message = may
	}
	result.Impact = cmp.Or(permission.Impact, component.Impact)

	findings := report.Findings{Results: []report.Result{result}}
	if result.Status != report.Unknown && result.Status != report.Skipped {
		findings.Permissions = []report.Permission{{
			Component: component.Name,
			Request:   permission.Request,
			Allowed:   (len(wrong) > 0) == permission.Forbidden,
			Forbidden: permission.Forbidden,
		}}
	}
	return findings, wrong
}

// Unknown is the result for key when an Answer holds err. It is marked Blind,
// since one such cause hides many answers.
func Unknown(key report.Key, err error) report.Result {
	result := kube.Blind(key, err)
	switch {
	case errors.Is(err, ErrNotReady):
		result.Reason = report.ReasonNotReady
		result.Fix = "If the API server is not just starting or stopping, see what it waits for:\nkubectl get --raw '/readyz?verbose'"
	case errors.Is(err, ErrEvaluation):
		result.Fix = "Check the API server's authorization webhooks, and its connection to them."
	}
	return result
}

func onNodes(wrong, all []Trial) string {
	if len(all) == 1 {
		return ""
	}
	if len(wrong) == len(all) {
		return ", tried on " + nodeNames(all)
	}
	return fmt.Sprintf(", on %s (tried on %s)", nodeNames(wrong), nodeNames(all))
}

func nodeNames(trials []Trial) string {
	names := make([]string, len(trials))
	for i, trial := range trials {
		names[i] = trial.Node
	}
	return strings.Join(names, ", ")
}
