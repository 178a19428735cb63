package certverdict

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Trust is what a chain must end in.
type Trust struct {
	// Source is the label that results and metrics carry.
	Source string
	Pool   *pki.Pool
	// Gaps are the results about parts of it that could not be read or parsed,
	// and so may hold a CA that seems to be missing.
	Gaps []report.Key
	// Unseen is set when one of those parts may be sound, and only hidden from us.
	Unseen bool
}

// Chain records the verdict on verifying s, which has at least one
// certificate, against trust.
func (l *Ledger) Chain(s Subject, trust Trust) {
	policy := l.policy()
	result := report.Result{Key: ChainKey(s.Component, s.Source, trust.Source)}
	intermediates := pki.NewPool(s.Certificates)
	leaves := s.leaves(policy.Now)

	var flaws []flaw
	var shortest pki.Chain
	complete := true
	for _, leaf := range leaves {
		chain, err := trust.Pool.Verify(leaf, intermediates, s.Usage, policy.Now)
		if unknown, ok := errors.AsType[*pki.UnknownAuthorityError](err); ok {
			flaws = append(flaws, authorityFlaw(s, trust, unknown))
			result.Suspects = s.gaps(trust)
		} else if err != nil {
			flaws = append(flaws, usageFlaw(s, leaf, err))
		} else {
			flaws = append(flaws, chainLifeFlaws(policy, s, trust, chain)...)
			if shortest == nil || chain.Life().NotAfter.Before(shortest.Life().NotAfter) {
				shortest = chain
			}
		}
		complete = complete && err == nil
	}
	flaws = append(flaws, nameFlaws(s, leaves[0])...)

	observation := report.Chain{Component: s.Component, Source: s.Source, Trust: trust.Source}
	observation.Valid = !slices.ContainsFunc(flaws, func(f flaw) bool { return f.reason != report.ReasonExpiring })
	if complete {
		observation.NotAfter = shortest.Life().NotAfter
	}
	if !slices.ContainsFunc(flaws, func(f flaw) bool { return f.status == report.Unknown }) {
		l.observe(result.Key, observation)
	}

	if len(flaws) > 0 {
		l.record(result, s, flaws)
		return
	}
	result.Status = report.OK
	result.Message = fmt.Sprintf("%s chains to %s. The chain %s.",
		title(shortest[0]), pki.Describe(shortest[len(shortest)-1]), Lifetime(shortest.Life(), policy.Now))
	l.add(result, nil)
}

// gaps are the damaged sources in which a missing link may have been.
func (s Subject) gaps(trust Trust) []report.Key {
	if len(s.Corrupt) == 0 {
		return trust.Gaps
	}
	return append(slices.Clip(trust.Gaps), CertificateKey(s.Component, s.Source))
}

func (l *Ledger) observe(key report.Key, observation report.Chain) {
	if i, seen := l.chains[key]; !seen {
		l.chains[key] = len(l.findings.Chains)
		l.findings.Chains = append(l.findings.Chains, observation)
	} else if !observation.Valid {
		l.findings.Chains[i] = observation
	}
}

// chainLifeFlaws judges every link by its own lifetime, superseded or not:
// this chain is the best that there is. A CA that outlasts the leaf has not cut
// it short, which is how a rotation is meant to go.
func chainLifeFlaws(policy pki.Policy, s Subject, trust Trust, chain pki.Chain) []flaw {
	var flaws []flaw
	leaf := chain[0]
	for i, cert := range chain {
		place := s.place()
		if i > 0 && i == len(chain)-1 {
			place = "in " + trust.Source
		}
		for _, f := range lifeFlaws(policy, s, cert, place) {
			if f.reason == report.ReasonExpiring && cert.NotAfter.After(leaf.NotAfter) {
				continue
			}
			if cert.NotAfter.Before(leaf.NotAfter) && f.reason != report.ReasonNotYetValid {
				f.message += fmt.Sprintf(" %s %s depends on it, so its own end, at %s, does not count.", title(leaf), s.place(), moment(leaf.NotAfter))
			}
			flaws = append(flaws, f)
		}
	}
	return flaws
}

func authorityFlaw(s Subject, trust Trust, unknown *pki.UnknownAuthorityError) flaw {
	orphan := unknown.Orphan
	issuer := pki.DescribeIssuer(orphan)
	f := flaw{
		fault:  fault("authority " + trust.Source + " " + issuer),
		status: report.Failing, reason: report.ReasonUnknownAuthority,
		fix: fmt.Sprintf("If that CA should be trusted, add it to %s; if it is an intermediate, put it after the certificate. Otherwise issue the certificate again from a trusted CA.",
			trust.Source),
		renewable: true,
	}
	problem := "is signed by no CA in " + trust.Source
	if len(unknown.Namesakes) > 0 {
		problem += ", where one has the same name and another key"
		// Issuing from the CA at hand does harm if that CA is the stale side.
		f.renewable = false
		f.fix = fmt.Sprintf("The CA was made anew, or one side is left over from another cluster. Put the current CA in %s, or issue the certificate again from it, whichever is stale.", trust.Source)
	} else if bytes.Equal(orphan.RawIssuer, orphan.RawSubject) {
		problem = "is self-signed, and not in " + trust.Source
	}
	// Namesakes go first, so that a long list does not lose them.
	others := slices.DeleteFunc(slices.Clone(unknown.Found), func(ca *x509.Certificate) bool { return bytes.Equal(ca.RawSubject, orphan.RawIssuer) })
	found := cmp.Or(pki.List(slices.Concat(unknown.Namesakes, others), pki.Describe), "the system's roots")
	f.message = fmt.Sprintf("%s %s %s.\nNeeds: %s\nFound: %s", title(orphan), s.place(), problem, issuer, found)
	if trust.Unseen {
		f.status = report.Unknown
	}
	return f
}
