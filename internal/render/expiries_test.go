package render_test

import (
	"encoding/csv"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/render"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func TestNoCellIsAFormula(t *testing.T) {
	for name, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "a; =1": "a;' =1", "＝1": "'＝1",
		"a;=1": "a;'=1", "\t=1": `\t=1`, "a\r\n=1": `a\r\n=1`, `a,"b"`: `a,"b"`, "kube-ca": "kube-ca",
	} {
		var out strings.Builder
		r := &report.Report{Findings: report.Findings{Certificates: []*report.Certificate{{SubjectCN: name}}}}
		if err := render.ExpiriesCSV(&out, r); err != nil {
			t.Fatal(err)
		}
		if rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll(); err != nil || rows[1][5] != want {
			t.Errorf("%q: want %q, got %q, %v", name, want, rows, err)
		}
	}
}
