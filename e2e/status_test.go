//go:build e2e

package e2e

import (
	"encoding/json"
	"html"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// page returns the status page with its entities decoded. Package browser tests how it is drawn.
func (e exporter) page(t *testing.T) string {
	t.Helper()
	return html.UnescapeString(e.get(t, "/status"))
}

func (c cluster) statusPageFollowsAnOutage(t *testing.T) {
	const markup = `<img src=x onerror="document.title='run'">`
	certificate := writeFile(t, "odd.pem", string(pkitest.SelfSigned(t, markup+"\u202e").PEM()))
	config := writeFile(t, "config.yaml", "components: [{name: odd, certificates: [{file: "+certificate+"}]}]")
	odd := c.serve(t, "--config.file", config)
	page := odd.get(t, "/status")
	if strings.Contains(page, "<img") || strings.Contains(page, "\u202e") || !strings.Contains(page, `&lt;img src=x`) || !strings.Contains(page, `\u202e`) {
		t.Errorf("a certificate's name is not shown as text:\n%s", page)
	}
	must(t, os.WriteFile(config, []byte("misspelt: true"), 0o600))
	if _, err := odd.request(t.Context(), http.MethodPost, "/-/reload"); err == nil {
		t.Error("a bad config was loaded")
	}
	requireSays(t, odd.get(t, "/status"), "The last reload failed", "misspelt")
	odd.Kill()

	e := c.serve(t, "--interval=1h")
	requireSays(t, e.page(t), "<title>ok", "kube-scheduler", "days left", "√ valid", "No problem is on record")
	repair := c.forbidControllerManager(t)
	e.await(t, 1, "kubeauth_problem", "component", "kube-controller-manager")
	requireSays(t, e.page(t), "<title>failing", "get configmaps extension-apiserver-authentication", "<pre>kubectl auth reconcile -f - <<'EOF'")
	requireSays(t, e.get(t, "/status"), "-f - &lt;&lt;")

	repair()
	e.awaitSilence(t)
	var status struct {
		Verdict      report.Status
		Results      []report.Result
		Changes      []report.Change
		Episodes     []report.Episode
		Certificates []struct{ Chains []struct{ Valid bool } }
	}
	must(t, json.Unmarshal([]byte(e.get(t, "/status.json")), &status))
	if status.Verdict != report.OK || len(status.Results) == 0 || len(status.Certificates) == 0 ||
		len(status.Changes) != 2 || status.Changes[0].Status != report.OK || status.Changes[1].Reason != report.ReasonDenied {
		t.Errorf("got %+v", status)
	}

	if len(status.Episodes) != 1 || status.Episodes[0].End.IsZero() {
		t.Fatalf("want one episode that has ended, got %+v", status.Episodes)
	}
	requireSays(t, e.get(t, "/status.txt?id="+status.Episodes[0].ID()), "(cluster scope)", "There is no problem with the id", "Verdict: OK")

	node := c.copyHost(t)
	if _, err := node.serve(t).request(t.Context(), http.MethodGet, "/status"); err == nil {
		t.Error("a node serves the page unasked")
	}
	requireSays(t, node.serve(t, "--web.status").page(t), "/etc/kubernetes/pki/apiserver.crt")
}
