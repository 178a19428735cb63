package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Review is what is asked about one component, whatever the source of its needs.
type Review struct {
	Component plan.Component
	// Who may hold report.NodeName, and is zero when it is not known.
	Who    rbac.Subject
	Method report.Method
	// Nodes are the names to try for report.NodeName.
	Nodes []string
	// Credential is the file that Who was read from, if any.
	Credential string
}

// NewReview returns the review of a component that is known by name, or by a
// client certificate that Subjects has read.
func NewReview(component plan.Component, nodes []string) Review {
	return Review{
		Component: component, Who: component.Identity.Who(), Credential: component.Identity.Certificate,
		Method: report.MethodSubject, Nodes: nodes,
	}
}

// Questions returns a question for each node that permission must be tried on.
func (r Review) Questions(permission plan.Permission) []Question {
	nodes := []string{""}
	if r.Who.NamesNode() || permission.Request.NamesNode() {
		nodes = r.Nodes
	}
	questions := make([]Question, len(nodes))
	for i, node := range nodes {
		questions[i] = Question{Method: r.Method, Request: permission.Request.ForNode(node), Node: node}
		switch r.Method {
		case report.MethodSubject:
			questions[i].As = r.Who.OnNode(node).LoggedIn()
		case report.MethodImpersonate:
			questions[i].As = r.Who.OnNode(node) // Impersonation adds the implicit groups by itself.
		}
	}
	return questions
}

// Asker answers questions, in their order.
type Asker func([]Question) []Answer

// Asker returns an Asker that calls p.Ask.
func (p *Pass) Asker(ctx context.Context) Asker {
	return func(questions []Question) []Answer { return p.Ask(ctx, questions) }
}

// ByPolicy answers as the Node and RBAC authorizers would, where no API server can be asked.
func ByPolicy(policy *rbac.Policy, q Question) Answer {
	return Answer{Allowed: q.As.NeedsNoRole(q.Request) || policy.Allows(q.As, q.Request)}
}

// Severity returns the status of a result if the answer for p is not the healthy one.
func Severity(p plan.Permission) report.Status {
	switch {
	case p.Evidence == report.Guessed:
		return report.Warning
	case p.Harm && (p.Evidence == report.Seen || p.Evidence == report.Refused):
		return report.Failing
	default:
		return cmp.Or(p.Severity, report.Warning)
	}
}

// Run asks all of r's questions, and judges the answers.
func (r Review) Run(ask Asker) report.Findings {
	var questions []Question
	for _, permission := range r.Component.Permissions {
		questions = append(questions, r.Questions(permission)...)
	}
	answers := map[ID]Answer{}
	for i, answer := range ask(questions) {
		answers[questions[i].ID()] = answer
	}
	return r.Judge(func(q Question) Answer { return answers[q.ID()] })
}

// Judge returns a result for each permission, in order, and the observation
// behind it unless it is unknown or skipped.
func (r Review) Judge(answer func(Question) Answer) report.Findings {
	var findings report.Findings
	for _, permission := range r.Component.Permissions {
		result := r.judge(permission, answer)
		result.Impact = cmp.Or(permission.Impact, r.Component.Impact)
		findings.Results = append(findings.Results, result)
		if result.Status != report.Unknown && result.Status != report.Skipped {
			findings.Permissions = append(findings.Permissions, report.Permission{
				Component: r.Component.Name, Request: permission.Request,
				Allowed: (result.Status != report.OK) == permission.Forbidden, Forbidden: permission.Forbidden,
			})
		}
	}
	return findings
}

// judge returns the result for one permission. A wrong answer on any node makes it a fault.
func (r Review) judge(permission plan.Permission, answer func(Question) Answer) report.Result {
	var tried, wrong []string
	var unknown error
	var allowedBy string
	for _, question := range r.Questions(permission) {
		tried = append(tried, question.Node)
		if a := answer(question); a.Err != nil {
			unknown = cmp.Or(unknown, a.Err)
		} else if a.Allowed == permission.Forbidden {
			wrong, allowedBy = append(wrong, question.Node), cmp.Or(allowedBy, a.AllowedBy)
		}
	}
	name, node := r.Component.Name, "<node>"
	if len(tried) == 1 {
		node = tried[0]
	}
	if r.Who.IsKnown() {
		name = r.Who.OnNode(node).String()
	}
	may := fmt.Sprintf("%s may %s", name, permission.Request.ForNode(node))
	mayNot := fmt.Sprintf("%s may not %s", name, permission.Request.ForNode(node))

	result := report.Result{Key: r.Component.Key(permission.Request), Status: report.OK, Message: may}
	switch {
	case len(tried) == 0:
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
		result.Message = "there is no node whose name could be tried"
	case len(wrong) > 0 && permission.Forbidden:
		result.Status, result.Reason = Severity(permission), report.ReasonAllowed
		result.Faults = report.Faults(report.Allowed{})
		result.Message = strings.TrimSuffix(may+onNodes(wrong, tried)+": "+allowedBy, ": ")
		result.Fix = report.Advise("Remove the grant that allows it, or accept this result.")
	case len(wrong) > 0:
		result.Status, result.Reason = Severity(permission), report.ReasonDenied
		result.Message = mayNot + onNodes(wrong, tried)
		result.Faults = report.Faults(report.Denied{
			Who: report.Subject(r.Who), Request: permission.Request, Nodes: wrong, Holder: r.holder(),
			Evidence: permission.Evidence, Unvouched: r.Component.Unvouched, FromLog: permission.FromLog,
			Untried: permission.Untried, NoCommand: permission.NoCommand,
			Partial: r.Component.Stock && !r.Who.IsNode() && r.Who.User != "system:node",
		})
	case unknown != nil:
		return Unknown(result.Key, unknown)
	case permission.Forbidden:
		result.Message = mayNot
	}
	return result
}

func (r Review) holder() *report.Holder {
	if r.Credential == "" {
		return nil
	}
	return &report.Holder{
		Source: r.Credential, Usual: r.Component.Identity.Usual, Reissue: r.Component.CredentialFixes().Reissue,
	}
}

// Unknown returns the result for key when an Answer holds err.
func Unknown(key report.Key, err error) report.Result {
	result := kube.RequestFailed(key, err)
	switch {
	case errors.Is(err, ErrNotReady):
		result.Reason = report.ReasonNotReady
		result.Fix = report.Advise("If the API server is not just starting or stopping, see what it waits for:",
			report.NewCommand("kubectl", "get", "--raw", "/readyz?verbose"))
	case errors.Is(err, ErrEvaluation):
		result.Fix = report.Advise("Check the API server's authorization webhooks, and its connection to them.")
	}
	return result
}

func onNodes(wrong, tried []string) string {
	switch {
	case len(tried) == 1:
		return ""
	case len(wrong) == len(tried):
		return ", tried on " + report.Join(tried)
	default:
		return fmt.Sprintf(", on %s (tried on %s)", report.Join(wrong), report.Join(tried))
	}
}
