//go:build e2e

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
)

const (
	byAPIServer = "apiserver"
	byKubeadm   = "kubeadm"

	bootstrapLabel = "kubernetes.io/bootstrapping"
)

// record returns the objects of one version, with what of them is gated.
func record(ctx context.Context, version string, olderGates map[string]bool) (minor int, lines []line, err error) {
	cluster, err := lab.Start(ctx, lab.Options{Version: version})
	if err != nil {
		return 0, nil, err
	}
	defer cluster.Close()
	if err := cluster.InstallAddons(ctx); err != nil {
		return 0, nil, err
	}
	if lines, err = list(ctx, cluster); err != nil {
		return 0, nil, err
	}

	gates, err := gatesOff(ctx, cluster, olderGates)
	if err != nil {
		return 0, nil, err
	}
	fmt.Fprintf(os.Stderr, "%s: %s\n", version, gates)
	// A server never takes a rule away, so this one starts from empty storage.
	if err := cluster.API.Restart(ctx, "--etcd-prefix=/gates-off", gates); err != nil {
		return 0, nil, err
	}
	ungated, err := list(ctx, cluster)
	if err != nil {
		return 0, nil, err
	}
	return cluster.Minor(), lines, markGated(lines, ungated)
}

// list returns every role and binding. A ready server has made all of its own.
func list(ctx context.Context, cluster *lab.Cluster) ([]line, error) {
	var lines []line
	for _, resource := range []string{"clusterroles", "roles", "clusterrolebindings", "rolebindings"} {
		body, err := cluster.Kubectl(ctx, "", "get", "--raw=/apis/"+rbacv1.SchemeGroupVersion.String()+"/"+resource)
		if err != nil {
			return nil, err
		}
		var answer struct {
			Kind  string
			Items []struct {
				line
				Metadata metav1.ObjectMeta
			}
		}
		if err := json.Unmarshal([]byte(body), &answer); err != nil {
			return nil, fmt.Errorf("%s: %w", resource, err)
		}
		for _, item := range answer.Items {
			l, meta := item.line, item.Metadata
			l.Kind, l.Namespace, l.Name = strings.TrimSuffix(answer.Kind, "List"), meta.Namespace, meta.Name
			l.By, l.Labels, l.Annotations = byKubeadm, meta.Labels, meta.Annotations
			// The reader puts these two back.
			if l.Labels[bootstrapLabel] == "rbac-defaults" && l.Annotations[rbacv1.AutoUpdateAnnotationKey] == "true" {
				l.By = byAPIServer
				delete(l.Labels, bootstrapLabel)
				delete(l.Annotations, rbacv1.AutoUpdateAnnotationKey)
			}
			lines = append(lines, l)
		}
	}
	return lines, nil
}

// markGated compares lines with those of a server whose gates are off. It
// fails on a loss that the file cannot express, and only mentions a gain.
func markGated(lines, ungated []line) error {
	left := map[string]line{}
	for _, l := range ungated {
		if l.By != byAPIServer {
			return fmt.Errorf("the API server makes %s, but does not mark it as its own", l.key())
		}
		left[l.key()] = l
	}
	for i := range lines {
		l := &lines[i]
		if l.By != byAPIServer {
			continue
		}
		off, ok := left[l.key()]
		if !ok {
			l.Gated = true
			continue
		}
		delete(left, l.key())
		if l.RoleRef != off.RoleRef || !slices.Equal(l.Subjects, off.Subjects) {
			return fmt.Errorf("a gate changes the role or subjects of %s", l.key())
		}
		var err error
		if l.GatedRules, err = subtract(l.Rules, off.Rules); err != nil {
			return fmt.Errorf("%s: %w", l.key(), err)
		}
		if gained, err := subtract(off.Rules, l.Rules); err != nil || len(gained) > 0 {
			fmt.Fprintf(os.Stderr, "only with gates off, in %s: %+v\n", l.key(), expand(gained...))
		}
	}
	for key := range left {
		fmt.Fprintln(os.Stderr, "only with gates off:", key)
	}
	return nil
}
