//go:build e2e && measure

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/pki/pkitest"
)

func TestBenchBinary(t *testing.T) {
	info, err := os.Stat(binary)
	must(t, err)
	figure(t, "stripped binary: %.1f MB", float64(info.Size())/1e6)
}

func TestBenchAgentMemory(t *testing.T) {
	c := startCluster(t, lab.Options{})
	ca := pkitest.NewCA(t, "ca")
	for _, files := range []int{0, 1000, 10000} {
		t.Run(fmt.Sprint(files), func(t *testing.T) {
			h, flags := c.copyHost(t), []string{"--interval=5s"}
			for i := range files {
				h.write(t, fmt.Sprintf("/etc/ssl/app/%d.crt", i), ca.Issue(t, fmt.Sprintf("app-%d.example", i)).PEM())
			}
			if files > 0 {
				flags = append(flags, "--config.file", writeFile(t, "config.yaml", "components: [{name: app, certificates: [{file: /etc/ssl/app/*.crt}]}]"))
			}
			evict(t, binary)
			agent := h.serve(t, flags...)
			var scrapes []time.Duration
			for range 100 {
				start := time.Now()
				agent.get(t, "/metrics")
				scrapes = append(scrapes, time.Since(start))
				time.Sleep(200 * time.Millisecond)
			}
			memory := memoryOf(t, agent.PID())
			scraped := agent.awaitSilence(t)
			if got := len(scraped.series("kubeauth_certificate_not_after_timestamp_seconds", "component", "app")); got != files {
				t.Fatalf("it read %d of %d files", got, files)
			}
			figure(t, "control-plane agent with %d more files: %s; reading takes %.3f s, and a scrape %v", files, memory,
				scraped.series("kubeauth_check_duration_seconds", "check", "certificate").sum(), percentile(scrapes, 50).Round(100*time.Microsecond))
		})
	}
}

// evict has a program read from disk when it next starts, as on a node. The
// linker leaves it cached in pieces so large that each fault maps more of it.
func evict(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	must(t, file.Sync())
	must(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}

func TestBenchExplain(t *testing.T) {
	var block bytes.Buffer
	for i := range 1000 {
		if i%10 == 0 {
			fmt.Fprintf(&block, `E0102 15:04:05.000000 812 pod_workers.go:1301] "Error syncing pod" err="configmaps \"c\" is forbidden: User \"system:node:n-%d\" cannot get resource \"configmaps\" in API group \"\" in the namespace \"default\""`+"\n", i)
		} else {
			fmt.Fprintf(&block, `I0102 15:04:05.000000 812 kubelet.go:2456] "SyncLoop (PLEG): event for pod" pod="default/web-%d" event={"ID":"0b9c","Type":"ContainerStarted"}`+"\n", i)
		}
	}
	var summary strings.Builder
	explain := exec.CommandContext(t.Context(), binary, "explain")
	explain.Env, explain.Stdout = []string{"HOME=" + t.TempDir()}, &summary
	log, err := explain.StdinPipe()
	must(t, err)
	must(t, explain.Start())
	start := time.Now()
	for written := 0; written < 1e9; written += block.Len() {
		_, err := log.Write(block.Bytes())
		must(t, err)
	}
	memory := memoryOf(t, explain.Process.Pid)
	must(t, log.Close())
	_ = explain.Wait() // With no cluster to ask, it exits 3.
	if !strings.Contains(summary.String(), "get configmaps") {
		t.Fatalf("it found nothing:\n%s", &summary)
	}
	figure(t, "explain on 1 GB, with a refusal in every tenth line: %s, in %v", memory, time.Since(start).Round(time.Second))
}
