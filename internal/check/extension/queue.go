package extension

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// probeQueue decides when each server is probed. Servers that answer are probed
// in every run. The others take turns, so that no report waits for more than
// one timeout, however many there are.
type probeQueue struct {
	seen map[Server]handshake
	// waiting holds the unreachable and the new servers whose turn is still to come.
	waiting []Server
}

// update sets the servers to probe, and returns those that answered last time.
func (q *probeQueue) update(servers []Server) (answering []Server) {
	known, isRoundOver := q.seen, len(q.waiting) == 0
	q.seen = make(map[Server]handshake, len(servers))
	var untried []Server
	for _, server := range servers {
		last, isKnown := known[server]
		switch {
		case !isKnown:
			last.noChain = skipped(report.ReasonUnreachable,
				"%s waits its turn behind other servers, so its certificate is not checked.", server)
			untried = append(untried, server)
		case last.noChain.Reason != report.ReasonUnreachable || last.noChain.IsRequestFailure():
			answering = append(answering, server)
		case isRoundOver:
			q.waiting = append(q.waiting, server)
		}
		q.seen[server] = last
	}
	q.waiting = slices.DeleteFunc(append(untried, q.waiting...), func(server Server) bool {
		_, remains := q.seen[server]
		return !remains
	})
	return answering
}

// take removes and returns the first n waiting servers, or all if there are fewer.
func (q *probeQueue) take(n int) []Server {
	batch := slices.Clone(q.waiting[:min(n, len(q.waiting))])
	q.waiting = q.waiting[len(batch):]
	return batch
}
