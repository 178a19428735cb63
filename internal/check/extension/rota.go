package extension

import (
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// rota decides which servers are visited when. Those that answer are visited in
// every run. The others take turns, so that no report waits for more than one
// time-out, however many of them there are.
type rota struct {
	seen map[Server]handshake
	// waiting are the silent and the untried servers whose turn is still to come.
	waiting []Server
}

// adopt forgets all but servers, and returns those that answered last time.
func (r *rota) adopt(servers []Server) (answering []Server) {
	known, isRoundOver := r.seen, len(r.waiting) == 0
	r.seen = make(map[Server]handshake, len(servers))
	var untried []Server
	for _, server := range servers {
		last, isKnown := known[server]
		switch {
		case !isKnown:
			last.instead = skipped(report.ReasonUnreachable, "%s waits its turn behind other servers, so its certificate is unseen.", server)
			untried = append(untried, server)
		case last.instead.Reason != report.ReasonUnreachable || last.instead.IsRequestFailure():
			answering = append(answering, server)
		case isRoundOver:
			r.waiting = append(r.waiting, server)
		}
		r.seen[server] = last
	}
	r.waiting = slices.DeleteFunc(append(untried, r.waiting...), func(server Server) bool {
		_, remains := r.seen[server]
		return !remains
	})
	return answering
}

// take ends the wait of the first n servers, or of all if there are fewer.
func (r *rota) take(n int) []Server {
	turn := slices.Clone(r.waiting[:min(n, len(r.waiting))])
	r.waiting = r.waiting[len(turn):]
	return turn
}
