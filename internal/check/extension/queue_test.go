package extension

import (
	"crypto/x509"
	"slices"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestSilentServersTakeTurnsAndAnsweringOnesDoNot(t *testing.T) {
	var r probeQueue
	// run probes as a Run does, with turns of two. Only c answers.
	run := func(hosts, want string) {
		t.Helper()
		var servers []Server
		for _, host := range hosts {
			servers = append(servers, Server{host: string(host)})
		}
		got := ""
		for _, server := range slices.Concat(r.update(servers), r.take(2)) {
			got += server.host
			if r.seen[server] = (handshake{noChain: skipped(report.ReasonUnreachable, "silent")}); server.host == "c" {
				r.seen[server] = handshake{chain: []*x509.Certificate{{}}}
			}
		}
		if got != want || len(r.seen) != len(hosts) {
			t.Fatalf("of %s it probed %s and keeps %d, want %s", hosts, got, len(r.seen), want)
		}
	}
	run("abcdefg", "ab")
	run("abcdefg", "cd")
	run("abcdfgn", "cnf") // A new one goes first, and one that is gone loses its turn.
	run("abcdfgn", "cg")
	run("abcdfgn", "cab")
}
