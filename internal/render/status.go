package render

import (
	"cmp"
	"io"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// status is the JSON document, extended with the rest of what the status page shows.
type status struct {
	document
	Scope        string              `json:"scope"`
	Checked      time.Time           `json:"checked"`
	ReloadError  string              `json:"reloadError,omitempty"`
	Time         time.Time           `json:"time"`
	Verdict      report.Status       `json:"verdict"`
	Certificates []statusCertificate `json:"certificates"`
	Changes      []report.Change     `json:"changes"`
	Episodes     []report.Episode    `json:"episodes"`
}

type statusCertificate struct {
	Component string        `json:"component"`
	Source    string        `json:"source"`
	Subject   string        `json:"subject"`
	Issuer    string        `json:"issuer"`
	NotBefore time.Time     `json:"notBefore"`
	NotAfter  time.Time     `json:"notAfter"`
	Lifetime  report.Status `json:"lifetime"`
	Chains    []statusChain `json:"chains"`
}

type statusChain struct {
	Trust    string    `json:"trust"`
	Valid    bool      `json:"valid"`
	NotAfter time.Time `json:"notAfter,omitzero"`
}

// StatusJSON writes what StatusPage shows.
func StatusJSON(w io.Writer, live Live) error { return Indented(w, statusOf(live)) }

func statusOf(live Live) status {
	r, from := live.Report, live.origin()
	chains := map[[2]string][]statusChain{}
	for _, c := range r.Chains {
		key := [2]string{c.Component, c.Source}
		chains[key] = append(chains[key], statusChain{c.Trust, c.Valid, c.NotAfter})
	}
	certificates := []statusCertificate{}
	for _, c := range r.Certificates {
		own := statusCertificate{
			Component: c.Component, Source: c.Source, Subject: c.SubjectCN, Issuer: c.IssuerCN,
			NotBefore: c.NotBefore, NotAfter: c.NotAfter, Lifetime: c.Lifetime, Chains: []statusChain{},
		}
		if c.Index == 0 {
			own.Chains = orEmpty(chains[[2]string{c.Component, c.Source}])
		}
		certificates = append(certificates, own)
	}
	slices.SortStableFunc(certificates, func(a, b statusCertificate) int { return a.NotAfter.Compare(b.NotAfter) })
	s := status{
		document: documentOf(r), Scope: from.Scope, Checked: from.Checked.UTC(), Time: r.Time.UTC(), Verdict: r.Verdict(),
		Certificates: certificates, Changes: orEmpty(r.Changes), Episodes: orEmpty(r.Episodes),
	}
	if live.ReloadError != nil {
		s.ReloadError = live.ReloadError.Error()
	}
	return s
}

// Live is what a running exporter knows at the moment of a request.
type Live struct {
	Report *report.Report
	Now    time.Time
	// ReloadError is why the last reload failed, if it did.
	ReloadError error
}

// origin says where and when results were found, and whether they may be out of date.
type origin struct {
	// Place is the cluster and the node, as far as they are known.
	Place string
	Scope string
	// Checked is the oldest of the times at which the checks last finished.
	Checked time.Time
	Age     time.Duration
	// Warnings are about the exporter itself.
	Warnings []string
}

func (l Live) origin() origin {
	r := l.Report
	o := origin{Place: cmp.Or(r.Cluster, r.Scope), Scope: "cluster", Checked: r.Time}
	if _, isNode := r.Node(); isNode {
		o.Scope = "node"
		if r.Cluster != "" {
			o.Place += ", " + r.Scope
		}
	}
	for _, run := range r.Runs {
		if run.Finished.Before(o.Checked) {
			o.Checked = run.Finished
		}
	}
	o.Age = max(l.Now.Sub(o.Checked), 0)
	if slices.ContainsFunc(r.Results, isOverdue) {
		o.Warnings = append(o.Warnings, "Some results are out of date, because a check is overdue.")
	}
	if l.ReloadError != nil {
		o.Warnings = append(o.Warnings,
			"The last reload failed, so the old config stays in use: "+l.ReloadError.Error())
	}
	return o
}

// Ago returns Age as text, such as "5 minutes".
func (o origin) Ago() string { return pki.Span(o.Checked, o.Checked.Add(o.Age)) }

func isOverdue(r report.Result) bool {
	_, overdue := report.FaultOf[report.Overdue](r)
	return overdue
}
