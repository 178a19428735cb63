// Package cni finds the network plugins of a host that log in to Kubernetes.
package cni

import (
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/config"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/hostfs"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

// Find returns the plugins of the active network configuration in dirs.
func Find(fs *hostfs.FS, dirs ...string) ([]config.Component, []report.Result) {
	return nil, nil
}
