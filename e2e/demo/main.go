//go:build e2e

// Command demo breaks a real control plane on loopback, and shows what the
// exporter says about it. It runs from the repository's root, as `make demo` does.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

func main() {
	keep := flag.Bool("keep", false, "keep the cluster and /metrics up until interrupted")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *keep)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo failed:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, keep bool) error {
	step("Building %s", binary)
	if output, err := exec.CommandContext(ctx, "make", "build").CombinedOutput(); err != nil {
		return fmt.Errorf("make build: %w\n%s", err, output)
	}

	step("Starting etcd, kube-apiserver and kube-controller-manager on loopback")
	cluster, err := lab.Start(ctx, lab.Options{ControllerManager: true})
	if err != nil {
		return err
	}
	defer cluster.Close()

	step("Kubernetes %s as kubeadm sets it up, checked with no config", cluster.Version)
	if err := show(ctx, cluster, exitHealthy, "check"); err != nil {
		return err
	}

	step("An upgrade brings a new CoreDNS under the old role. It is stopped before it is applied")
	if err := showUpgrade(ctx, cluster); err != nil {
		return err
	}

	faults := []fault{lostRenewalGrant(), regeneratedCA()}
	for _, f := range faults {
		step("%s", f.story)
		if err := f.inject(ctx, cluster); err != nil {
			return err
		}
	}

	step("The API server still says that it is ready. The exporter knows better")
	if err := showKubectl(ctx, cluster, "get", "--raw", "/readyz"); err != nil {
		return err
	}
	if err := show(ctx, cluster, exitFailing, "check"); err != nil {
		return err
	}

	step("What Prometheus would alert on")
	exporter, url, err := serve(cluster)
	if err != nil {
		return err
	}
	defer exporter.Kill()
	if err := showProblems(ctx, exporter, url, faults); err != nil {
		return err
	}

	if !keep {
		step("Both faults were named. Cleaning up; `make demo KEEP=1` leaves it all running")
		return nil
	}
	step("Both faults were named. Try a fix and watch the metrics; Ctrl-C cleans up")
	fmt.Printf("export KUBECONFIG=%s PATH=\"$PWD/.tools/bin:$PATH\"\n%s check\ncurl %s\n", report.Quote(cluster.Kubeconfig), binary, url)
	select {
	case <-ctx.Done():
		return nil
	case <-exporter.Done():
		return fmt.Errorf("the exporter ended:\n%s", exporter.Log())
	}
}

func step(format string, args ...any) {
	fmt.Printf("\n==> "+format+"\n", args...)
}
