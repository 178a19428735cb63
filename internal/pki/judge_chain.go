package pki

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Trust is what a chain must end in.
type Trust struct {
	// Source is the label that results and metrics carry.
	Source string
	Pool   *Pool
	// Damaged is a part that could not be read or parsed, and so may hold a CA that
	// seems to be missing. Via is an object through which CAs get into it.
	Damaged, Via string
	// Unseen is set when a damaged part may be sound, and only hidden from us.
	Unseen bool
}

// Chain returns the verdict on verifying s, which has at least one certificate,
// against trust, under key.
func (p Policy) Chain(key report.Key, s Subject, trust Trust) report.Findings {
	intermediates := NewPool(s.Certificates)
	leaves := s.leaves(p.Now)

	var flaws []flaw
	var shortest Chain
	complete := true
	for _, leaf := range leaves {
		chain, err := trust.Pool.Verify(leaf, intermediates, s.Usage, p.Now)
		if unknown, ok := errors.AsType[*UnknownAuthorityError](err); ok {
			flaws = append(flaws, authorityFlaw(s, leaf, trust, unknown))
		} else if err != nil {
			flaws = append(flaws, usageFlaw(s, leaf, err))
		} else {
			flaws = append(flaws, p.chainLifeFlaws(s, trust, chain)...)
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
	result := verdict(key, s, flaws)
	if result.Status == report.OK {
		result.Message = fmt.Sprintf("%s chains to %s. The chain %s.",
			title(shortest[0]), Describe(shortest[len(shortest)-1]), Lifetime(shortest.Life(), p.Now))
	}
	findings := report.Findings{Results: []report.Result{result}}
	if !slices.ContainsFunc(flaws, func(f flaw) bool { return f.status == report.Unknown }) {
		findings.Chains = []report.Chain{observation}
	}
	return findings
}

// chainLifeFlaws judges every link by its own lifetime, superseded or not:
// this chain is the best that there is. A CA that outlasts the leaf has not cut
// it short, which is how a rotation is meant to go.
func (p Policy) chainLifeFlaws(s Subject, trust Trust, chain Chain) []flaw {
	var flaws []flaw
	leaf := chain[0]
	for i, cert := range chain {
		place := s.place()
		if i > 0 && i == len(chain)-1 {
			place = "in " + trust.Source
		}
		for _, f := range p.lifeFlaws(s, cert, leaf, place) {
			if f.reason == report.ReasonExpiring && cert.NotAfter.After(leaf.NotAfter) {
				continue
			}
			if cert.NotAfter.Before(leaf.NotAfter) && f.reason != report.ReasonNotYetValid {
				f.message += fmt.Sprintf(" %s %s depends on it, so its own end, at %s, does not count.", title(leaf), s.place(), report.Minute(leaf.NotAfter))
			}
			flaws = append(flaws, f)
		}
	}
	return flaws
}

func authorityFlaw(s Subject, leaf *x509.Certificate, trust Trust, unknown *UnknownAuthorityError) flaw {
	orphan := unknown.Unverified
	issuer := DescribeIssuer(orphan)
	if len(s.Corrupt) > 0 {
		trust.Damaged = cmp.Or(trust.Damaged, s.Source)
	}
	f := flaw{
		faults: report.Faults(report.Untrusted{Certificate: Fingerprint(leaf), Issuer: issuer, Trust: trust.Source, Damaged: trust.Damaged, Via: trust.Via}),
		status: report.Failing, reason: report.ReasonUnknownAuthority,
		fix: fmt.Sprintf("If that CA should be trusted, add it to %s; if it is an intermediate, put it after the certificate. Otherwise issue each certificate that it signed again, from a trusted CA.",
			trust.Source),
		cure: renew,
	}
	problem := "is signed by no CA in " + trust.Source
	if len(unknown.SameName) > 0 {
		problem += ", where one has the same name and another key"
		// Issuing from the CA at hand does harm if that CA is the stale side.
		f.cure = noCure
		f.fix = fmt.Sprintf("The CA was made anew, or one side is left over from another cluster. Put the current CA in %s, or issue each certificate named here again from it, whichever is stale.", trust.Source)
	} else if bytes.Equal(orphan.RawIssuer, orphan.RawSubject) {
		problem = "is self-signed, and not in " + trust.Source
	}
	// Namesakes go first, so that a long list does not lose them.
	others := slices.DeleteFunc(slices.Clone(unknown.Found), func(ca *x509.Certificate) bool { return bytes.Equal(ca.RawSubject, orphan.RawIssuer) })
	found := cmp.Or(report.List(slices.Concat(unknown.SameName, others), Describe), "the system's roots")
	f.message = fmt.Sprintf("%s %s %s.\nNeeds: %s\nFound: %s", title(orphan), s.place(), problem, issuer, found)
	if trust.Unseen {
		f.status = report.Unknown
	}
	return f
}
