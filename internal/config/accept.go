package config

import (
	"slices"
	"strings"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Matches reports whether a covers r at the given time, whatever r's status.
func (a Acceptance) Matches(r report.Result, now time.Time) bool {
	return (a.Until.IsZero() || now.Before(a.Until.AddDate(0, 0, 1))) &&
		(a.Reason == "" || a.Reason == r.Reason) &&
		matches(a.Check, r.Check) && matches(a.Component, r.Component) && matches(a.Target, r.Target)
}

// matches is not path.Match, whose * stops at the slashes that targets hold.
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
	oneOf(p.field("reason"), a.Reason, report.Reasons()...)
	misspelt := slices.ContainsFunc([]string{"check", "component", "target", "reason"}, func(name string) bool {
		return p.failed[p.field(name).Field]
	})
	if !misspelt && a.Reason == "" && strings.Trim(a.Check+a.Component+a.Target, "*") == "" {
		p.errorf("this would accept every problem; expected a check, component, target or reason that narrows it")
	}
}
