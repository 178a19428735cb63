package render_test

import (
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestParseFilterBoundsItsInput(t *testing.T) {
	if got := render.ParseFilter(strings.Repeat("é", 5000), "").Text; got != strings.Repeat("é", 200) {
		t.Errorf("want 200 characters, got %q", got)
	}
	if f := render.ParseFilter(" \x1b\u202e\n", "broken"); f.Active() || f.Text != "" {
		t.Errorf("want no filter, got %+v", f)
	}
}

func TestFilterAppliesToEveryList(t *testing.T) {
	key := func(target string) report.Key { return report.Key{Component: "dns", Target: target} }
	review := key("row-review")
	review.Check = report.CheckPermission
	r := &report.Report{Episodes: []report.Episode{{Key: key("row-episode"), Status: report.Warning}}}
	r.Results = []report.Result{
		{Key: key("row-problem"), Status: report.Failing, Message: "Expired."},
		{Key: key("row-accepted"), Status: report.Accepted},
		{Key: review, Status: report.OK},
	}
	r.Coverage = &report.Coverage{Workloads: 1, Watched: []report.Watched{{Workload: "row-workload", Component: "dns"}}}
	r.Authorities = []report.Authority{{Subject: "row-authority", Bundles: []string{"dns.crt"}}}
	r.Certificates = []*report.Certificate{{Component: "dns", Source: "row-certificate", Lifetime: report.OK}}
	r.Chains = []report.Chain{{Component: "dns", Source: "row-certificate", Valid: false}}
	const all = "problem accepted review episode workload authority certificate"
	for _, c := range []struct{ text, status, want string }{
		{"absent", "", ""},
		{"DNS", "", all},
		{"expired dns", "", "problem"},
		{"dns absent", "", ""},
		{"", "failing", "problem certificate"},
		{"", "ok", "review"},
		{"dns", "warning", "episode"},
		{"", "", all},
	} {
		var page strings.Builder
		if err := render.StatusPage(&page, render.Live{Report: r}, render.ParseFilter(c.text, c.status)); err != nil {
			t.Fatal(err)
		}
		for row := range strings.FieldsSeq(all) {
			if got := strings.Contains(page.String(), "row-"+row); got != strings.Contains(c.want, row) {
				t.Errorf("text %q, status %q: %s is shown: %t", c.text, c.status, row, got)
			}
		}
	}
}
