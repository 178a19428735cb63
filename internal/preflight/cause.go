package preflight

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/kube"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/manifest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// withHarm returns broken, and the denials of harms. Each denial follows from
// one of broken, or else from a result about the object that causes it.
func (f *forecast) withHarm(broken []report.Result, harms []*harm) []report.Result {
	results := slices.Clone(broken)
	missingRoleAt := map[string]int{}
	for i, result := range broken {
		if result.Reason == report.ReasonRoleMissing {
			missingRoleAt[result.Target] = i
		}
	}
	for _, h := range harms {
		h.denials = slices.DeleteFunc(h.denials, func(d denial) bool {
			isMoot := !d.Status.IsFault() || f.isAccepted(d.Result)
			if isMoot {
				results = append(results, d.Result)
			}
			return isMoot
		})
	}
	harms = slices.DeleteFunc(harms, func(h *harm) bool { return len(h.denials) == 0 })
	for _, group := range report.GroupBy(harms, func(h *harm) manifest.ID { return h.cause.ID }) {
		cause, impact := f.explain(group), "Whatever relies on these requests would be refused."
		if hasNeed(group) {
			impact = ""
		}
		if i, ok := missingRoleAt[bindingOf(group[0])]; ok {
			_, denied, _ := strings.Cut(cause.Message, "\n")
			results[i].Message += "\n" + denied
			results[i].Impact, cause = "", results[i] // It takes over the impacts of its consequences.
		} else {
			results = append(results, cause)
		}
		for _, h := range group {
			for _, d := range h.denials {
				d.CausedBy, d.Message, d.Fix = &cause.Key, fmt.Sprintf("%s: %s", h.cause.At, d.Message), report.Advise(fmt.Sprintf("See the fix of its cause, %s.", cause.Key))
				d.Impact = cmp.Or(d.Impact, impact)
				results = append(results, d.Result)
			}
		}
	}
	return results
}

// bindingOf names the binding through which h's requests come today, or were meant to.
func bindingOf(h *harm) string {
	if h.grant.Binding != nil {
		return h.grant.Binding.String()
	}
	if h.cause.Binding != nil {
		return h.cause.Binding.String()
	}
	return ""
}

func hasNeed(group []*harm) bool {
	return slices.ContainsFunc(group, func(h *harm) bool { return h.isNeed })
}

// explain returns a warning, which the diagnosis raises to the worst of its consequences.
func (f *forecast) explain(group []*harm) report.Result {
	first, object := group[0], group[0].cause
	what := "would change"
	switch {
	case first.grant.Binding == nil && object.Workload != nil:
		what = "has needs that no role in the manifests meets"
	case first.grant.Binding == nil:
		what = "lacks what the new version needs"
	case f.Applied.Objects[object.ID] == nil:
		what = "would be removed"
	case object.Workload != nil:
		what = "would run as another account"
	}
	lines := []string{fmt.Sprintf("%s: %s %s.", object.At, object, what)}
	victims := report.GroupBy(group, func(h *harm) string { return h.who.String() })
	for _, own := range victims[:min(len(victims), 3)] {
		var requests []string
		for _, h := range own {
			for _, d := range h.denials {
				if text := d.request.ForNode("<node>").String(); !slices.Contains(requests, text) && len(requests) < maxReviews {
					requests = append(requests, text)
				}
			}
		}
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("It would deny %s: %s. %s", f.describe(own[0].who), report.Join(requests), f.exposure(own))))
	}
	if len(victims) > 3 {
		lines = append(lines, fmt.Sprintf("It hurts %d more identities, which -v lists.", len(victims)-3))
	}
	if f.Client != nil && !slices.ContainsFunc(group, func(h *harm) bool { _, _, isAccount := h.who.ServiceAccount(); return isAccount }) {
		lines = append(lines, "This goes by RBAC. If the cluster has an authorizer after it, such as a cloud's, the loss is uncertain.")
	}
	component := f.nameOf(first.who.User)
	if first.isNeed {
		component = first.denials[0].Component
	}
	return report.Result{
		Key:    report.Key{Check: report.CheckGrant, Component: component, Target: object.String()},
		Status: report.Warning, Reason: report.ReasonDenied, Message: strings.Join(lines, "\n"), Fix: f.remedy(group),
	}
}

// exposure says whether only old pods are hurt, for as long as a roll-out takes.
func (f *forecast) exposure(own []*harm) string {
	who, workloads := own[0].who, f.users[own[0].who.User]
	isUpgraded := len(workloads) > 0 && !slices.ContainsFunc(workloads, func(w *kube.Workload) bool {
		old := f.earlier[workloadID(w)]
		return old != nil && slices.Equal(old.Images, w.Images)
	})
	neededBefore := slices.ContainsFunc(f.before.components[who.User], func(c *plan.Component) bool {
		return slices.ContainsFunc(c.Permissions, func(p plan.Permission) bool {
			return !p.Forbidden && f.allows(f.before, who, p.Request) && !f.allows(f.after, who, p.Request)
		})
	})
	switch {
	case hasNeed(own):
		return ""
	case own[0].oldPodsOnly:
		return "Only old pods are exposed, during the roll-out: the new ones have another account."
	case isUpgraded && neededBefore:
		return "Only old pods are known to need this, and they are exposed during the roll-out."
	case isUpgraded:
		return "Its image changes too. If the new one does without this, only old pods are exposed, during the roll-out."
	}
	return ""
}

// remedy says what to write in the manifests.
func (f *forecast) remedy(group []*harm) report.Fix {
	first, object := group[0], group[0].cause
	var fix report.Fix
	switch applied := f.Applied.Objects[object.ID]; {
	case applied == nil && first.grant.Binding != nil:
		fix = report.Advise(fmt.Sprintf("Keep %s in the manifests, as it is at %s.", object, object.At))
	case object.Binding != nil && first.grant.Binding != nil && object.Binding.Role == first.grant.Role.Ref:
		lost := slices.DeleteFunc(first.grant.Binding.Subjects(), object.Binding.Names)
		fix = report.Advise(fmt.Sprintf("At %s, keep among the subjects: %s.", object.At, cmp.Or(report.List(lost, rbac.Subject.String), first.who.String())))
	case object.Role != nil && object.Role.Aggregation == nil && first.grant.Role != nil && first.grant.Role.Aggregation != nil && object.Role.Labels != f.labelsBefore(object):
		fix = report.Advise(fmt.Sprintf("At %s, keep the labels by which %s takes in its rules.", object.At, first.grant.Role.AsRole()))
	case object.Role != nil && object.Role.Aggregation == nil:
		fix = report.Advise(fmt.Sprintf("At %s, add these under rules:", object.At)).And(rulesOf(group))
	default:
		where := "ClusterRole"
		if !slices.ContainsFunc(group, func(h *harm) bool { return h.namespace != first.namespace }) && first.namespace != "" {
			where = "Role in " + first.namespace
		}
		fix = report.Advise(fmt.Sprintf("Add a %s with these rules to the manifests, and bind it to %s:", where, first.who.OnNode("<node>"))).And(rulesOf(group))
	}
	if !hasNeed(group) {
		fix = fix.And(report.Advise("If the loss is meant, take it away in the release after this one, accept it, or pass --fail-on=failing."))
	}
	return fix
}

func (f *forecast) labelsBefore(object *manifest.Object) rbac.Tags {
	if old := f.before.Role(object.Role.Ref); old != nil {
		return old.Labels
	}
	return object.Role.Labels
}

// rulesOf returns a line of YAML for each rule that would end the denials. Each is
// written as JSON, so that a line break in a name stays escaped.
func rulesOf(group []*harm) report.Fix {
	var fix report.Fix
	seen := map[string]bool{}
	lost := map[rbac.Grant]bool{}
	for _, h := range group {
		lost[h.grant] = lost[h.grant] || !h.isNeed
	}
	for _, h := range group {
		if h.isNeed && lost[h.grant] {
			continue // The lost rules of that grant cover this need.
		}
		for _, rule := range h.rules {
			if text, _ := json.Marshal(rule); !seen[string(text)] {
				seen[string(text)], fix.Advice = true, append(fix.Advice, "- "+string(text))
			}
		}
	}
	return fix
}
