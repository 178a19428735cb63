// Package explain turns a log's refusals into questions for the usual checks,
// and picks their answers out of the report. It does no I/O.
// It is in the command layer, and may import any package but those of the output layer.
package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/needs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Explanation explains the refusals and rejected certificates of one log.
type Explanation struct {
	tally    *refusal.Tally
	requests []report.LogEntry
}

// New returns an Explanation that knows no component until Extend is called.
func New(tally *refusal.Tally) *Explanation {
	e := &Explanation{tally: tally}
	e.Extend(&plan.Plan{}, nil)
	return e
}

// Extend returns p with what must be checked to explain the log. v is nil in the node scope.
func (e *Explanation) Extend(p *plan.Plan, v *cluster.View) *plan.Plan {
	extended := *p
	var asked []plan.Component
	e.requests, asked = questions(e.tally.Refused, needs.PlatformOf(p, v))
	extended.Components = slices.Concat(withCredentialsListed(p.Components), asked)
	return &extended
}

// Answer returns the part of found that concerns the log.
func (e *Explanation) Answer(found *report.Report) *report.Report {
	all := report.ByKey(found.Results)
	log := &report.Log{Lines: e.tally.Lines, Skipped: e.tally.Skipped, Entries: []report.LogEntry{}}
	var results []report.Result
	add := func(entry report.LogEntry, result report.Result) {
		entry.Key, entry.Status = result.Key, result.Status
		log.Entries, results = append(log.Entries, entry), append(results, result)
	}
	for _, entry := range e.requests {
		add(answerRequest(entry, all))
	}
	for _, rejected := range e.tally.Rejected {
		add(answerCertificate(rejected, found))
	}
	slices.SortStableFunc(log.Entries, func(a, b report.LogEntry) int { return cmp.Compare(b.Count, a.Count) })

	key := report.Key{Check: report.CheckLog, Component: "log", Target: "input"}
	whole := report.Result{Key: key, Status: report.Unknown}
	if e.tally.Unparsed > 0 {
		unread := whole
		unread.Target, unread.Reason = "unreadable lines", report.ReasonMalformed
		unread.Message = fmt.Sprintf("Lines that look like a refusal and cannot be read: %d. Look at line %s.",
			e.tally.Unparsed, report.List(e.tally.UnparsedAt, strconv.Itoa))
		unread.Fix = report.Advise("Keep each message whole, on one line of at most 1 MiB. " +
			"For objects, use kubectl get -o json, since YAML folds long lines.")
		results = append(results, unread)
	}
	switch {
	case e.tally.Omitted > 0:
		whole.Reason = report.ReasonTooLarge
		whole.Fix = report.Advise("Pass on fewer lines, such as those of one user or one hour.")
		whole.Message = fmt.Sprintf("Refusals that were left out: %d. "+
			"The limit is %d different ones, and %d that differ only in node, namespace or name.",
			e.tally.Omitted, refusal.MaxEntries, refusal.MaxAlike)
		results = append(results, whole)
	case len(results) == 0 && len(e.tally.LoggedErrors) > 0:
		results = loggedErrors(e.tally)
	case len(results) == 0:
		whole.Reason, whole.Message = report.ReasonEmpty, "No line holds a refusal or a rejected certificate."
		whole.Fix = report.Advise("Unpack a compressed log first, and keep each message on one line. " +
			"A 401 shows its cause only in the API server's log.")
		results = append(results, whole)
	}
	explained := withCauses(found, results)
	explained.Log = log
	return explained
}

// loggedErrors returns the results for a log that holds errors but no refusal. No review can confirm them.
func loggedErrors(tally *refusal.Tally) []report.Result {
	var results []report.Result
	for _, c := range tally.LoggedErrors {
		results = append(results, report.Result{
			Key:    report.Key{Check: report.CheckLog, Component: "log", Target: c.String()},
			Status: report.Warning, Reason: c.Reason, Fix: c.Advice("restart its pods"),
			Message: fmt.Sprintf("The log says %s, in %s. Whether that still happens was not tested.",
				c, report.Count(c.Count, "line")),
		})
	}
	return results
}

// Component returns the part of found that concerns one component.
func Component(found *report.Report, name string) (*report.Report, error) {
	var own []report.Result
	var others []string
	for _, result := range found.Results {
		if result.Component == name || (result.CausedBy != nil && result.CausedBy.Component == name) {
			own = append(own, result)
		} else if result.IsRootProblem() {
			others = append(others, result.Component)
		}
	}
	if len(own) == 0 {
		slices.Sort(others)
		return nil, fmt.Errorf("nothing is known of a component %q here: "+
			"its problem has ended, or is seen with another --scope or --config.file. Components with problems: %s",
			name, cmp.Or(strings.Join(slices.Compact(others), ", "), "none"))
	}
	return withCauses(found, own), nil
}

// withCauses returns a report of results, their causes, and the grants that
// would end the denials among them.
func withCauses(found *report.Report, results []report.Result) *report.Report {
	explained := &report.Report{Time: found.Time, Scope: found.Scope, Cluster: found.Cluster}
	explained.History = found.History
	all, chosen := report.ByKey(found.Results), report.ByKey(results)
	for _, grant := range found.Grants {
		if own := chosen[grant.Key]; own.Status.IsFault() && own.Reason != report.ReasonAnonymous {
			explained.Grants = append(explained.Grants, grant)
		}
	}
	for _, result := range results {
		if cause := result.CausedBy; cause != nil {
			chosen[*cause] = all[*cause]
		}
	}
	explained.Results = slices.SortedFunc(maps.Values(chosen), diagnose.WorstFirst)
	return explained
}

// questions returns an entry for each distinct request, and a component for
// each subject that made some.
func questions(refusals []*refusal.Refused, p *needs.Platform) ([]report.LogEntry, []plan.Component) {
	var entries []report.LogEntry
	var components []plan.Component
	entryAt, componentAt := map[report.Key]int{}, map[string]int{}
	for _, refused := range refusals {
		who, assumed := subjectOf(refused, p.Plan)
		permission, recognized := permissionOf(refused, p)
		name := who.String()
		key := plan.Component{Name: name}.Key(permission.Request)
		if i, seen := entryAt[key]; seen {
			entries[i].Count += refused.Count
			continue
		}
		entryAt[key] = len(entries)
		entries = append(entries, report.LogEntry{
			Key: key, Count: refused.Count, User: who.User, Groups: who.Groups, Request: permission.Request,
			Notes: slices.Concat(assumed, recognized),
		})
		if _, seen := componentAt[name]; !seen {
			componentAt[name] = len(components)
			identity := &plan.Identity{User: who.User, Groups: who.Groups, Method: report.MethodSubject}
			_, _, isAccount := who.ServiceAccount()
			isUnvouched := isAccount && !p.Vouches(who.User)
			components = append(components, plan.Component{Name: name, Identity: identity, Unvouched: isUnvouched})
		}
		component := &components[componentAt[name]]
		component.Permissions = append(component.Permissions, permission)
	}
	return entries, components
}

// subjectOf returns who was refused, without the groups that a login adds, and
// notes on what was assumed.
func subjectOf(refused *refusal.Refused, p *plan.Plan) (rbac.Subject, []string) {
	if refused.Groups != nil {
		return refused.WithGroups(refused.Groups), nil
	}
	who, basis := refused.SubjectIn(p), "its name"
	if !slices.Equal(who.Groups, refused.Subject().Groups) {
		basis = "the component " + refused.ComponentsIn(p)[0].Name
	}
	groups := strings.Join(who.LoggedIn().Groups, ", ")
	return who, []string{fmt.Sprintf("The log gives no groups. Assumed from %s: %s.", basis, groups)}
}

// permissionOf returns the permission to check, and notes on it. The impact comes
// from a component that is known to make the request.
func permissionOf(refused *refusal.Refused, p *needs.Platform) (plan.Permission, []string) {
	_, _, isAccount := refused.Subject().ServiceAccount()
	permission := refusal.Reported{
		Who: refused.Subject(), Request: refused.Request,
		Harm:              true, // A user who brings a log has seen the harm.
		InTenantNamespace: isAccount && refused.InTenantNamespace(p),
	}.Need(p)
	// Only an audit event has groups. Only system users count, since a person may be a tenant, who can provoke
	// any refusal.
	if refused.Groups != nil && !isAccount && rbac.IsSystemName(refused.User) {
		permission.Evidence = report.Refused
	}
	permission.Impact = "Whatever made this request fails, unless it expects a refusal."
	var notes []string
	if known := refused.NeedsIn(p.Plan); len(known) > 0 {
		permission.Impact = cmp.Or(known[0].Impact, permission.Impact)
		notes = append(notes, "The component "+known[0].Component+" needs it.")
	}
	// A node may list only its own pods, and a log message does not show the selector.
	node, q := refused.Subject().NodeName(), &permission.Request
	listsPods := (q.Verb == "list" || q.Verb == "watch") && *q == report.Request{Verb: q.Verb, Resource: "pods"}
	if node != "" && refused.Groups == nil && listsPods {
		q.FieldSelector = "spec.nodeName=" + node
		notes = append(notes, "The log gives no selector. Assumed a kubelet's.")
	}
	return permission, notes
}

func answerRequest(entry report.LogEntry, all map[report.Key]report.Result) (report.LogEntry, report.Result) {
	result, asked := all[entry.Key]
	if !asked {
		result.Key, result.Status, result.Reason = entry.Key, report.Unknown, report.ReasonNotVisible
		result.Message = "The API server was not asked."
		if exporter := all[report.ExporterKey()]; exporter.IsRootProblem() {
			result.CausedBy = &exporter.Key
		}
	}
	if result.Status == report.Skipped {
		result.Status = report.Unknown // The user asked about this request, so it cannot be skipped.
	}
	if !result.Status.IsFault() {
		return entry, result
	}
	if entry.User == rbac.Anonymous {
		result.Reason, result.CausedBy = report.ReasonAnonymous, nil
		result.Message = "A client sent no credential, and was rightly refused."
		result.Fix = report.Advise("If the client is yours, give it a credential. " +
			"A grant to " + rbac.Anonymous + " would be a grant to anyone.")
	} else if caution := caution(entry); caution != "" {
		entry.Notes = append(entry.Notes, caution)
		if result.CausedBy == nil {
			result.Impact += " " + caution
		}
	}
	return entry, result
}

func caution(entry report.LogEntry) string {
	q := entry.Request
	if (rbac.Subject{User: entry.User}).FollowsPods(q) {
		return "This refusal may be right: a node may use this only while one of its pods does, " +
			"and is refused once that pod is gone."
	}
	if gain := rbac.Escalation(q); gain != "" {
		return "This refusal may be right: a grant lets its holder escalate, and " + gain + "."
	}
	return ""
}
