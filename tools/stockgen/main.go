//go:build e2e

// Command stockgen records the RBAC that real API servers and kubeadm create,
// and writes internal/profile/stock.jsonl. Run it with make generate-stock.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// versions has one patch of each minor, oldest first. conda-forge has no 1.26 to 1.28.
const versions = "1.20.3 1.21.2 1.22.4 1.23.6 1.24.3 1.25.3 1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3"

// line is one version of one object, as internal/profile/stock.go reads it.
type line struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Minors    []int  `json:"minors"`
	By        string `json:"by"`
	// Gated is for a whole object, and GatedRules for a part of a role.
	Gated           bool                    `json:"gated,omitempty"`
	Labels          map[string]string       `json:"labels,omitempty"`
	Annotations     map[string]string       `json:"annotations,omitempty"`
	AggregationRule *rbacv1.AggregationRule `json:"aggregationRule,omitempty"`
	Rules           []rbacv1.PolicyRule     `json:"rules,omitempty"`
	GatedRules      []rbacv1.PolicyRule     `json:"gatedRules,omitempty"`
	RoleRef         rbacv1.RoleRef          `json:"roleRef,omitzero"`
	Subjects        []rbacv1.Subject        `json:"subjects,omitempty"`
}

func (l line) key() string { return l.Kind + " " + l.Namespace + "/" + l.Name }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "stockgen:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) != 1 {
		return errors.New("usage: stockgen FILE | stockgen --versions")
	}
	if args[0] == "--versions" {
		fmt.Println(versions)
		return nil
	}
	distinct := map[string]line{}
	olderGates := map[string]bool{}
	for version := range strings.FieldsSeq(versions) {
		minor, lines, err := record(ctx, version, olderGates)
		if err != nil {
			return fmt.Errorf("%s: %w", version, err)
		}
		for _, l := range lines {
			content, err := json.Marshal(l)
			if err != nil {
				return err
			}
			l.Minors = append(slices.Clone(distinct[string(content)].Minors), minor)
			distinct[string(content)] = l
		}
	}

	// The versions of an object are neighbours, so that a diff shows what changed.
	var out bytes.Buffer
	for _, l := range slices.SortedFunc(maps.Values(distinct), func(a, b line) int {
		return cmp.Or(cmp.Compare(a.key(), b.key()), slices.Compare(a.Minors, b.Minors))
	}) {
		if err := json.NewEncoder(&out).Encode(l); err != nil {
			return err
		}
	}
	return os.WriteFile(args[0], out.Bytes(), 0o644)
}
