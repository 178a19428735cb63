// Package parallel runs work concurrently, and raises a panic again in the caller. A panic that stayed on
// a goroutine of its own would end the process.
// It may import no other package of ours.
package parallel

import (
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// Panic is a panic that was caught, with the stack of the goroutine that raised it.
type Panic struct{ Message, Stack string }

func (p *Panic) Error() string { return p.Message + "\n" + p.Stack }

// Catch calls work, and returns its panic or nil.
func Catch(work func()) (caught *Panic) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case *Panic:
			caught = value
		default:
			caught = &Panic{Message: fmt.Sprint(value), Stack: string(debug.Stack())}
		}
	}()
	work()
	return nil
}

// For calls work for each index below n, in order and at most limit at a time.
// Once all have ended, it raises the first panic among them again.
func For(limit, n int, work func(i int)) {
	var workers sync.WaitGroup
	var next atomic.Int64
	var first atomic.Pointer[Panic]
	for range min(limit, n) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				first.CompareAndSwap(nil, Catch(func() { work(i) }))
			}
		})
	}
	workers.Wait()
	if caught := first.Load(); caught != nil {
		panic(caught)
	}
}

// Start begins work, and returns a function that waits for it and raises its panic again.
func Start(work func()) (wait func()) {
	var caught *Panic
	var worker sync.WaitGroup
	worker.Go(func() { caught = Catch(work) })
	return func() {
		if worker.Wait(); caught != nil {
			panic(caught)
		}
	}
}

// Signal wakes the receiver of c without blocking. c must have a buffer of one.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
