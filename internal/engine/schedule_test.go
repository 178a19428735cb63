package engine

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestJitterSpreadsAFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 600
		var scripts []*script
		var engines []*Engine
		for range size {
			s := newScript("agent")
			e := newEngine(s)
			e.options.Jitter, e.options.StartJitter = true, 30*time.Second
			go e.Run(t.Context())
			scripts, engines = append(scripts, s), append(engines, e)
		}
		runs := func() (total int) {
			for _, s := range scripts {
				s.with(func() { total += s.runs })
			}
			return total
		}
		pass(5 * time.Second)
		if got := runs(); got < size/12 || got > size/4 {
			t.Errorf("%d of %d started in a sixth of the jitter", got, size)
		}
		pass(25 * time.Second)
		if slices.ContainsFunc(engines, func(e *Engine) bool { return !e.Ready() }) {
			t.Fatal("an engine is not ready")
		}
		// A reload of the whole fleet must not bring it into step.
		for i, s := range scripts {
			s.with(func() { s.nodes = []string{"new"} })
			engines[i].Replan()
		}
		pass(2 * time.Minute)
		for range 6 {
			before := runs()
			pass(10 * time.Second)
			if got := runs() - before; got < size/12 || got > size/4 {
				t.Errorf("%d of %d ran in a sixth of the interval", got, size)
			}
		}
	})
}

func TestChangingPlanMakesNoTightLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript("agent")
		e := start(t, s)
		for i := range 1000 {
			s.with(func() { s.nodes = []string{strconv.Itoa(i)} })
			e.Replan()
			pass(time.Millisecond)
		}
		pass(planCooldown)
		s.with(func() {
			if s.runs != 3 {
				t.Errorf("got %d runs, want one each for the first plan, the first change and the last", s.runs)
			}
		})
	})
}
