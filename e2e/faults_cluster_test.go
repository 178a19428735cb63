//go:build e2e

package e2e

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

func TestFaultsOfTheControlPlane(t *testing.T) {
	t.Parallel()
	tryControlPlaneFaults(t, 2*time.Second)
}

func tryControlPlaneFaults(t *testing.T, interval time.Duration) {
	t.Helper()
	var webhookDown atomic.Bool
	c := startCluster(t, lab.Options{APIServerFlags: authorizationWebhook(t, "hooked", &webhookDown)})
	config := writeFile(t, "config.yaml", `
disable: [kubelet, kube-controller-manager]
components: [{name: app, identity: {user: hooked}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}]
workloads: {exclude: [default]} # No pod runs as the exporter's account here, so it would count as a pipeline's.
`)
	kubeconfig, tokenFile := withTokenFile(t, c.powerfulAccount(t, "exporter"))
	e := startExporter(t, "--kubeconfig", kubeconfig, "--config.file", config, "--interval="+interval.String())
	agent := c.copyHost(t).serve(t, "--interval="+interval.String())
	e.awaitSilence(t)

	t.Run("the authorization webhook is down", func(t *testing.T) {
		e.await(t, 1, "kubeauth_permission_allowed", "component", "app")
		webhookDown.Store(true)
		eventually(t, "what only the webhook grants is unknown, and what RBAC grants is known", func() error {
			scraped := e.scrape(t)
			if own := scraped.series("kubeauth_permission_allowed", "component", "app"); len(own) > 0 || len(scraped.series("kubeauth_permission_allowed")) == 0 {
				return fmt.Errorf("got %v, with problems %v", own, scraped.series("kubeauth_problem"))
			}
			return nil
		})
		webhookDown.Store(false)
		awaitRecovery(t, interval, e, agent)
	})

	t.Run("our token is rotated", func(t *testing.T) {
		c.renewToken(t, "exporter", tokenFile)
		e.awaitRuns(t, "apiserver", 2)
		awaitRecovery(t, interval, e)
	})

	t.Run("our token is revoked", func(t *testing.T) {
		c.kubectl(t, "delete", "serviceaccount", "exporter", "--namespace=default")
		e.await(t, 1, "kubeauth_problem", "component", "exporter", "reason", "unauthenticated")
		e.awaitNoAnswers(t)
		c.kubectl(t, "create", "serviceaccount", "exporter", "--namespace=default")
		c.renewToken(t, "exporter", tokenFile)
		awaitRecovery(t, interval, e)
	})

	t.Run("etcd is stopped", func(t *testing.T) {
		unpinned(t) // The reason depends on whether we or the API server give up first.
		must(t, c.Etcd.Signal(syscall.SIGSTOP))
		e.await(t, 1, "kubeauth_problem", "component", "exporter", "target", "Kubernetes API", "status", "unknown")
		must(t, c.Etcd.Signal(syscall.SIGCONT))
		awaitRecovery(t, interval, e, agent)
	})

	t.Run("the API server restarts", func(t *testing.T) {
		c.restartUnder(t, interval, e, agent)
	})
}

// authorizationWebhook starts one that allows a user everything, and returns
// the API server's flags for it.
func authorizationWebhook(t *testing.T, user string, down *atomic.Bool) []string {
	t.Helper()
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review authorizationv1.SubjectAccessReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || down.Load() {
			http.Error(w, "no backend", http.StatusBadGateway)
			return
		}
		review.Status.Allowed = review.Spec.User == user
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review) // The API server may have left.
	}))
	t.Cleanup(webhook.Close)
	ca := writeFile(t, "ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw})))
	return []string{
		"--authorization-mode=Node,RBAC,Webhook", "--authorization-webhook-version=v1",
		"--authorization-webhook-cache-authorized-ttl=1ms", "--authorization-webhook-cache-unauthorized-ttl=1ms",
		"--authorization-webhook-config-file=" + writeFile(t, "webhook.yaml", fmt.Sprintf(`
clusters: [{name: webhook, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: webhook}]
contexts: [{name: webhook, context: {cluster: webhook, user: webhook}}]
current-context: webhook`, webhook.URL, ca)),
	}
}

// withTokenFile returns a copy of a kubeconfig that keeps its token in a file, as a pod does.
func withTokenFile(t *testing.T, original string) (kubeconfig, tokenFile string) {
	t.Helper()
	config, err := clientcmd.LoadFromFile(original)
	must(t, err)
	user := config.AuthInfos["lab"]
	user.TokenFile, user.Token = writeFile(t, "token", user.Token), ""
	kubeconfig = writeFile(t, "kubeconfig", "")
	must(t, clientcmd.WriteToFile(*config, kubeconfig))
	return kubeconfig, user.TokenFile
}

func (c cluster) renewToken(t *testing.T, account, tokenFile string) {
	t.Helper()
	token, err := c.Token(t.Context(), "default", account)
	must(t, err)
	must(t, os.WriteFile(tokenFile+".new", []byte(token), 0o600))
	must(t, os.Rename(tokenFile+".new", tokenFile))
}
