package render

import (
	"io"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// status is the JSON output with what else the status page shows.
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
		key := [2]string{c.Component, c.Source}
		own := statusCertificate{c.Component, c.Source, c.SubjectCN, c.IssuerCN, c.NotBefore, c.NotAfter, c.Lifetime, []statusChain{}}
		if c.Index == 0 {
			own.Chains = orEmpty(chains[key])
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
