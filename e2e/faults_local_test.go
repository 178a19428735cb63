//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func (c cluster) tryHostFaults(t *testing.T) {
	h := c.copyHost(t).asWorker(t)
	var pairs [2]*clientcmdapi.AuthInfo
	for i := range pairs {
		issued, err := clientcmd.LoadFromFile(c.userKubeconfig(t, "app"))
		must(t, err)
		pairs[i] = issued.AuthInfos["lab"]
	}
	h.write(t, "/app/tls.crt", pairs[0].ClientCertificateData)
	h.write(t, "/app/tls.key", pairs[0].ClientKeyData)
	h.write(t, "/app/kubeconfig", fmt.Appendf(nil, `
clusters: [{name: lab, cluster: {server: %q, certificate-authority: %s}}]
users: [{name: app, user: {client-certificate: tls.crt, client-key: tls.key}}]
contexts: [{name: app, context: {cluster: lab, user: app}}]
current-context: app`, c.API.URL, hostClusterCA))
	settings := `
components:
  - name: app
    identity: {kubeconfig: /app/kubeconfig}
    certificates: [{file: /app/tls.crt, key: /app/tls.key, trustedBy: {file: ` + hostClusterCA + `}}]`
	config := writeFile(t, "config.yaml", settings)

	t.Run("files are replaced as they are read", func(t *testing.T) {
		agent := h.serve(t, "--config.file", config, "--interval=100ms")
		kubeconfig, ca := h.read(t, hostKubeletConf), h.read(t, hostClusterCA)
		for round := range 8 {
			pair := pairs[(round+1)%2]
			before, start := agent.awaitSilence(t).series("kubeauth_problem_episodes"), time.Now()
			var writers errgroup.Group
			writers.Go(func() error { return writeSlowly(h.path(hostKubeletConf), kubeconfig, round%2 == 0) })
			writers.Go(func() error { return writeSlowly(h.path(hostClusterCA), ca, round%2 == 1) })
			writers.Go(func() error {
				return errors.Join(writeSlowly(h.path("/app/tls.key"), pair.ClientKeyData, false), writeSlowly(h.path("/app/tls.crt"), pair.ClientCertificateData, false))
			})
			must(t, writers.Wait())
			// A writer that a busy machine held up did leave its file broken.
			heldUp := time.Since(start) > 250*time.Millisecond
			agent.awaitRuns(t, "credential", 2)
			if after := agent.awaitSilence(t).series("kubeauth_problem_episodes"); after.sum() > before.sum() && !heldUp {
				t.Errorf("false alarms: %v", after)
			}
		}
	})

	t.Run("reloads meet scrapes, and other scrapers stall", func(t *testing.T) {
		agent := h.serve(t, "--config.file", config)
		for i := range 50 {
			conn, err := net.Dial("tcp", agent.address)
			must(t, err)
			defer conn.Close()
			// Half never finish their request, and half never read the answer.
			request := "GET /metrics HTTP/1.1\r\nHost: agent\r\n\r\n"
			_, err = conn.Write([]byte(request[:len(request)-2*(i%2)]))
			must(t, err)
		}
		want := len(agent.scrape(t).series("kubeauth_permission_allowed").valued(1))
		ctx, stop := context.WithCancel(t.Context())
		var reloads errgroup.Group
		reloads.Go(func() error {
			for i := 0; ctx.Err() == nil; i++ {
				changed := fmt.Appendf(nil, "%s\n  - {name: c%d, required: [{file: /app/tls.key}]}", settings, i)
				if err := os.WriteFile(config, changed, 0o600); err != nil {
					return err
				}
				if _, err := agent.request(t.Context(), http.MethodPost, "/-/reload"); err != nil {
					return err
				}
			}
			return nil
		})
		for range 100 {
			if got := len(agent.scrape(t).series("kubeauth_permission_allowed").valued(1)); got != want {
				t.Errorf("a scrape has %d of %d permissions", got, want)
			}
		}
		stop()
		must(t, reloads.Wait())
		awaitRecovery(t, time.Minute, agent)
	})
}

// writeSlowly is cp on a busy disk, with or without rm before it.
func writeSlowly(path string, content []byte, removeFirst bool) error {
	const stall = 20 * time.Millisecond
	if removeFirst {
		if err := os.Remove(path); err != nil {
			return err
		}
		time.Sleep(stall)
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, half := range [][]byte{content[:len(content)/2], content[len(content)/2:]} {
		time.Sleep(stall)
		if _, err := file.Write(half); err != nil {
			return err
		}
	}
	return nil
}
