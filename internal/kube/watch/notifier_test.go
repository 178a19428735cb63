package watch

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestSignals(t *testing.T) {
	var churn []int
	for at := 0; at <= 2100; at += 150 {
		churn = append(churn, at)
	}
	for name, tc := range map[string]struct{ changes, want []int }{ // In milliseconds.
		"no change":                   {nil, nil},
		"one change":                  {[]int{0}, []int{250, 1250}},
		"a burst":                     {[]int{0, 100, 200}, []int{450, 1450}},
		"a change before a follow-up": {[]int{0, 900}, []int{250, 1150, 2150}},
		"constant churn":              {churn, []int{1000, 2050, 2350, 3350}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n, start := newNotifier(), time.Now()
				signals := n.settled
				go n.run(t.Context())
				for _, at := range tc.changes {
					time.AfterFunc(time.Duration(at)*time.Millisecond, n.touch)
				}
				for i, want := range tc.want {
					<-signals
					if got := int(time.Since(start).Milliseconds()); got != want {
						t.Errorf("signal %d came at %d ms, want %d", i, got, want)
					}
					if last := want == slices.Max(tc.want); n.isDue() == last {
						t.Errorf("after signal %d, isDue is %v", i, n.isDue())
					}
				}
				if time.Sleep(time.Hour); len(signals) > 0 {
					t.Error("got a signal too many")
				}
			})
		})
	}
}
