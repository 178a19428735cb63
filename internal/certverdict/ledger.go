// Package certverdict turns certificates into results about expiry and chains,
// so that every check which meets one says the same thing in the same words.
package certverdict

import (
	"crypto/sha256"
	"crypto/x509"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/plan"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// CertificateKey is the key of the result about the certificates in source.
func CertificateKey(component, source string) report.Key {
	return report.Key{Check: report.CheckCertificate, Component: component, Target: source}
}

// ChainKey is the key of the result about verifying source against trust.
func ChainKey(component, source, trust string) report.Key {
	return report.Key{Check: report.CheckChain, Component: component, Target: source + " trusted by " + trust}
}

// Subject is the content of one source, and what must be true of it.
type Subject struct {
	Component string
	// Source is the label that results and metrics carry.
	Source string
	pki.Bundle
	// ServedBy is the address of the server that presented the certificates,
	// and is empty for stored ones.
	ServedBy string
	// Usage, all of Names and one of CommonNames are demanded of the leaf.
	Usage       config.Usage
	Names       []string
	CommonNames []string
	// KeyFile holds the leaf's private key, and KeyErr says why it cannot serve.
	KeyFile string
	KeyErr  error

	Impact string
	// Fix says how to renew the leaf, and what to restart.
	Fix string
	// Explains are the results that follow from a fault of the subject.
	Explains []report.Key
}

// leaves are the certificates that a peer would verify.
func (s Subject) leaves(now time.Time) []*x509.Certificate {
	if s.ServedBy != "" {
		return s.Certificates[:1]
	}
	return pki.Leaves(s.Certificates, now)
}

// Ledger collects the findings of one run, with no key or series twice. Of the
// results that share a fault, such as one certificate kept in several places,
// it makes all but one consequences. It keeps no certificate.
type Ledger struct {
	plan *plan.Plan
	now  func() time.Time

	findings  report.Findings
	faults    [][]fault // Of each result.
	results   map[report.Key]int
	chains    map[report.Key]int
	described map[report.Key]bool
}

// fault identifies something that is wrong, wherever it shows.
type fault string

func lifeFault(cert *x509.Certificate) fault {
	sum := sha256.Sum256(cert.Raw)
	return "life " + fault(sum[:])
}

func sourceFault(origin string) fault { return "source " + fault(origin) }

// NewLedger returns a ledger that judges by the thresholds of p.
func NewLedger(p *plan.Plan, now func() time.Time) *Ledger {
	return &Ledger{plan: p, now: now, results: map[report.Key]int{}, chains: map[report.Key]int{}, described: map[report.Key]bool{}}
}

// policy reads the clock anew, or a certificate issued during the run would
// start in the future.
func (l *Ledger) policy() pki.Policy {
	return pki.Policy{Now: l.now(), Expiry: l.plan.Expiry, ValidFor: l.plan.ValidFor}
}

// Add records a result that was reached without any certificate. Problems with
// the same origin, which may be empty, are one fault.
func (l *Ledger) Add(result report.Result, origin string) {
	if origin != "" && result.Status.IsProblem() {
		l.add(result, []fault{sourceFault(origin)})
	} else {
		l.add(result, nil)
	}
}

func (l *Ledger) add(result report.Result, faults []fault) {
	i, seen := l.results[result.Key]
	if !seen {
		l.results[result.Key] = len(l.findings.Results)
		l.findings.Results = append(l.findings.Results, result)
		l.faults = append(l.faults, faults)
	} else if result.Status.WorseThan(l.findings.Results[i].Status) {
		l.findings.Results[i], l.faults[i] = result, faults
	}
}

// Findings returns what was recorded, and ends the ledger's use.
func (l *Ledger) Findings() report.Findings {
	owners := map[fault]report.Key{}
	// A source says better than a chain what to replace, so sources go first.
	for _, chains := range []bool{false, true} {
		for i := range l.findings.Results {
			if result := &l.findings.Results[i]; (result.Check == report.CheckChain) == chains {
				claim(owners, result, l.faults[i])
			}
		}
	}
	return l.findings
}

// claim gives result the faults that have no owner yet. Only if there are none
// does it become a consequence, so that no fault hides behind another.
func claim(owners map[fault]report.Key, result *report.Result, faults []fault) {
	var suspects []report.Key
	for _, f := range faults {
		if owner, owned := owners[f]; !owned {
			owners[f] = result.Key
		} else if owner != result.Key {
			suspects = append(suspects, owner)
		}
	}
	if len(suspects) == len(faults) {
		result.Suspects = slices.Concat(result.Suspects, suspects)
	}
}
