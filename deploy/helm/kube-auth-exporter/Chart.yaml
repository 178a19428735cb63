apiVersion: v2
name: kube-auth-exporter
description: Says whether the parts of a Kubernetes cluster can still log in and do their work.
type: application
# `make generate` copies both from the file VERSION.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.20.0-0"
