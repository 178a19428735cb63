//go:build e2e

package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

var (
	helpGate    = regexp.MustCompile(`(\w+)=true\|false \(`)
	enabledGate = regexp.MustCompile(`(?m)^kubernetes_feature_enabled\{name="(\w+)".*\} 1$`)
	refusal     = regexp.MustCompile(`feature is locked to|unrecognized feature gate`)
)

// gatesOff returns the flag that turns off every gate that the server lets go.
// It adds this version's alpha and beta gates to older.
func gatesOff(ctx context.Context, cluster *lab.Cluster, older map[string]bool) (string, error) {
	server := filepath.Join(".tools", "kubernetes", cluster.Version, "kube-apiserver")
	help, err := exec.CommandContext(ctx, server, "--help").Output()
	if err != nil {
		return "", fmt.Errorf("%s --help: %w", server, err)
	}
	metrics, err := cluster.Kubectl(ctx, "", "get", "--raw=/metrics")
	if err != nil {
		return "", err
	}

	// The help lists no GA or deprecated gate. The metric does, but 1.25 has
	// none yet: there, try those that older versions listed.
	listed, candidates := names(helpGate, string(help)), names(enabledGate, metrics)
	if len(candidates) == 0 {
		candidates = maps.Clone(older)
	}
	maps.Copy(older, listed)

	off := []string{"AllAlpha=false", "AllBeta=false"}
	for _, gate := range slices.Sorted(maps.Keys(candidates)) {
		if listed[gate] {
			continue
		}
		answer, err := exec.CommandContext(ctx, server, "--feature-gates="+gate+"=false", "--version").CombinedOutput()
		if err == nil {
			off = append(off, gate+"=false")
		} else if !refusal.Match(answer) {
			return "", fmt.Errorf("turn off %s: %w: %s", gate, err, bytes.TrimSpace(answer))
		}
	}
	return "--feature-gates=" + strings.Join(off, ","), nil
}

func names(pattern *regexp.Regexp, text string) map[string]bool {
	found := map[string]bool{}
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found[match[1]] = true
	}
	return found
}
