//go:build e2e

package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/kube-auth-exporter/kube-auth-exporter/e2e/lab"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// fault is a way to break the cluster, and the problem that must then be reported.
type fault struct {
	story  string
	inject func(context.Context, *lab.Cluster) error

	check, component string
	reason           report.Reason
}

func lostRenewalGrant() fault {
	return fault{
		story: "Breaking a permission: a clean-up removes the binding that lets kubelets renew their certificates",
		inject: func(ctx context.Context, cluster *lab.Cluster) error {
			return showKubectl(ctx, cluster, "delete", "clusterrolebinding", "kubeadm:node-autoapprove-certificate-rotation")
		},
		check: report.CheckPermission, component: "kubelet", reason: report.ReasonDenied,
	}
}

func regeneratedCA() fault {
	return fault{
		story:  "Breaking a chain: pods are handed a new CA, with the old one's name and another key",
		inject: publishForeignCA,
		check:  report.CheckChain, component: "kube-apiserver", reason: report.ReasonUnknownAuthority,
	}
}

func publishForeignCA(ctx context.Context, cluster *lab.Cluster) error {
	ca, err := newCA("kubernetes")
	if err != nil {
		return err
	}
	path := filepath.Join(cluster.Dir, "new-ca.crt")
	if err := os.WriteFile(path, ca, 0o600); err != nil {
		return err
	}
	fmt.Println("Restarting kube-controller-manager with --root-ca-file=new-ca.crt")
	if err := cluster.StartControllerManager(ctx, "--root-ca-file="+path); err != nil {
		return err
	}
	return cluster.ControllerManager.WaitUntil(ctx, func(ctx context.Context) error {
		published, err := cluster.Kubectl(ctx, "", "get", "configmap", "kube-root-ca.crt", "--namespace=kube-system", `--output=jsonpath={.data.ca\.crt}`)
		if err == nil && strings.TrimSpace(published) != strings.TrimSpace(string(ca)) {
			return errors.New("kube-root-ca.crt still holds the old CA")
		}
		return err
	})
}

// newCA returns a CA's certificate as PEM.
func newCA(name string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	ca, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: name}, key)
	if err != nil {
		return nil, err
	}
	return certutil.EncodeCertificates(ca)
}

func showKubectl(ctx context.Context, cluster *lab.Cluster, args ...string) error {
	fmt.Println("$ kubectl", report.NewCommand(args...).Line)
	output, err := cluster.Kubectl(ctx, "", args...)
	fmt.Println(strings.TrimSpace(output))
	return err
}
