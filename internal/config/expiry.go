package config

import (
	"cmp"

	"github.com/prometheus/common/model"
)

// Expiry says how little life may be left before a warning and a failure.
type Expiry struct {
	Warning Threshold `yaml:"warning"`
	Failing Threshold `yaml:"failing"`
}

// Threshold is reached when the remaining life is below both Percent of the
// whole life and a fixed time, which is Leaf, or CA for a certificate authority.
type Threshold struct {
	Percent float64        `yaml:"percent"`
	Leaf    model.Duration `yaml:"leaf"`
	CA      model.Duration `yaml:"ca"`
}

// OwnExpiry is one component's Expiry. A zero field keeps the general setting.
type OwnExpiry Expiry

// Over returns general with the fields that e sets replaced.
func (e *OwnExpiry) Over(general Expiry) Expiry {
	over := func(own, general Threshold) Threshold {
		// A duration without a percent applies whatever the lifetime.
		if own.Percent == 0 && own.Leaf+own.CA > 0 {
			own.Percent = 100
		}
		return Threshold{
			Percent: cmp.Or(own.Percent, general.Percent),
			Leaf:    cmp.Or(own.Leaf, general.Leaf),
			CA:      cmp.Or(own.CA, general.CA),
		}
	}
	return Expiry{Warning: over(e.Warning, general.Warning), Failing: over(e.Failing, general.Failing)}
}

func (t *Threshold) validate(p place) {
	if inRange := t.Percent >= 0 && t.Percent <= 100; !inRange {
		p.field("percent").errorf("expected a number from 0 to 100")
	}
}

func (e *Expiry) validate(p place) {
	ordered := func(field string, inOrder bool, warning, failing any) {
		early, late := p.field("warning").field(field), p.field("failing").field(field)
		if inOrder || p.failed[early.Field] || p.failed[late.Field] {
			return
		}
		// Point at the one that was written: the other may be a default.
		if p.lines[late.Field] == 0 {
			late = early
		}
		late.errorf("the failure (%v left) would come before the warning (%v left); "+
			"expected failing.%s to be at most warning.%[3]s", failing, warning, field)
	}
	w, f := e.Warning, e.Failing
	ordered("percent", f.Percent <= w.Percent, w.Percent, f.Percent)
	ordered("leaf", f.Leaf <= w.Leaf, w.Leaf, f.Leaf)
	ordered("ca", f.CA <= w.CA, w.CA, f.CA)
}
