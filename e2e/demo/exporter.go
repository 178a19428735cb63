//go:build e2e

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

const (
	binary = "bin/kube-auth-exporter"

	exitHealthy = 0
	exitFailing = 2
)

// show runs a command on this terminal, and fails on any other exit status than want.
func show(ctx context.Context, cluster *lab.Cluster, want int, args ...string) error {
	fmt.Println("$ kube-auth-exporter", strings.Join(args, " "))
	check := exec.CommandContext(ctx, binary, append(args, "--kubeconfig="+cluster.Kubeconfig)...)
	check.Stdout, check.Stderr = os.Stdout, os.Stderr
	if err := check.Run(); check.ProcessState == nil {
		return err
	}
	if check.ProcessState.ExitCode() != want {
		return fmt.Errorf("%s ended with %s, expected exit status %d", args[0], check.ProcessState, want)
	}
	fmt.Printf("(exit status %d)\n", want)
	return nil
}

// serve starts the exporter, and returns the URL of its metrics.
func serve(cluster *lab.Cluster) (*lab.Process, string, error) {
	port, err := lab.FreePort()
	if err != nil {
		return nil, "", err
	}
	address := fmt.Sprintf("127.0.0.1:%d", port)
	exporter, err := lab.StartProcess(lab.Command{
		Path:    binary,
		Args:    []string{"serve", "--kubeconfig=" + cluster.Kubeconfig, "--web.listen-address=" + address},
		LogPath: filepath.Join(cluster.Dir, "kube-auth-exporter.log"),
	})
	return exporter, "http://" + address + "/metrics", err
}

// showProblems prints the problem series, and fails unless they name every fault.
func showProblems(ctx context.Context, exporter *lab.Process, url string, faults []fault) error {
	fmt.Printf("$ curl -s %s | grep '^kubeauth_problem{'\n", url)
	var problems []string
	err := exporter.WaitUntil(ctx, func(ctx context.Context) (err error) {
		if problems, err = scrapeProblems(ctx, url); err != nil {
			return err
		}
		for _, f := range faults {
			labels := fmt.Sprintf("{check=%q,component=%q,reason=%q,", f.check, f.component, f.reason)
			if !slices.ContainsFunc(problems, func(series string) bool { return strings.Contains(series, labels) }) {
				return fmt.Errorf("no problem has the labels %s...}", labels)
			}
		}
		return nil
	})
	fmt.Println(strings.Join(problems, "\n"))
	return err
}

func scrapeProblems(ctx context.Context, url string) ([]string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return slices.DeleteFunc(strings.Split(string(body), "\n"), func(line string) bool {
		return !strings.HasPrefix(line, "kubeauth_problem{")
	}), err
}
