package refusal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/access"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// In one run, maxOwnLeads of an identity are followed up, and maxLeads in all.
const (
	maxOwnLeads = 10
	maxLeads    = 200
)

// lead is a request that an identity is said to be refused, again and again.
type lead struct {
	who     rbac.Subject
	nodes   []string
	request report.Request
	// source ends the sentence "It is refused, says …".
	source string
	// run is zero unless the audit log is the source.
	run subject
}

func (r run) lead() lead {
	implicit := rbac.Subject{User: r.user}.LoggedIn().Groups
	groups := slices.DeleteFunc(slices.Clone(r.groups), func(group string) bool { return slices.Contains(implicit, group) })
	return lead{who: rbac.Subject{User: r.user, Groups: groups}, nodes: r.nodes, request: r.widest, source: "the audit log, " + r.tally(), run: r.subject}
}

func (r run) tally() string {
	return fmt.Sprintf("%s since %s", report.Count(r.count, "time"), report.Second(r.first))
}

// confirm returns all findings, and keeps only the leads that may still stand.
func (c *Check) confirm(ctx context.Context, platform *platform) report.Findings {
	c.platform, c.findings = platform, c.settled
	var results []report.Result
	if len(c.leads) > 0 && !c.asker(ctx, platform.Plan, func(client *kube.Client) { results = c.review(ctx, client) }) {
		results = []report.Result{{
			Key: ownKey("refusals"), Status: report.Unknown, Reason: report.ReasonNotVisible,
			Message: "The audit log shows refusals, and no credential of this host can be used to confirm them.",
			Impact:  "A component may lack a permission.", Fix: report.Advise("Mend this host's other problems, or follow the log in the cluster scope."),
		}}
	}
	c.findings.Results = slices.Concat(c.settled.Results, results)
	return c.findings
}

func (c *Check) review(ctx context.Context, client *kube.Client) []report.Result {
	var results []report.Result
	var standing []lead
	var over []subject
	pass, served, reviewed, seen := access.NewPass(client), kube.NewCatalog(client), map[string]int{}, map[report.Key]bool{}
	for _, l := range c.leads {
		component, isPlatform := c.platform.componentOf(l.who.User)
		key := report.Key{Component: component.Name, Target: l.request.String()}
		if !isPlatform || seen[key] || reviewed[l.who.User] == maxOwnLeads || len(seen) == maxLeads {
			continue
		}
		seen[key] = true
		reviewed[l.who.User]++
		// The authorizer refuses before anything looks whether an API is there, so a probe for one gets 403.
		if !l.request.IsNonResource() && served.Lacks(ctx, l.request) {
			over = append(over, l.run)
			continue
		}
		found := c.reviewLead(ctx, pass, component, l)
		if len(found) == 0 {
			over = append(over, l.run)
			continue
		}
		results, standing = append(results, found...), append(standing, l)
	}
	if c.leads = standing; c.ledger != nil {
		c.ledger.forget(over)
	}
	return results
}

// reviewLead returns nothing if the request is allowed by now. It makes no
// gauge, since whoever is refused would choose its labels.
func (c *Check) reviewLead(ctx context.Context, pass *access.Pass, component plan.Component, l lead) []report.Result {
	severity := report.Warning
	if c.pods != nil && c.pods.isHarmed(l.who.User) {
		severity = report.Failing
	}
	asked := plan.Component{Name: component.Name, Impact: cmp.Or(component.Impact, "It cannot do the work that takes this request.")}
	for _, request := range withRelatedVerbs(l.request) {
		asked.Permissions = append(asked.Permissions, plan.Permission{Request: request, Severity: severity, Hearsay: true})
	}
	results := pass.Review(ctx, access.Review{Component: asked, Who: l.who, Method: report.MethodSubject, Nodes: l.nodes}).Results
	if !results[0].Status.IsProblem() {
		return nil
	}
	for i := range results {
		results[i].Check = report.CheckRefusal
		if i > 0 && results[i].Status.IsFault() {
			results[i].Message += ", which goes with " + l.request.Verb
		} else if results[i].Status.IsFault() {
			results[i].Message += ", and is refused it according to " + l.source
		}
	}
	return slices.DeleteFunc(results, func(r report.Result) bool { return !r.Status.IsProblem() })
}

// withRelatedVerbs adds what a client asks for only once it is allowed request. A grant
// without those would end the problem for a moment, and mend nothing.
func withRelatedVerbs(request report.Request) []report.Request {
	var verbs string
	switch {
	case request.IsNonResource():
	case request.Verb == "list":
		verbs = "watch"
	case request.Verb == "watch":
		verbs = "list"
	case request.Verb == "get" && request.Resource == "leases" && request.Name != "":
		verbs = "create update"
	}
	requests := []report.Request{request}
	for verb := range strings.FieldsSeq(verbs) {
		sequel := request
		if sequel.Verb = verb; verb == "create" {
			sequel.Name = "" // The authorizer is not told the name of what is created.
		}
		requests = append(requests, sequel)
	}
	return requests
}
