//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"image/color"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// browse returns the page as Chromium understands it, and checks that it is
// drawn in the theme. The picture is kept in $SCREENSHOTS, if that is set.
func (e exporter) browse(t *testing.T, name string, dark bool) string {
	t.Helper()
	picture := filepath.Join(cmp.Or(os.Getenv("SCREENSHOTS"), t.TempDir()), name+".png")
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--user-data-dir=" + t.TempDir(),
		"--window-size=1100,1300", "--hide-scrollbars", "--screenshot=" + picture, "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	if dark {
		args = append(args, "--blink-settings=preferredColorScheme=0")
	}
	page, err := tool(t, "chromium", append(args, "http://"+e.address+"/status")...)
	if err != nil {
		t.Fatalf("%v\n%s", err, page)
	}
	drawn, err := png.Decode(strings.NewReader(readFile(t, picture)))
	must(t, err)
	if shade := color.GrayModel.Convert(drawn.At(2, 2)).(color.Gray).Y; (shade < 128) != dark {
		t.Errorf("%s has a background of shade %d", name, shade)
	}
	return page
}

func TestStatusPage(t *testing.T) {
	t.Parallel()
	c := startCluster(t, lab.Options{})
	const markup = `<img src=x onerror="document.title='run'">`
	certificate := writeFile(t, "odd.pem", string(pkitest.SelfSigned(t, markup+"\u202e").PEM()))
	config := writeFile(t, "config.yaml", "components: [{name: odd, certificates: [{file: "+certificate+"}]}]")
	odd := c.serve(t, "--config.file", config)
	if page := odd.browse(t, "odd", false); strings.Contains(page, "<img") || !strings.Contains(page, `&lt;img src=x`) || !strings.Contains(page, `\u202e`) {
		t.Errorf("a certificate's name is not shown as text:\n%s", page)
	}
	must(t, os.WriteFile(config, []byte("misspelt: true"), 0o600))
	if _, err := odd.request(t.Context(), http.MethodPost, "/-/reload"); err == nil {
		t.Error("a bad config was loaded")
	}
	requireSays(t, odd.get(t, "/status"), "The last reload failed", "misspelt")
	odd.Kill()

	e := c.serve(t, "--interval=1h")
	requireSays(t, e.browse(t, "healthy", true), "<title>ok", "kube-scheduler", "days left", "√ valid", "No problem is on record")
	repair := c.forbidControllerManager(t)
	e.await(t, 1, "kubeauth_problem", "component", "kube-controller-manager")
	for name, dark := range map[string]bool{"broken": false, "broken-dark": true} {
		requireSays(t, e.browse(t, name, dark), "<title>failing", "get configmaps extension-apiserver-authentication", "<pre>kubectl auth reconcile -f - &lt;&lt;'EOF'")
	}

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
	requireSays(t, node.serve(t, "--web.status").browse(t, "node", false), "/etc/kubernetes/pki/apiserver.crt")
}
