package certverdict

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// ServedKey is the key of the result about what address serves in place of source.
func ServedKey(component, source, address string) report.Key {
	return report.Key{Check: report.CheckServed, Component: component, Target: source + " served at " + address}
}

// Served records the verdict on the certificates of s, which a server presents,
// against stored, the leaf that its file holds. aboutFile are the results about
// that file: while it is faulty, a restart is no cure.
func (l *Ledger) Served(s Subject, stored *x509.Certificate, aboutFile []report.Key) {
	policy, leaf := l.policy(), s.Certificates[0]
	result := report.Result{Key: ServedKey(s.Component, s.Source, s.ServedBy), Suspects: aboutFile}
	if !pki.Replaces(stored, leaf) {
		result.Status, result.Reason = report.Skipped, report.ReasonNotVisible
		result.Message = fmt.Sprintf("%s %s is no earlier version of the one in %s, so another server answers there.", title(leaf), s.place(), s.Source)
		l.add(result, nil)
		return
	}
	l.describe(result.Key, s.Certificates, nil)

	flaws := slices.Concat(lifeFlaws(policy, s, leaf, s.place()), nameFlaws(s, leaf))
	switch {
	case !leaf.Equal(stored):
		l.record(result, s, []flaw{staleFlaw(s, stored, policy, flaws)})
	case len(flaws) > 0 && len(s.Explains) > 0:
		// Where the file's own result has these flaws, this one ties the clients to it.
		l.record(result, s, flaws)
	default:
		result.Status, result.Message = report.OK, fmt.Sprintf("%s serves the certificate in %s.", s.ServedBy, s.Source)
		l.add(result, nil)
	}
}

// staleFlaw is as severe as the flaws of what is still served.
func staleFlaw(s Subject, stored *x509.Certificate, policy pki.Policy, flaws []flaw) flaw {
	leaf := s.Certificates[0]
	stale := flaw{
		fault: "stale " + lifeFault(leaf), status: report.Warning, reason: report.ReasonNotReloaded, renewable: true,
		message: fmt.Sprintf("%s still serves a certificate that %s no longer holds.\nServed: %s\nOn disk: %s",
			s.ServedBy, s.Source, Lifetime(pki.LifeOf(leaf), policy.Now), Lifetime(pki.LifeOf(stored), policy.Now)),
		fix: "Restart the server, so that it loads the file, which needs no renewal.",
	}
	for _, f := range flaws {
		if f.status.WorseThan(stale.status) {
			stale.status = f.status
		}
		if f.reason == report.ReasonNameMismatch {
			stale.message += "\n" + f.message
		}
	}
	return stale
}
