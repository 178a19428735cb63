package parallel

import (
	"strings"
	"sync/atomic"
	"testing"
)

func explode() { panic("boom") }

func TestAPanicReachesTheCallerWithItsOwnStack(t *testing.T) {
	var done atomic.Int64
	for name, work := range map[string]func(){
		"For": func() {
			For(2, 10, func(i int) {
				if done.Add(1); i == 3 {
					explode()
				}
			})
		},
		"Start":  func() { Start(explode)() },
		"nested": func() { Start(func() { For(1, 1, func(int) { explode() }) })() },
	} {
		if caught := Catch(work); caught == nil || caught.Message != "boom" || !strings.Contains(caught.Stack, "explode") {
			t.Errorf("%s: got %v", name, caught)
		}
	}
	if done.Load() != 10 {
		t.Errorf("the panic cost other work: %d of 10 ran", done.Load())
	}
}
