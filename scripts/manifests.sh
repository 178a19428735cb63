#!/bin/sh
# Prints the plain manifests, which are the chart with its default values.
set -eu
cd "$(dirname "$0")/.."
echo '# Generated from the chart by `make generate`. Do not edit.'
.tools/bin/helm template kube-auth-exporter deploy/helm/kube-auth-exporter --namespace kube-auth-exporter --kube-version 1.34.0 --skip-tests
