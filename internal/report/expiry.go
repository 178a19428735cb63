package report

import (
	"cmp"
	"slices"
	"time"
)

// Renewer is what renews a certificate or token. The zero Renewer is unknown.
type Renewer struct {
	Name string `json:"renewedBy"`
	// Automatic is set if no person has to act.
	Automatic bool `json:"automatic"`
}

// The kinds of Expiry.
const (
	KindCertificate = "certificate"
	KindToken       = "token"
)

// Expiry is one row in the list of all certificates and tokens.
type Expiry struct {
	Context   string `json:"context,omitempty"`
	Cluster   string `json:"cluster,omitempty"`
	Node      string `json:"node,omitempty"`
	Component string `json:"component"`
	Kind      string `json:"kind"`
	Source    string `json:"source"`
	Subject   string `json:"subject"`
	Issuer    string `json:"issuer"`
	// NotAfter is zero for a token that states no expiry.
	NotAfter time.Time `json:"notAfter,omitzero"`
	// Status is the verdict on its dates alone, or Skipped if they are not judged.
	Status Status `json:"status"`
	Renewer
}

// Expiries lists every certificate and token of r, in order of expiry. Tokens that state none come last.
func (r *Report) Expiries() []Expiry {
	all := slices.Clone(r.OnNodes)
	node, isNode := r.Node()
	if !isNode {
		node = ""
	}
	for _, c := range r.Certificates {
		all = append(all, Expiry{
			Node: node, Component: c.Component, Kind: KindCertificate, Source: c.Source,
			Subject: c.SubjectCN, Issuer: c.IssuerCN, NotAfter: c.NotAfter, Status: c.Lifetime, Renewer: c.Renewer,
		})
	}
	for _, t := range r.Tokens {
		all = append(all, Expiry{
			Node: node, Component: t.Component, Kind: KindToken, Source: t.Source,
			Subject: t.Subject, Issuer: t.Issuer, NotAfter: t.Expires, Status: t.Lifetime, Renewer: t.Renewer,
		})
	}
	for i := range all {
		all[i].Cluster, all[i].NotAfter = r.Cluster, all[i].NotAfter.UTC()
	}
	for _, member := range r.Members {
		for _, e := range member.Expiries() {
			e.Context = member.Context
			all = append(all, e)
		}
	}
	slices.SortStableFunc(all, func(a, b Expiry) int {
		return cmp.Or(a.NotAfter.Compare(b.NotAfter), cmp.Compare(a.Context, b.Context), cmp.Compare(a.Node, b.Node),
			cmp.Compare(a.Component, b.Component), cmp.Compare(a.Source, b.Source))
	})
	return Prefer(all, func(e Expiry) bool { return !e.NotAfter.IsZero() })
}

// ReadsCertificates reports whether a check reads certificates or tokens.
func ReadsCertificates(check string) bool {
	return slices.Contains([]string{
		CheckCertificate, CheckChain, CheckServed, CheckCredential, CheckOpenShift, CheckAPIServer,
		CheckWebhook, CheckAPIService, CheckSecret, CheckCaller, CheckAgents,
	}, check)
}

// OfCertificates returns r with only the results that concern certificates or tokens.
func (r Report) OfCertificates() *Report {
	r.Results = slices.DeleteFunc(slices.Clone(r.Results), func(result Result) bool {
		// A failed discovery is kept, because it may have missed certificates.
		return !ReadsCertificates(result.Check) && (result.Check != CheckDiscovery || result.Status != Unknown)
	})
	kept := ByKey(r.Results)
	r.Results = slices.DeleteFunc(r.Results, func(result Result) bool {
		return result.CausedBy != nil && kept[*result.CausedBy].Status == "" && result.Reason.IsOfRBAC()
	})
	for i, result := range r.Results {
		if result.CausedBy != nil && kept[*result.CausedBy].Status == "" {
			r.Results[i].CausedBy = nil
		}
	}
	r.Coverage, r.History, r.Authorities = nil, "", nil
	return &r
}
