// Package parallel runs work whose errors are results, and so stop nothing.
package parallel

import "golang.org/x/sync/errgroup"

// For calls do with every index below n, at most limit at a time.
func For(n, limit int, do func(int)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range n {
		group.Go(func() error {
			do(i)
			return nil
		})
	}
	_ = group.Wait()
}
