apiVersion: v2
name: kube-auth-exporter
description: Says whether the parts of a Kubernetes cluster can still log in and do their work.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.20.0-0"
