package config

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Matches reports whether a covers r at the given time, whatever r's status.
// An acceptance that names a node covers nothing until OnNode has matched it.
func (a Acceptance) Matches(r report.Result, now time.Time) bool {
	return a.Node == "" && !a.HasLapsed(now) && (a.Reason == "" || a.Reason == r.Reason) && a.Names(r.Key)
}

// Names reports whether a's patterns fit key.
func (a Acceptance) Names(key report.Key) bool {
	if len(a.Targets) > 0 {
		sameComponent := a.Component == "" || a.Component == key.Component
		return matches(a.Check, key.Check) && sameComponent && slices.Contains(a.Targets, key.Target)
	}
	return matches(a.Check, key.Check) && matches(a.Component, key.Component) && matches(a.Target, key.Target)
}

// HasLapsed reports whether its last day is over.
func (a Acceptance) HasLapsed(now time.Time) bool {
	return !a.Until.IsZero() && !now.Before(a.Until.AddDate(0, 0, 1))
}

// OnNode returns a without its limit to certain nodes, if the named node is one of them.
func (a Acceptance) OnNode(name string) Acceptance {
	if matches(a.Node, name) {
		a.Node = ""
	}
	return a
}

// String writes a as in the configuration file, without why and until.
func (a Acceptance) String() string {
	var fields []string
	for _, field := range [][2]string{
		{"check", a.Check}, {"component", a.Component}, {"target", a.Target}, {"reason", string(a.Reason)}, {"node", a.Node},
	} {
		if field[1] != "" {
			fields = append(fields, field[0]+": "+strconv.QuoteToASCII(field[1]))
		} else if field[0] == "target" && len(a.Targets) > 0 {
			quoted := make([]string, len(a.Targets))
			for i, target := range a.Targets {
				quoted[i] = strconv.QuoteToASCII(target)
			}
			fields = append(fields, "targets: ["+strings.Join(quoted, ", ")+"]")
		}
	}
	return "{" + strings.Join(fields, ", ") + "}"
}

// AcceptancesOf returns entries that accept a problem with these consequences, and nothing that comes later.
func AcceptancesOf(problem report.Result, consequences []report.Result) []Acceptance {
	_, isRemoved := report.FaultOf[report.WorkloadRemoved](problem)
	isCause := len(consequences) > 0 || isRemoved || problem.Check == report.CheckBinding
	if !isCause && !strings.Contains(problem.Component+problem.Target, "*") {
		key := problem.Key
		return []Acceptance{{Check: key.Check, Component: key.Component, Target: key.Target, Reason: problem.Reason}}
	}
	// Each entry has a reason. Otherwise accepting an expiring certificate would hide its expiry too.
	entryOf := func(r report.Result) [2]string {
		if r.Reason == report.ReasonRoleMissing {
			r.Reason = report.ReasonDenied
		}
		return [2]string{r.Component, string(r.Reason)}
	}
	shown := append([]report.Result{problem}, consequences...)
	shown = slices.DeleteFunc(shown, func(r report.Result) bool { return !r.Status.IsFault() })
	var entries []Acceptance
	for _, own := range report.GroupBy(shown, entryOf) {
		a := Acceptance{Check: own[0].Check, Component: own[0].Component, Reason: own[0].Reason}
		for _, r := range own {
			if a.Targets = append(a.Targets, r.Target); r.Check != a.Check {
				a.Check = ""
			}
			if r.Reason != a.Reason {
				a.Reason = ""
			}
		}
		entries = append(entries, a)
	}
	return entries
}

// matches reports whether text fits pattern. Unlike in path.Match, * also
// matches slashes, which targets contain.
func matches(pattern, text string) bool {
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return pattern == "" || pattern == text
	}
	rest, found := strings.CutPrefix(text, parts[0])
	for i := 1; found && i < len(parts)-1; i++ {
		_, rest, found = strings.Cut(rest, parts[i])
	}
	return found && strings.HasSuffix(rest, parts[len(parts)-1])
}

func (a *Acceptance) validate(p place) {
	a.Origin = p.Position
	oneOf(p.field("reason"), a.Reason, report.Reasons()...)
	misspelt := slices.ContainsFunc([]string{"check", "component", "target", "targets", "reason"}, p.hasFailed)
	switch {
	case a.Targets != nil && len(a.Targets) == 0:
		p.field("targets").errorf("this list is empty; expected the targets to accept")
	case a.Targets != nil && a.Target != "":
		p.errorf("expected target or targets, not both")
	}
	if !misspelt && a.Reason == "" && a.Targets == nil && strings.Trim(a.Check+a.Component+a.Target+a.Node, "*") == "" {
		p.errorf("this would accept every problem; expected a check, component, target or reason that narrows it")
	}
}
